// Einsum, as sums and matrix products of operands that each get an axis for every label.
#include <functional>
#include <set>

#include "operators/operators.hpp"
#include "sailfin/matmul.hpp"
#include "sailfin/reshape.hpp"

namespace sailfin::onnx {
namespace {

/// The labels of each input, and then of the output. Digits stand for the axes of an ellipsis.
std::vector<std::string> terms_of(const Node& node, const Dims& ranks) {
  std::string equation = node.find<std::string>("equation").value_or("");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<std::string> terms(1);
  for (const char each : equation.substr(0, arrow))
    each == ',' ? void(terms.emplace_back()) : terms.back().push_back(each);
  if (terms.size() != ranks.size())
    reject("equation is \"{}\", but it has {} inputs", equation, ranks.size());

  const auto is_letter = [](char each) { return (each | ' ') >= 'a' && (each | ' ') <= 'z'; };
  const auto spell_out = [&](std::string& term, std::int64_t count) {
    const std::size_t dots = term.find("...");
    if (dots != std::string::npos) term.erase(dots, 3);
    if (!std::ranges::all_of(term, is_letter) ||
        std::set(term.begin(), term.end()).size() < term.size())
      reject("equation is \"{}\"; expected different letters in each term", equation);
    const std::string_view digits = "876543210";
    if (dots != std::string::npos)
      term.insert(dots, digits.substr(9 - std::clamp<std::int64_t>(count, 0, 9)));
  };
  std::map<char, int> uses;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    spell_out(terms[i], ranks[i] + 3 - std::ssize(terms[i]));
    if (std::ssize(terms[i]) != ranks[i])
      reject("equation is \"{}\", but input {} has {} axes", equation, i, ranks[i]);
    for (const char label : terms[i]) ++uses[label];
  }
  if (uses.size() > most_axes) reject("it has over {} axes in all", most_axes);

  std::string& result =
      terms.emplace_back(arrow == std::string::npos ? "..." : equation.substr(arrow + 2));
  for (const auto& [label, count] : uses) {
    if (arrow == std::string::npos && count == 1 && is_letter(label)) result += label;
  }
  spell_out(result, std::ranges::count_if(std::views::keys(uses), std::not_fn(is_letter)));
  if (!std::ranges::all_of(result, [&](char label) { return uses.contains(label); }))
    reject("equation is \"{}\", whose result has a label that no input has", equation);
  return terms;
}

class Contraction {
 public:
  /// The result's labels come first.
  Contraction(Builder& builder, const std::vector<std::string>& terms) : builder_{builder} {
    for (const std::string& term : std::views::reverse(terms)) {
      for (const char label : term) {
        if (labels_.find(label) == std::string::npos) labels_ += label;
      }
    }
  }

  /// Its extent is 1 for a label that it lacks.
  [[nodiscard]] Tensor aligned(std::size_t input, const std::string& term) const {
    const Dims shape = builder_.shape(input);
    Dims order;
    Dims extents;
    for (const char label : labels_) {
      const std::size_t axis = term.find(label);
      if (axis != std::string::npos) order.push_back(static_cast<std::int64_t>(axis));
      extents.push_back(axis == std::string::npos ? 1 : shape[axis]);
    }
    return builder_.reshaped(permuted(builder_.input(input), order), extents);
  }

  /// Over the labels that are not among those kept, and along which `other` has one element.
  [[nodiscard]] Tensor summed(const Tensor& x, const std::string& kept, const Dims& other) const {
    const Dims extents = x.desc().extents;
    Dims axes;
    for (std::int64_t axis = 0; axis < std::ssize(extents); ++axis) {
      if (extents[axis] != 1 && other[axis] == 1 && !is_among(axis, kept)) axes.push_back(axis);
    }
    return axes.empty() ? x : reduce(builder_.graph, x, {Reducer::sum, axes, true});
  }

  [[nodiscard]] Tensor product(Tensor a, Tensor b, const std::string& kept) const {
    a = summed(a, kept, b.desc().extents);
    b = summed(b, kept, a.desc().extents);
    const Dims left = a.desc().extents;
    const Dims right = b.desc().extents;
    Dims all = broadcast(left, right);
    enum Role : std::uint8_t { batch, row, inner, column };
    std::array<Dims, 4> axes;
    std::array<std::int64_t, 4> counts{1, 1, 1, 1};
    for (std::int64_t axis = 0; axis < std::ssize(all); ++axis) {
      const Role shared = is_among(axis, kept) ? batch : inner;
      const Role role = left[axis] == right[axis] ? shared : right[axis] == 1 ? row : column;
      axes.at(role).push_back(axis);
      counts.at(role) *= role == inner ? std::exchange(all[axis], 1) : all[axis];
    }
    if (counts[inner] == 1) return multiply(builder_.graph, a, b);

    Dims order;
    for (const Dims& each : axes) order.insert(order.end(), each.begin(), each.end());
    const Tensor rows =
        builder_.reshaped(permuted(a, order), {counts[batch], counts[row], counts[inner]});
    const Tensor columns =
        builder_.reshaped(permuted(b, order), {counts[batch], counts[inner], counts[column]});
    Dims extents(order.size());
    Dims back(order.size());
    for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) {
      extents[axis] = all[order[axis]];
      back[order[axis]] = axis;
    }
    return permuted(builder_.reshaped(matmul(builder_.graph, rows, columns), extents), back);
  }

 private:
  [[nodiscard]] bool is_among(std::int64_t axis, const std::string& labels) const {
    return labels.find(labels_[axis]) != std::string::npos;
  }

  [[nodiscard]] Tensor permuted(const Tensor& x, const Dims& order) const {
    return std::ranges::is_sorted(order) ? x : permute(builder_.graph, x, order);
  }

  Builder& builder_;
  std::string labels_;
};

void lower_einsum(Builder& builder, const Node& node) {
  Dims ranks;
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    ranks.push_back(std::ssize(builder.shape(i)));
  const std::vector<std::string> terms = terms_of(node, ranks);
  const Contraction contraction{builder, terms};
  Tensor y = contraction.aligned(0, terms[0]);
  for (std::size_t i = 1; i < ranks.size(); ++i) {
    const std::string later = fmt::to_string(fmt::join(std::span{terms}.subspan(i + 1), ""));
    y = contraction.product(y, contraction.aligned(i, terms[i]), later);
  }
  Dims shape = y.desc().extents;
  y = contraction.summed(y, terms.back(), Dims(shape.size(), 1));
  shape.resize(terms.back().size());
  builder.set_output(0, y, shape);
}

std::string einsum_refusal(const Node& node) try {
  const std::string equation = node.find<std::string>("equation").value_or("");
  Dims ranks;
  for (const auto term : std::views::split(equation.substr(0, equation.find("->")) + ' ', ',')) {
    const std::optional<Dims> shape =
        ranks.size() < node.inputs.size() ? node.inputs[ranks.size()].shape : std::nullopt;
    if (!shape && std::ranges::count(term, '.') > 0)
      return "nothing in the model says how many axes its ellipsis has";
    ranks.push_back(shape ? std::ssize(*shape) : std::ssize(term) - std::ranges::count(term, ' '));
  }
  terms_of(node, ranks);
  return "";
} catch (const Error& error) {
  return error.what();
}

}  // namespace

std::vector<Operator> einsum_operators() {
  return {
      {"Einsum", 12, 28, lower_einsum, {{"equation"}}, Weight::spare, SIZE_MAX, einsum_refusal}};
}

}  // namespace sailfin::onnx
