// Collects the sailfin graph that a region's nodes become for one set of input shapes.
#pragma once

#include <span>

#include "array.hpp"
#include "outline.hpp"
#include "sailfin/pointwise.hpp"

namespace sailfin::onnx {

/// A value with more axes than the library's tensors have is held as a tensor of one axis.
inline constexpr std::size_t most_axes = 8;

/// An address that is a multiple of this is an aligned one.
inline constexpr std::int64_t alignment = 16;

/// What a graph may depend on in one of a region's inputs.
struct Argument {
  Dims extents{};
  bool is_aligned = true;
  std::string bytes{};  ///< Its elements, if a node reads them while it is planned.
};

/// Values that the host has worked out, by their place among a program's.
struct Literal {
  std::size_t offset;
  std::size_t bytes;
};

/// One of a region's outputs.
struct Result {
  std::optional<std::int64_t> uid{};  ///< None if it is empty or a literal: no kernel writes it.
  Dims shape{};
  std::optional<Literal> literal{};
};

/// What a real value is dequantized from.
struct Quantized {
  Tensor integers;
  TensorOrNumber scale;
  TensorOrNumber zero_point;
  std::optional<std::size_t> axis{};  ///< Along which the scale varies.
};

/// Its functions number the inputs and outputs of the node that is being added.
class Builder {
 public:
  /// Adds every node, and names the one at fault in an error. Both arguments must outlive it.
  Builder(const Outline& outline, std::span<const Argument> arguments);

  /// Makes the value of that name a row-major output of the graph.
  Result finish(const std::string& name, bool is_aligned);

  [[nodiscard]] Dims shape(std::size_t i) const;
  Tensor input(std::size_t i) { return input(port(i)); }
  /// Also of an earlier node.
  Tensor input(const Port& port);
  /// Its elements in the same order, under the extents that they had before any reshaping.
  Tensor unshaped(std::size_t i) { return value_of(port(i)).tensor; }
  std::optional<Tensor> optional_input(std::size_t i);
  /// In the type that arithmetic on it is done in, so that a node of several steps rounds once.
  Tensor wide_input(std::size_t i);
  void set_output(std::size_t i, const Tensor& tensor) {
    set_output(i, tensor, tensor.desc().extents);
  }
  /// Gives it that shape, and the output's type.
  void set_output(std::size_t i, const Tensor& tensor, const Dims& shape);
  /// For a node on the host. It is rounded to the output's type.
  void set_output(std::size_t i, Array array);
  /// Makes the first input the first output, in that shape.
  void pass_on(const Dims& shape);

  /// Null if it comes from outside the region.
  [[nodiscard]] const Node* producer_of(const Port& port) const {
    return port.producer ? &outline_.nodes[*port.producer] : nullptr;
  }
  /// Its value, if it has one element and is known on the host.
  [[nodiscard]] std::optional<double> number(const Port& port) const;
  [[nodiscard]] std::optional<double> number(std::size_t i) const { return number(port(i)); }

  /// For an input that comes from outside the region.
  Tensor input_as(std::size_t i, const Dims& extents) { return given_as(port(i), extents); }

  // These four take inputs that are read on the host.
  [[nodiscard]] const Array& array(std::size_t i) const;
  [[nodiscard]] Dims integers(std::size_t i) const;
  [[nodiscard]] std::vector<double> reals(std::size_t i) const;
  /// None if it is left out.
  [[nodiscard]] std::optional<double> scalar(std::size_t i) const;

  /// The type may be an integer one if there are none.
  Tensor zeros(DType type, const Dims& shape);
  /// An input that the program keeps, whose memory holds those values.
  Tensor literal(const Array& array, const TensorDesc& desc);
  /// One element in memory.
  Tensor filled(DType type, const Dims& shape, Number value);
  /// A Seed that differs from run to run.
  Tensor noise();

  Tensor reshaped(const Tensor& x, const Dims& shape);
  Tensor converted(const Tensor& x, DType type);

  Graph graph;
  std::map<std::int64_t, std::size_t> given;    ///< For a uid, the number of the region's input.
  std::map<std::int64_t, std::size_t> seeds;    ///< For a uid, the number of the node.
  std::map<std::int64_t, Literal> literals;     ///< By uid.
  std::map<std::int64_t, Quantized> quantized;  ///< By the real value's uid.
  std::string literal_bytes;

 private:
  struct Value {
    Tensor tensor;
    Dims shape;
    bool is_bool = false;
    std::optional<Tensor> view{};  ///< In that shape, once something needs it.
  };

  [[nodiscard]] const Port& port(std::size_t i) const;
  [[nodiscard]] std::size_t argument_of(const std::string& name) const;
  Value& value_of(const Port& port);
  Tensor given_as(const Port& port, const Dims& extents);
  Literal add_literal(const std::string& bytes);
  Tensor from_bools(const Tensor& bytes);
  Tensor to_bools(const Tensor& x);

  const Outline& outline_;
  std::span<const Argument> arguments_;
  std::map<std::string, Value> values_;
  std::map<std::string, std::pair<Array, DType>> arrays_;  ///< What is known on the host.
  std::set<std::int64_t> output_uids_;
  const Node* node_ = nullptr;
};

}  // namespace sailfin::onnx
