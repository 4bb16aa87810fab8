// Collects the sailfin graph that a region's nodes become for one set of input shapes.
#pragma once

#include <span>

#include "node.hpp"
#include "sailfin/graph.hpp"

namespace sailfin::onnx {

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

/// Its functions number the inputs and outputs of the node that is being added.
class Builder {
 public:
  using Lower = void (*)(Builder&, const Node&);

  /// Both lists must outlive it.
  Builder(std::span<const std::string> names, std::span<const Argument> arguments)
      : names_{names}, arguments_{arguments} {}

  /// Errors name the node.
  void add(const Node& node, Lower lower);
  /// The value of that name as a row-major output of the graph.
  Tensor finish(const std::string& name, bool is_aligned);

  Tensor input(std::size_t i);
  std::optional<Tensor> optional_input(std::size_t i);
  void set_output(std::size_t i, const Tensor& tensor);

  // These four take inputs that come from outside the region.
  Tensor input_as(std::size_t i, const Dims& extents);
  Tensor transposed_input(std::size_t i);
  [[nodiscard]] Dims integers(std::size_t i) const;
  [[nodiscard]] std::optional<double> scalar(std::size_t i) const;

  /// A tensor whose elements are all that value, in f32 or, if `like` is that, f64.
  Tensor number(double value, DType like, const Dims& extents = {});
  /// A Seed that differs from run to run.
  Tensor noise();

  Tensor reshaped(const Tensor& x, const Dims& extents);
  Tensor converted(const Tensor& x, DType type);
  Tensor scaled(const Tensor& x, double factor);

  Graph graph;
  Sources sources;

 private:
  [[nodiscard]] std::size_t argument_of(std::size_t i) const;
  Tensor bind(std::size_t argument, TensorDesc desc);

  std::span<const std::string> names_;
  std::span<const Argument> arguments_;
  std::map<std::string, Tensor, std::less<>> values_;
  std::vector<std::int64_t> output_uids_;
  const Node* node_ = nullptr;
};

}  // namespace sailfin::onnx
