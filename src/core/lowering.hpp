// The terms that a graph is cut in: anchors, which have kernels of their own, and formulas,
// reductions and views, into which every other operation decomposes itself.
#pragma once

#include <memory>
#include <vector>

#include "core/functions.hpp"
#include "core/graph.hpp"

namespace sailfin::impl {

inline constexpr std::size_t no_value = SIZE_MAX;

struct Value {
  /// `count` elements along the axis.
  [[nodiscard]] Value part(std::size_t axis, int64_t start, int64_t count, int64_t step = 1) const;

  Tensor tensor;
  std::size_t storage;  ///< The value whose memory it lies in: itself, unless it is a view.
  int64_t offset = 0;   ///< In bytes.
  bool is_virtual = true;
  bool is_shuffled = false;  ///< It counts its storage's elements in another order.
};

/// A formula's argument: a value, by its number, or a constant.
struct Term {
  Term() = default;
  Term(std::size_t of) : value{of} {}      // NOLINT(google-explicit-constructor)
  Term(double given) : constant{given} {}  // NOLINT(google-explicit-constructor)

  std::size_t value = no_value;
  double constant = 0;
};

using Terms = InlineVector<Term, most_function_arguments>;

struct Node {
  enum class Kind : std::uint8_t {
    anchor,  ///< A whole operation.
    formula,
    reduction,  ///< Over the axes that its output lacks, or where that has extent 1.
    /// It reads x and any running statistics, and writes as Chain::Moments says. Its terms are
    /// epsilon and the momentum.
    moments,
  };

  Kind kind;
  std::vector<std::size_t> inputs{};
  std::vector<std::size_t> outputs{};
  Formula formula{};
  Terms terms{};
  Reducer reducer = Reducer::sum;
  std::shared_ptr<const Operation> operation{};  ///< That it is, or comes from.
  DType compute = DType::f32;
};

/// What one operation decomposes itself with. Values broadcast as in NumPy. Along one axis, a
/// value may also have one element for each group of neighbours, and a reduction may write such.
class Lowering {
 public:
  Lowering(const Graph& graph, std::shared_ptr<const Operation> operation,
           std::vector<Value>& values, std::vector<Node>& nodes, bool for_cpu);

  [[nodiscard]] bool is_for_cpu() const { return for_cpu_; }

  /// The value at one of the operation's ports, or no_value.
  [[nodiscard]] std::size_t port(std::size_t number) const;
  /// Adding a value moves the others.
  [[nodiscard]] Value& operator[](std::size_t value) { return values_[value]; }
  /// Whether nothing has settled where it lies.
  [[nodiscard]] bool is_movable(std::size_t value) const;

  /// These return the new value.
  std::size_t keep(Value view);
  std::size_t temporary(DType type, const Dims& extents, const Dims& strides);
  /// In the compute type, and laid out like the first term, which has the result's extents.
  std::size_t apply(Function function, const Terms& terms);

  void assign(std::size_t result, Formula formula, const Terms& terms);
  void copy(std::size_t to, std::size_t from) { assign(to, {Function::cast}, {from}); }
  void reduce(std::size_t result, Reducer reducer, std::size_t terms);
  void add(Node node);

  /// The result becomes the view, or a copy of it if it has a place already.
  void take_view(std::size_t result, Value view);

 private:
  const Graph& graph_;
  std::shared_ptr<const Operation> operation_;
  std::vector<Value>& values_;
  std::vector<Node>& nodes_;
  bool for_cpu_;
};

}  // namespace sailfin::impl
