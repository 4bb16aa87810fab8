// Runs a plan on PyTorch's tensors, with its allocator and on its current stream.
#pragma once

#include "libtorch.hpp"

namespace sailfin::python {

class TorchLaunch {
 public:
  /// sailfin.torch._launch.Port describes it.
  struct Port {
    std::int64_t uid;
    std::size_t place;
    std::int8_t type;
    Dims shape, strides;
    std::optional<Dims> copy;
  };

  /// The device is a GPU's index, or -1.
  TorchLaunch(Plan plan, const nb::list& inputs, const nb::list& updates, const nb::list& results,
              int device);

  /// Needs no GIL. The tensors must be laid out as planned.
  [[nodiscard]] std::vector<OwnedTensor> run(std::span<const Body> arguments) const;
  /// Returns the one result, or a tuple of them.
  nb::object operator()(const nb::args& arguments) const;

 private:
  [[nodiscard]] OwnedTensor allocate(const Port& port, const Dims& strides) const;
  [[nodiscard]] OwnedTensor copied(const Port& port, Body tensor) const;
  void launch(std::span<const Binding> bindings) const;

  Plan plan_;
  std::vector<Port> inputs_, updates_;
  std::vector<std::optional<Port>> results_;
  Port workspace_;
  Libtorch::Device device_;
};

}  // namespace sailfin::python
