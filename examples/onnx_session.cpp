// Runs an ONNX model of one f32 input on sailfin, through ONNX Runtime's own C++ API.
//   onnx_session libsailfin_onnxruntime.so model.onnx cpu:0 1 3 224 224
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <span>
#include <string>
#include <vector>

namespace {

Ort::Session make_session(Ort::Env& env, const char* model, std::string_view device) {
  std::vector<Ort::ConstEpDevice> chosen = env.GetEpDevices();
  std::erase_if(chosen, [&](Ort::ConstEpDevice each) {
    return std::string_view{each.EpName()} != "SailfinExecutionProvider" ||
           each.EpMetadata().GetValue("device") != device;
  });
  Ort::SessionOptions options;
  options.AppendExecutionProvider_V2(env, chosen, Ort::KeyValuePairs{});
  options.AddConfigEntry("session.disable_cpu_ep_fallback", "1");
  return {env, model, options};
}

double sum_for_ones(Ort::Session& session, const std::vector<std::int64_t>& shape) {
  const Ort::AllocatorWithDefaultOptions allocator;
  Ort::Value x = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  std::fill_n(x.GetTensorMutableData<float>(), x.GetTensorSizeInBytes() / sizeof(float), 1);

  const std::string input = session.GetInputNames().at(0);
  const std::string output = session.GetOutputNames().at(0);
  const char* input_name = input.c_str();
  const char* output_name = output.c_str();
  Ort::Value y;
  session.Run(Ort::RunOptions{}, &input_name, &x, 1, &output_name, &y, 1);
  const std::span values{y.GetTensorData<float>(), y.GetTensorSizeInBytes() / sizeof(float)};
  return std::accumulate(values.begin(), values.end(), 0.0);
}

}  // namespace

int main(int count, char** arguments) try {
  if (count < 4) throw std::runtime_error{"usage: onnx_session PLUGIN MODEL DEVICE EXTENT..."};
  std::vector<std::int64_t> shape;
  for (int i = 4; i < count; ++i) shape.push_back(std::stoll(arguments[i]));

  Ort::Env env;
  env.RegisterExecutionProviderLibrary("sailfin", arguments[1]);
  Ort::Session session = make_session(env, arguments[2], arguments[3]);
  std::cout << "the output sums to " << sum_for_ones(session, shape) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
