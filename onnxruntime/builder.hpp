// Collects the sailfin graph that a region's nodes become for one set of input shapes.
#pragma once

#include <span>

#include "node.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::onnx {

inline std::int64_t count_of(std::span<const std::int64_t> extents) {
  return TensorDesc{.extents = {extents.begin(), extents.end()}}.elements();
}

/// A value with more axes than the library's tensors have is held as a tensor of one axis.
inline constexpr std::size_t most_axes = 8;

/// What a graph may depend on in one of a region's inputs.
struct Argument {
  DType type = DType::f32;
  Dims extents{};
  bool is_aligned = true;
  std::string bytes{};  ///< Its elements, if a node reads them while it is planned.

  bool operator==(const Argument&) const = default;
};

/// Where the data of a graph's inputs comes from.
struct Sources {
  struct Given {
    Tensor tensor;
    std::size_t argument;
  };
  struct Number {
    Tensor tensor;
    double value;
  };
  struct Noise {
    std::int64_t uid;
    const Node* node;
  };

  std::vector<Given> given;
  std::vector<Number> numbers;
  std::vector<Noise> noises;
};

/// One of a region's outputs.
struct Result {
  std::optional<std::int64_t> uid{};  ///< None if it is empty, so that nothing need write it.
  Dims shape{};
};

/// Its functions number the inputs and outputs of the node that is being added.
class Builder {
 public:
  using Lower = void (*)(Builder&, const Node&);

  /// Both lists must outlive it.
  Builder(std::span<const std::string> names, std::span<const Argument> arguments)
      : names_{names}, arguments_{arguments} {}

  /// Errors name the node.
  void add(const Node& node, Lower lower);
  /// Makes the value of that name a row-major output of the graph.
  Result finish(const std::string& name, bool is_aligned);

  [[nodiscard]] Dims shape(std::size_t i) const;
  Tensor input(std::size_t i);
  std::optional<Tensor> optional_input(std::size_t i);
  void set_output(std::size_t i, const Tensor& tensor) {
    set_output(i, tensor, tensor.desc().extents);
  }
  /// Reshapes it first.
  void set_output(std::size_t i, const Tensor& tensor, const Dims& shape);

  // These four take inputs that come from outside the region.
  Tensor input_as(std::size_t i, const Dims& extents);
  Tensor transposed_input(std::size_t i);
  [[nodiscard]] Dims integers(std::size_t i) const;
  [[nodiscard]] std::optional<double> scalar(std::size_t i) const;

  /// A tensor whose elements are all that value, in f32 or, if `like` is that, f64.
  Tensor number(double value, DType like, const Dims& extents = {});
  /// Likewise, but packed and of that very type, which may be an integer one if it is empty.
  Tensor filled(double value, DType type, const Dims& shape);
  /// A Seed that differs from run to run.
  Tensor noise();

  Tensor reshaped(const Tensor& x, const Dims& shape);
  Tensor converted(const Tensor& x, DType type);
  Tensor scaled(const Tensor& x, double factor);

  Graph graph;
  Sources sources;

 private:
  struct Value {
    Tensor tensor;
    Dims shape;
  };

  [[nodiscard]] std::size_t argument_of(std::size_t i) const;
  Tensor bind(std::size_t argument, TensorDesc desc);

  std::span<const std::string> names_;
  std::span<const Argument> arguments_;
  std::map<std::string, Value, std::less<>> values_;
  std::vector<std::int64_t> output_uids_;
  const Node* node_ = nullptr;
};

}  // namespace sailfin::onnx
