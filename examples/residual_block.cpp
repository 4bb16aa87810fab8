// A residual block in training, as one graph on the best device.
#include <cmath>
#include <deque>
#include <iomanip>
#include <iostream>
#include <sailfin/sailfin.hpp>
#include <vector>

namespace sf = sailfin;

namespace {

constexpr std::int64_t channels = 16;

sf::Tensor conv_and_norm(sf::Graph& graph, const sf::Tensor& x) {
  const sf::Tensor w =
      graph.input("w", sf::TensorDesc::channels_last(sf::DType::f32, {channels, channels, 3, 3}));
  const sf::Tensor scale = graph.input("scale", {sf::DType::f32, {channels}});
  const sf::Tensor bias = graph.input("bias", {sf::DType::f32, {channels}});
  const sf::Tensor convolved = sf::conv_fprop(graph, x, w, {.pad = {1, 1}});
  return sf::batch_norm(graph, convolved, {.scale = scale, .bias = bias}, {.training = true}).y;
}

sf::Tensor residual_block(sf::Graph& graph, const sf::Tensor& x) {
  const sf::Activation relu{sf::Function::relu};
  const sf::Tensor hidden = sf::activate(graph, conv_and_norm(graph, x), relu);
  return sf::activate(graph, sf::add(graph, conv_and_norm(graph, hidden), x), relu);
}

/// Stands in for images and trained parameters.
std::vector<float> made_up_values(const sf::Tensor& tensor) {
  std::vector<float> values(static_cast<std::size_t>(tensor.desc().elements()));
  for (double i = 0; float& value : values) {
    value = static_cast<float>(std::cos(i * i));
    ++i;
  }
  return values;
}

}  // namespace

int main() try {
  const sf::Handle device{sf::devices().back()};

  sf::Graph graph;
  const sf::Tensor x =
      graph.input("x", sf::TensorDesc::channels_last(sf::DType::f32, {2, channels, 8, 8}));
  const sf::Tensor y = graph.output(residual_block(graph, x));
  const sf::Plan plan = graph.build(device);

  const sf::Buffer output{device, y.desc().bytes()};
  const sf::Buffer workspace{device, plan.workspace_bytes()};
  std::deque<sf::Buffer> inputs;
  std::vector<sf::Binding> bindings{{y, output.data()}};
  for (const sf::Tensor& tensor : graph.inputs()) {
    const sf::Buffer& buffer = inputs.emplace_back(device, tensor.desc().bytes());
    const std::vector<float> values = made_up_values(tensor);
    device.copy(buffer.data(), values.data(), buffer.bytes());
    device.synchronize();
    bindings.emplace_back(tensor, buffer.data());
  }

  plan.run(bindings, workspace);

  std::vector<float> result(static_cast<std::size_t>(y.desc().elements()));
  device.copy(result.data(), output.data(), output.bytes());
  device.synchronize();
  double sum = 0;
  for (const float value : result) sum += value;
  std::cout << plan.explain() << "y sums to " << std::fixed << std::setprecision(1) << sum << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
