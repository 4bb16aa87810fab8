#include "ops/dropout.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include "ops/dropout_state.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

constexpr auto generator_names = std::to_array<std::string_view>({"philox", "xorwow"});
constexpr auto kind_names = std::to_array<std::string_view>(
    {"advancing_state", "fixed_state", "seed", "mask_bits", "mask_bytes"});

constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    {SAILFIN_DROPOUT_P, "p", ValueForm::real},
    {SAILFIN_DROPOUT_NOISE_SHAPE, "noise_shape", ValueForm::dims},
    {SAILFIN_DROPOUT_GENERATOR, "generator", ValueForm::choice, generator_names},
    {SAILFIN_DROPOUT_SOURCE_KIND, "source_kind", ValueForm::choice, kind_names},
    {SAILFIN_DROPOUT_SAVED_KIND, "saved_kind", ValueForm::choice, kind_names},
});

constexpr PortSpec source_port{.id = SAILFIN_DROPOUT_SOURCE,
                               .name = "source",
                               .use = input,
                               .role = noise,
                               .may_be_on_host = true};

// In the order of Dropout::Port.
constexpr auto forward_ports = std::to_array<PortSpec>({
    {SAILFIN_DROPOUT_X, "x", input, image},
    {SAILFIN_DROPOUT_Y, "y", output, image, SAILFIN_DROPOUT_X},
    source_port,
    {SAILFIN_DROPOUT_SAVED, "saved", optional_output, noise},
});
constexpr auto backward_ports = std::to_array<PortSpec>({
    {SAILFIN_DROPOUT_DY, "dy", input, image},
    {SAILFIN_DROPOUT_DX, "dx", output, image, SAILFIN_DROPOUT_DY},
    source_port,
    {SAILFIN_DROPOUT_SAVED, "saved", absent, noise},
});

std::string_view name_of(NoiseKind kind) { return kind_names.at(static_cast<std::size_t>(kind)); }

void check_state(const Operation& operation, std::span<const void* const> data) {
  if (is_state(static_cast<const Dropout&>(operation).source_kind) &&
      data[Dropout::source] != nullptr) {
    read_state(data[Dropout::source], sizeof(StateImage));
  }
}

}  // namespace

constexpr OperationSpec dropout_forward_spec{SAILFIN_DROPOUT_FORWARD, "dropout_forward",
                                             forward_ports,           attribute_table,
                                             check_as<Dropout>,       check_state};
constexpr OperationSpec dropout_backward_spec{SAILFIN_DROPOUT_BACKWARD, "dropout_backward",
                                              backward_ports,           attribute_table,
                                              check_as<Dropout>,        check_state};

Dropout::Dropout(Operation&& unchecked)
    : Operation{std::move(unchecked)},
      p{attributes().real(SAILFIN_DROPOUT_P).value_or(0)},
      source_kind{attributes().choice<NoiseKind>(SAILFIN_DROPOUT_SOURCE_KIND)} {
  if (has(saved)) saved_kind = attributes().choice<NoiseKind>(SAILFIN_DROPOUT_SAVED_KIND);
  check_options();
  expect(out, type(), tensor(in).extents, tensor(in));
  read_noise_extents();
  check_noise(source, source_kind);
  if (saved_kind) check_noise(saved, *saved_kind);
  if (source_kind == NoiseKind::advancing_state) mark_updated(source);
}

