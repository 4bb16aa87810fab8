#include "bench/arena.hpp"

namespace sailfin::cli {
namespace {

constexpr std::size_t rotation_bytes = 400'000'000;
constexpr std::size_t least_sets = 2;
constexpr std::size_t most_sets = 48;
/// More than any device has, and few enough that sums of sizes cannot overflow.
constexpr std::size_t most_bytes = std::size_t{1} << 44;

std::vector<std::size_t> lay_out(const std::vector<TensorDesc>& tensors, std::size_t least_bytes) {
  std::vector<std::size_t> offsets{0};
  for (const TensorDesc& tensor : tensors) {
    if (tensor.bytes() > most_bytes) fail("a tensor of {} bytes is too large", tensor.bytes());
    offsets.push_back(offsets.back() + padded(tensor.bytes()));
  }
  offsets.back() = std::max(offsets.back(), padded(least_bytes));
  return offsets;
}

std::vector<void*> addresses(std::byte* region, const std::vector<std::size_t>& offsets,
                             std::size_t set) {
  std::vector<void*> tensors;
  for (const std::size_t offset : std::span{offsets}.first(offsets.size() - 1)) {
    tensors.push_back(region + set * offsets.back() + offset);
  }
  return tensors;
}

}  // namespace

Rotation::Rotation(const Workload& workload)
    : sets{std::clamp(rotation_bytes / workload.floor_bytes() + 1, least_sets, most_sets)},
      copy_bytes{(workload.floor_bytes() + 31) / 32 * 16},
      input_offsets{lay_out(workload.inputs(), copy_bytes)},
      output_offsets{lay_out(workload.outputs(), copy_bytes)} {}

std::vector<InputView> Rotation::views(DType type) const {
  std::vector<InputView> views;
  for (std::size_t i = 0; i + 1 < input_offsets.size(); ++i) {
    views.push_back({type, input_offsets[i]});
  }
  return views;
}

void Arena::expect(const Rotation& rotation, std::size_t scratch_bytes) {
  inputs_.wanted = std::max(inputs_.wanted, rotation.sets * rotation.input_offsets.back());
  outputs_.wanted = std::max(outputs_.wanted, rotation.sets * rotation.output_offsets.back());
  scratch_.wanted = std::max(scratch_.wanted, rotation.sets * padded(scratch_bytes));
}

std::vector<Buffers> Arena::buffers(const Rotation& rotation, DType type,
                                    std::size_t scratch_bytes) {
  expect(rotation, scratch_bytes);
  try {
    allocate();
  } catch (const Error&) {
    // The largest case does not fit, but this one may.
    for (Region* region : {&inputs_, &outputs_, &scratch_}) *region = Region{};
    filled_.reset();
    expect(rotation, scratch_bytes);
    allocate();
  }
  fill(type);
  std::vector<Buffers> sets;
  sets.reserve(rotation.sets);
  for (std::size_t set = 0; set < rotation.sets; ++set) {
    sets.push_back({addresses(inputs_.data(), rotation.input_offsets, set),
                    addresses(outputs_.data(), rotation.output_offsets, set),
                    scratch_.data() + set * padded(scratch_bytes)});
  }
  return sets;
}

void Arena::allocate() {
  for (Region* region : {&inputs_, &outputs_, &scratch_}) {
    if (region->buffer && region->buffer->bytes() >= region->wanted) continue;
    region->buffer.emplace(handle_, region->wanted);
  }
}

void Arena::fill(DType type) {
  std::byte* inputs = inputs_.data();
  const std::size_t bytes = inputs_.wanted;
  if (filled_ == std::pair{type, bytes}) return;
  const Bytes& pattern = random_pattern(type);
  handle_.copy(inputs, pattern.data(), std::min(pattern.size(), bytes), stream_);
  for (std::size_t done = pattern.size(); done < bytes; done *= 2) {
    handle_.copy(inputs + done, inputs, std::min(done, bytes - done), stream_);
  }
  handle_.synchronize(stream_);
  filled_ = {type, bytes};
}

}  // namespace sailfin::cli
