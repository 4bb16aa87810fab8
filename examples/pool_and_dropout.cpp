// A graph of two operations on the best device. Every device prints the same numbers.
#include <array>
#include <iostream>
#include <numeric>
#include <sailfin/sailfin.hpp>

namespace sf = sailfin;

int main() try {
  const sf::Handle device{sf::devices().back()};

  sf::Graph graph;
  const sf::Tensor x = graph.input("x", {sf::DType::f32, {1, 1, 4, 4}});
  const sf::Tensor noise = graph.input("state", sf::noise_desc(sf::NoiseKind::advancing_state));
  const sf::Tensor pooled = sf::pool(graph, x, {.window = {2, 2}}).y;
  const sf::Tensor y = graph.output(sf::dropout(graph, pooled, noise, {.p = 0.5}).y);
  const sf::Plan plan = graph.build(device);

  std::array<float, 16> image{};
  std::iota(image.begin(), image.end(), 1.0F);
  const sf::Buffer input{device, x.desc().bytes()};
  const sf::Buffer output{device, y.desc().bytes()};
  const sf::Buffer workspace{device, plan.workspace_bytes()};
  const sf::DropoutState state{device, {.seed = 0}};
  device.copy(input.data(), image.data(), input.bytes());

  plan.run({{x, input.data()}, {noise, state.data()}, {y, output.data()}}, workspace);

  std::array<float, 4> result{};
  device.copy(result.data(), output.data(), output.bytes());
  device.synchronize();
  std::cout << plan.explain() << result[0] << ' ' << result[1] << ' ' << result[2] << ' '
            << result[3] << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
