#include "bench/job.hpp"

#include <fmt/format.h>

#include <charconv>

#include "bench/onednn.hpp"
#include "bench/suite.hpp"
#include "sailfin/library.hpp"

namespace sailfin::cli {
namespace {

constexpr int cpu_batch_divisor = 16;

/// `names` is indexed by the enum's values.
template <class Enum>
Enum choose(std::string_view flag, const std::string& text,
            std::span<const std::string_view> names) {
  const auto found = std::ranges::find(names, lower_case(text));
  if (found == names.end()) {
    fail("{} is \"{}\"; expected one of {}", flag, text, fmt::join(names, ", "));
  }
  return static_cast<Enum>(found - names.begin());
}

template <class Enum>
std::vector<Enum> choose(std::string_view flag, const std::vector<std::string>& texts,
                         std::span<const std::string_view> names,
                         const std::vector<Enum>& fallback) {
  std::vector<Enum> chosen;
  for (const std::string& text : texts) {
    const auto value = choose<Enum>(flag, text, names);
    if (std::ranges::count(chosen, value) == 0) chosen.push_back(value);
  }
  return chosen.empty() ? fallback : chosen;
}

Device parse_device(const std::string& given) {
  const std::string lowered = lower_case(given);
  const std::string_view text = lowered;
  if (text == "cpu") return Device::cpu();
  for (const DeviceKind kind : {DeviceKind::cuda, DeviceKind::hip}) {
    if (text == name(kind)) return {kind};
    const std::string prefix = fmt::format("{}:", name(kind));
    if (!text.starts_with(prefix)) continue;
    int index = 0;
    const auto [end, error] = std::from_chars(text.begin() + prefix.size(), text.end(), index);
    if (error == std::errc{} && end == text.end()) return {kind, index};
  }
  fail("--device is \"{}\"; expected cpu, cuda, hip, cuda:N or hip:N", given);
}

std::vector<Layer> select_layers(const BenchOptions& options) {
  if (!options.layer_flags.empty()) {
    if (!options.suite.empty() || !options.filters.empty() || options.quick) {
      fail("one problem's flags do not go with a suite, --filter or --quick");
    }
    return {layer_from_flags(options.layer_flags)};
  }
  std::vector<Layer> layers = load_suite(options.suite);
  const auto matches = [](const Layer& layer, const std::string& filter) {
    return layer.name.find(filter) != std::string::npos;
  };
  for (const std::string& filter : options.filters) {
    if (std::ranges::none_of(layers, [&](const Layer& layer) { return matches(layer, filter); })) {
      fail("no layer's name holds \"{}\"", filter);
    }
  }
  std::erase_if(layers, [&](const Layer& layer) {
    const auto wanted = [&](const std::string& filter) { return matches(layer, filter); };
    return (!options.filters.empty() && std::ranges::none_of(options.filters, wanted)) ||
           (options.quick && std::ranges::count(layer.operation->quick_layers, layer.name) == 0);
  });
  if (layers.empty()) fail("--quick leaves none of these layers");
  return layers;
}

bool peer_loads(const Job& job) {
  if (job.handle.device().kind == DeviceKind::hip) return false;
  try {
    job.on_gpu() ? version(Library::cudnn) : onednn_version();
    return true;
  } catch (const std::exception&) {
    fmt::print(stderr, "{} is left out; `sailfin info` says why.\n", job.peer_name());
    return false;
  }
}

}  // namespace

Engine parse_engine(const std::string& text) {
  return text.empty() ? Engine::automatic : choose<Engine>("--engine", text, detail::engine_names);
}

Handle open_device(const std::string& device, Engine engine, int threads) {
  const HandleOptions options{.threads = threads};
  if (!device.empty()) return Handle{parse_device(device), options};
  const std::vector<Device> all = devices();
  const Device gpu = all.size() > 1 ? all[1] : Device::cuda();
  if (engine == Engine::gpu || engine == Engine::cudnn) return Handle{gpu, options};
  if (engine == Engine::automatic && threads == 0 && all.size() > 1) {
    try {
      version(gpu.kind == DeviceKind::hip ? Library::hiprtc : Library::nvrtc);
      return Handle{gpu};
    } catch (const Error& error) {
      fmt::print(stderr, "Using the CPU, because the GPU cannot be used: {}\n", error.what());
    }
  }
  return Handle{Device::cpu(), options};
}

Job::Job(const BenchOptions& options)
    : Job{open_device(options.device, parse_engine(options.engine), options.threads), options} {}

Job::Job(Handle device, const BenchOptions& options)
    : handle{std::move(device)},
      passes{choose<Pass>("--passes", options.passes, pass_names,
                          {Pass::forward, Pass::forward_backward, Pass::dgrad, Pass::wgrad})},
      planning{{parse_engine(options.engine), options.kernel},
               {parse_engine(options.engine), options.backward_kernel}},
      details{options.details} {
  for (PlanOptions* each : {&planning.forward, &planning.backward}) {
    each->allow_tf32 = options.tf32;
    each->autotune = options.autotune;
  }
  const auto layouts = choose<Layout>("--layouts", options.layouts, layout_names,
                                      {Layout::channels_first, Layout::channels_last});
  const bool shrink = !on_gpu() && options.layer_flags.empty();
  const int divisor = options.batch_divisor != 0 ? options.batch_divisor
                      : shrink                   ? cpu_batch_divisor
                                                 : 1;
  for (Layer& layer : select_layers(options)) {
    const std::int64_t batch = std::max<std::int64_t>(layer.x[0] / divisor, 1);
    if (Dims noise = layer.dims("noise_shape");
        noise.size() == layer.x.size() && noise[0] == layer.x[0]) {
      noise[0] = batch;
      layer.fields["noise_shape"] = noise;
    }
    layer.x[0] = batch;
    try {
      layer.operation->load({layer, DType::f32, Layout::channels_first}, Pass::forward);
    } catch (const std::runtime_error& error) {
      fail("{}: {}", layer.name, error.what());
    }
    const auto usual = layer.operation->gpu_types;
    const auto fallback =
        on_gpu() ? std::vector(usual.begin(), usual.end()) : std::vector{DType::f32};
    for (const DType type : choose("--types", options.types, detail::type_names, fallback)) {
      if (!is_floating(type)) fail("--types has {}; expected floating-point types", name(type));
      for (const Layout layout : layouts) cases.push_back({layer, type, layout});
    }
  }
  std::ranges::stable_sort(cases, {},
                           [](const Case& each) { return std::pair{each.type, each.layout}; });
  std::erase_if(passes, [&](Pass pass) {
    return std::ranges::none_of(cases, [&](const Case& each) { return each.has(pass); });
  });
  if (passes.empty()) fail("these layers have none of those passes");
  with_peer = !options.no_peers && !options.overhead && peer_loads(*this);
}

}  // namespace sailfin::cli
