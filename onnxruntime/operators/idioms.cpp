// Activations that exporters spell out, and that end in a Mul. As one function each is faster, and
// is rounded once. The nodes before the Mul then run only if something else reads them.
#include <cmath>
#include <numbers>

#include "operators/operators.hpp"

namespace sailfin::onnx {
namespace {

class Matcher {
 public:
  explicit Matcher(const Builder& builder) : builder_{builder} {}

  /// x * sigmoid(x).
  [[nodiscard]] const Port* silu_of(const Node& product) const {
    for (const std::size_t i : {0, 1}) {
      const Node* gate = made_by(product.inputs[i], "Sigmoid");
      if (gate != nullptr && gate->inputs[0].name == product.inputs[1 - i].name)
        return gate->inputs.data();
    }
    return nullptr;
  }

  /// x * (erf(x / sqrt(2)) + 1) * 0.5, with the factors in any order.
  [[nodiscard]] const Port* gelu_of(const Node& product) const {
    for (const std::size_t i : {0, 1}) {
      const Node* inner = made_by(product.inputs[i], "Mul");
      if (inner == nullptr) continue;
      const std::array factors{&product.inputs[1 - i], &inner->inputs.at(0), &inner->inputs.at(1)};
      std::array order{0, 1, 2};
      for (bool has_more = true; has_more; has_more = std::ranges::next_permutation(order).found) {
        const Port* x = gated(*factors.at(order[0]));
        if (x != nullptr && x->name == factors.at(order[1])->name && is(*factors.at(order[2]), 0.5))
          return x;
      }
    }
    return nullptr;
  }

 private:
  [[nodiscard]] const Node* made_by(const Port& port, std::string_view type) const {
    const Node* node = builder_.producer_of(port);
    return node != nullptr && node->type == type ? node : nullptr;
  }

  /// As nearly as its type can be.
  [[nodiscard]] bool is(const Port& port, double value) const {
    const Array wanted{{}, {value}};
    const DType type = port.type.value();
    return builder_.number(port) == Array::from(type, {}, wanted.bytes(type)).values[0];
  }

  /// The x of `x <type> number`. The number may come first, unless it is a divisor.
  [[nodiscard]] const Port* beside(const Port& port, std::string_view type, double number) const {
    const Node* node = made_by(port, type);
    if (node == nullptr) return nullptr;
    if (is(node->inputs[1], number)) return node->inputs.data();
    return type != "Div" && is(node->inputs[0], number) ? &node->inputs[1] : nullptr;
  }

  /// The x of erf(x / sqrt(2)) + 1.
  [[nodiscard]] const Port* gated(const Port& port) const {
    const Port* term = beside(port, "Add", 1);
    const Node* erf = term != nullptr ? made_by(*term, "Erf") : nullptr;
    if (erf == nullptr) return nullptr;
    const Port* x = beside(erf->inputs[0], "Div", std::numbers::sqrt2);
    return x != nullptr ? x : beside(erf->inputs[0], "Mul", std::numbers::sqrt2 / 2);
  }

  const Builder& builder_;
};

}  // namespace

void lower_mul(Builder& builder, const Node& node) {
  const Matcher matcher{builder};
  const Port* gelu = matcher.gelu_of(node);
  const Port* x = gelu != nullptr ? gelu : matcher.silu_of(node);
  if (x == nullptr) return lower_function(builder, node, Function::multiply);
  const Activation function{gelu != nullptr ? Function::gelu : Function::silu};
  builder.set_output(0, activate(builder.graph, builder.input(*x), function),
                     broadcast_shape(builder, node));
}

}  // namespace sailfin::onnx
