#include "initializers.hpp"

#include <set>

namespace sailfin::onnx {

std::vector<Ort::ConstValueInfo> constants_read_by(std::span<const Ort::ConstNode> nodes) {
  std::vector<Ort::ConstValueInfo> constants;
  std::set<std::string> names;
  for (const Ort::ConstNode& node : nodes) {
    for (const Ort::ConstValueInfo& input : node.GetInputs()) {
      if (input != nullptr && input.IsConstantInitializer() && names.insert(input.GetName()).second)
        constants.push_back(input);
    }
  }
  return constants;
}

bool is_readable(Ort::ConstValueInfo constant) {
  Ort::ConstValue value{nullptr};
  return constant.GetInitializer(value).IsOK();
}

bool Replacements::has(Ort::ConstValueInfo constant) {
  const auto [entry, is_new] = known_.try_emplace(constant.GetName());
  if (!is_new) return entry->second;
  // Options cannot be asked for their initializers, but refuse a second one of the same name.
  float number = 0;
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  const auto any = Ort::Value::CreateTensor(host, &number, 1, nullptr, 0);
  const Ort::Status status{Ort::GetApi().AddInitializer(options_, entry->first.c_str(), any)};
  return entry->second = !status.IsOK();
}

}  // namespace sailfin::onnx
