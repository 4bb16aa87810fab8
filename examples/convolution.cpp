// A 3x3 convolution with padding and a bias, and its three gradients, on the best device.
#include <iostream>
#include <sailfin/sailfin.hpp>
#include <vector>

namespace sf = sailfin;

namespace {

sf::Buffer upload(const sf::Handle& device, const std::vector<float>& values) {
  sf::Buffer buffer{device, values.size() * sizeof(float)};
  device.copy(buffer.data(), values.data(), buffer.bytes());
  device.synchronize();
  return buffer;
}

void print(const sf::Handle& device, const char* name, const sf::Buffer& buffer) {
  std::vector<float> values(buffer.bytes() / sizeof(float));
  device.copy(values.data(), buffer.data(), buffer.bytes());
  device.synchronize();
  std::cout << name << ':';
  for (const float value : values) std::cout << ' ' << value;
  std::cout << '\n';
}

}  // namespace

int main() try {
  const sf::Handle device{sf::devices().back()};
  const sf::ConvolutionPlan conv{device,
                                 sf::TensorDesc::channels_first(sf::DType::f32, {1, 1, 3, 3}),
                                 sf::TensorDesc::channels_first(sf::DType::f32, {2, 1, 3, 3}),
                                 {.pad = {1, 1}},
                                 {.bias = true}};
  const sf::Buffer workspace{device, conv.workspace_bytes()};

  // Two filters: the sum of a window, and its centre.
  const sf::Buffer x = upload(device, {1, 2, 3, 4, 5, 6, 7, 8, 9});
  const sf::Buffer w = upload(device, {1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0});
  const sf::Buffer bias = upload(device, {0, 100});
  const sf::Buffer y{device, conv.y().bytes()};
  conv.fprop({.x = x.data(), .w = w.data(), .bias = bias.data(), .y = y.data()}, workspace);
  print(device, "y", y);

  // The gradients of the sum of y.
  const sf::Buffer dy = upload(device, std::vector<float>(conv.y().elements(), 1));
  const sf::Buffer dx{device, conv.dx().bytes()};
  const sf::Buffer dw{device, conv.dw().bytes()};
  const sf::Buffer dbias{device, bias.bytes()};
  conv.dgrad({.dy = dy.data(), .w = w.data(), .dx = dx.data()}, workspace);
  conv.wgrad({.dy = dy.data(), .x = x.data(), .dw = dw.data(), .dbias = dbias.data()}, workspace);
  print(device, "dx", dx);
  print(device, "dw", dw);
  print(device, "dbias", dbias);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