void Dropout::check_options() const {
  if (!is_floating(type())) {
    fail(Status::not_supported, "{} has type {}; expected a float", spec().ports[in].name,
         name(type()));
  }
  if (!attributes().has(SAILFIN_DROPOUT_P)) reject("p is not set");
  if (std::isnan(p) || p < 0 || p > 1) reject("p is {}; it must be from 0 to 1", p);
  if (attributes().choice<Generator>(SAILFIN_DROPOUT_GENERATOR) != Generator::philox) {
    fail(Status::not_supported, "the XORWOW generator is not supported; use Philox");
  }
  if (spec().kind == SAILFIN_DROPOUT_BACKWARD && source_kind == NoiseKind::advancing_state) {
    reject("an advancing state has moved on since forward: save its seed or mask, and read that");
  }
  if (is_mask(source_kind)) {
    forbid({SAILFIN_DROPOUT_GENERATOR}, "a given mask");
    if (has(saved)) reject("a given mask leaves nothing to save: backward reads the same mask");
    if (tensor(source).on_host) reject("a mask cannot be on the host");
  }
  if (!saved_kind) {
    forbid({SAILFIN_DROPOUT_SAVED_KIND}, "dropout that saves nothing");
  } else if (is_state(*saved_kind)) {
    reject("saved_kind must be seed, mask_bits or mask_bytes");
  }
}

void Dropout::read_noise_extents() {
  const Dims& extents = tensor(in).extents;
  const Dims* given = attributes().dims(SAILFIN_DROPOUT_NOISE_SHAPE);
  noise.extents = extents;
  if (given != nullptr) {
    bool fits = given->size() <= extents.size();
    for (std::size_t back = 1; fits && back <= extents.size(); ++back) {
      const int64_t extent = back <= given->size() ? (*given)[given->size() - back] : 1;
      fits = extent == 1 || extent == extents[extents.size() - back];
      noise.extents[extents.size() - back] = extent;
    }
    if (!fits) {
      reject("noise_shape {} does not broadcast to {}", list_text(*given), list_text(extents));
    }
  }
  noise.strides = row_major_strides(noise.extents);
}

void Dropout::check_noise(Port port, NoiseKind kind) {
  if (kind == NoiseKind::mask_bytes) return expect(port, DType::u8, noise.extents, tensor(in));

  const DType element = kind == NoiseKind::seed ? DType::i64 : DType::u8;
  const int64_t length = kind == NoiseKind::seed ? 2
                         : is_state(kind)        ? int64_t{sizeof(StateImage)}
                                                 : ceil_div(noise.elements(), 8);
  const Tensor& given = tensor(port);
  if (given.inferred) return expect(port, element, {length}, {.extents = {1}, .strides = {1}});
  const std::string_view port_name = spec().ports[port].name;
  if (given.type != element || given.rank() != 1 || given.extents[0] < length ||
      (length > 1 && given.strides[0] != 1)) {
    reject("{} is {}{} with strides {}; {} needs at least {} packed {} elements in one row",
           port_name, name(given.type), list_text(given.extents), list_text(given.strides),
           name_of(kind), length, name(element));
  }
  if (is_state(kind) && !given.on_host && given.alignment < int64_t{alignof(StateImage)}) {
    reject("{} is aligned to {} bytes; a state on the device needs {}", port_name, given.alignment,
           alignof(StateImage));
  }
}

std::uint32_t Dropout::threshold() const {
  return static_cast<std::uint32_t>(std::floor(p * 65536 + 0.5));
}

Dims Dropout::broadcast_strides(const Tensor& mask) const {
  Dims strides = mask.strides;
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (noise.extents[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Seed Dropout::read_seed(std::span<void* const> data) const {
  Seed seed;
  if (is_mask(source_kind)) return seed;
  const std::size_t skip = is_state(source_kind) ? offsetof(StateImage, seed) : 0;
  std::memcpy(&seed, static_cast<const std::byte*>(data[source]) + skip, sizeof seed);
  return seed;
}

void Dropout::save_seed(std::span<void* const> data) const {
  if (saved_kind != NoiseKind::seed) return;
  const Seed seed = read_seed(data);
  std::memcpy(data[saved], &seed, sizeof seed);
}

void Dropout::advance_state(std::span<void* const> data) const {
  if (source_kind != NoiseKind::advancing_state) return;
  const Seed seed = read_seed(data);
  write_state(data[source], sizeof(StateImage), {seed.seed, seed.offset + 1});
}

}  // namespace sailfin::impl
