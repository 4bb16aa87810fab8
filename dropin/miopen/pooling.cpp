// Max pooling's workspace carries its winners to backward, in sailfin's compact form.
#include "miopen/descriptors.hpp"

namespace sailfin::dropin::miopen {
namespace {

constexpr int most_window_axes = 3;

struct PoolingSettings {
  Pool mode{};
  Dims window{};
  Dims pad{};
  Dims stride{};
  IndexType index_type{};
  IndexMode index_mode{};
};
using PoolingId = Id<PoolingSettings>*;

void set_pooling(PoolingId id, Pool mode, int axes, const int* window, const int* pad,
                 const int* stride) {
  const auto pooling = find(id);
  if (axes < 1 || axes > most_window_axes) reject("a window cannot have {} axes", axes);
  if (!is_within(mode, Pool::average_inclusive))
    reject("there is no mode {}", static_cast<int>(mode));
  PoolingSettings given{mode,
                        dims(window, axes),
                        dims(pad, axes),
                        dims(stride, axes),
                        IndexType::uint8,
                        axes == 3 ? IndexMode::image : IndexMode::mask};
  if (!all_at_least(given.window, 1) || !all_at_least(given.stride, 1) ||
      !all_at_least(given.pad, 0))
    reject("pads may not be negative, and windows and strides must be positive");
  *pooling = std::move(given);
}

void set_pooling_2d(PoolingId id, Pool mode, int window_h, int window_w, int pad_h, int pad_w,
                    int stride_h, int stride_w) {
  set_pooling(id, mode, 2, std::array{window_h, window_w}.data(), std::array{pad_h, pad_w}.data(),
              std::array{stride_h, stride_w}.data());
}

void get_pooling(PoolingId id, int wanted, Pool* mode, int* axes, int* window, int* pad,
                 int* stride) {
  const auto pooling = find(id);
  if (mode != nullptr) *mode = pooling->mode;
  if (axes != nullptr) *axes = static_cast<int>(pooling->window.size());
  if (window != nullptr) put(pooling->window, wanted, window);
  if (pad != nullptr) put(pooling->pad, wanted, pad);
  if (stride != nullptr) put(pooling->stride, wanted, stride);
}

void get_pooling_2d(PoolingId id, Pool* mode, int* window_h, int* window_w, int* pad_h, int* pad_w,
                    int* stride_h, int* stride_w) {
  const auto pooling = find(id);
  need(mode);
  *mode = pooling->mode;
  put_each(pooling->window, window_h, window_w);
  put_each(pooling->pad, pad_h, pad_w);
  put_each(pooling->stride, stride_h, stride_w);
}

void set_index_type(PoolingId id, IndexType type) {
  if (!is_within(type, IndexType::uint64))
    reject("there is no index type {}", static_cast<int>(type));
  find(id)->index_type = type;
}

void get_index_type(PoolingId id, IndexType* type) {
  need(type);
  *type = find(id)->index_type;
}

void set_index_mode(PoolingId id, IndexMode mode) { find(id)->index_mode = mode; }

void get_index_mode(PoolingId id, IndexMode* mode) {
  need(mode);
  *mode = find(id)->index_mode;
}

/// MIOpen gives one window even where none fits.
void get_pooled(PoolingId id, TensorId x, int rank, int* extents) {
  const auto pooling = find(id);
  Dims found = find(x)->extents;
  if (rank != std::ssize(found) || found.size() != pooling->window.size() + 2)
    reject("x, y and the window differ in their number of axes");
  for (std::size_t axis = 0; axis < pooling->window.size(); ++axis) {
    const std::int64_t padded = found[axis + 2] + 2 * pooling->pad[axis];
    found[axis + 2] =
        std::max<std::int64_t>(windows_in(padded, pooling->window[axis], pooling->stride[axis]), 1);
  }
  put(found, rank, extents);
}

void get_pooled_2d(PoolingId id, TensorId x, int* n, int* c, int* h, int* w) {
  std::array<int, 4> extents{};
  get_pooled(id, x, 4, extents.data());
  put_each(dims(extents.data(), 4), n, c, h, w);
}

std::int64_t bytes_of(IndexType type) { return std::int64_t{1} << static_cast<int>(type); }

void get_byte_indices_bytes(TensorId y, std::size_t* bytes) {
  need(bytes);
  *bytes = TensorDesc{DType::u8, find(y)->extents}.bytes();
}

void get_indices_bytes(PoolingId id, TensorId y, std::size_t* bytes) {
  const auto pooling = find(id);
  get_byte_indices_bytes(y, bytes);
  *bytes *= pooling->mode == Pool::max ? bytes_of(pooling->index_type) : 0;
}

/// With the winners' tensor, if they fit in the workspace. Otherwise backward finds them again.
std::pair<PoolingLayer, std::optional<Operand>> pooling_of(PoolingId id, const TensorDesc& x,
                                                           const TensorDesc& y, bool keeps_winners,
                                                           const void* workspace) {
  static const Either<get_pooling> get{"miopenGetNdPoolingDescriptor"};
  static const Either<get_index_type> get_type{"miopenGetPoolingIndexType"};
  Pool mode{};
  int axes = 0;
  IndexType index_type{};
  std::array<std::array<int, most_window_axes>, 3> lists{};
  auto& [window, pad, stride] = lists;
  get(id, 0, &mode, &axes, nullptr, nullptr, nullptr);
  if (axes > most_window_axes) leave("{} axes are too many", axes);
  get(id, axes, nullptr, nullptr, window.data(), pad.data(), stride.data());
  get_type(id, &index_type);
  Pooling pooling{.mode = mode == Pool::max ? PoolMode::max : PoolMode::average,
                  .window = dims(window.data(), axes),
                  .stride = dims(stride.data(), axes),
                  .pad = dims(pad.data(), axes),
                  .count_pads = mode == Pool::average_inclusive};
  const DType compact =
      TensorDesc{DType::u8, pooling.window}.elements() <= 256 ? DType::u8 : DType::i32;
  std::optional<Operand> winners;
  if (keeps_winners && mode == Pool::max && size_of(compact) <= bytes_of(index_type)) {
    pooling.indices = IndexKind::compact;
    winners = Operand{temporary(y, compact), workspace};
  }
  return {PoolingLayer{std::move(pooling), x, y, false}, std::move(winners)};
}

void pool_forward(HandleId handle, PoolingId id, const void* alpha, TensorId x_id, const void* x,
                  const void* beta, TensorId y_id, void* y, bool has_backward, void* room,
                  std::size_t room_bytes) {
  const auto session = find(handle);
  static_cast<void>(session->place());
  const TensorDesc x_desc = read(x_id);
  const TensorDesc y_desc = read(y_id);
  auto [layer, winners] = pooling_of(id, x_desc, y_desc, has_backward, room);
  if (winners && room_bytes < winners->desc.bytes())
    refuse(text("the workspace has {} bytes; expected {}", room_bytes, winners->desc.bytes()));
  // AMD's winners are in another form, so neither pass may go there alone.
  without_fallback(
      [&] { std::move(layer).forward(*session, {x_desc, x}, {y_desc, y, alpha, beta}, winners); });
}

void pool_backward(HandleId handle, PoolingId id, const void* alpha, TensorId y_id, const void*,
                   TensorId dy_id, const void* dy, TensorId x_id, const void* x, const void* beta,
                   TensorId dx_id, void* dx, void* room) {
  const auto session = find(handle);
  static_cast<void>(session->place());
  const TensorDesc x_desc = read(x_id);
  auto [layer, winners] = pooling_of(id, x_desc, read(y_id), true, room);
  without_fallback([&] {
    std::move(layer).backward(*session, {read(dy_id), dy}, {x_desc, x},
                              {read(dx_id), dx, alpha, beta}, winners);
  });
}

}  // namespace

Functions pooling_functions() {
  return {
      SAILFIN_IMPLEMENT(miopenCreatePoolingDescriptor, answers, create<PoolingSettings>),
      SAILFIN_IMPLEMENT(miopenDestroyPoolingDescriptor, answers, destroy<PoolingSettings>),
      SAILFIN_IMPLEMENT(miopenSetNdPoolingDescriptor, stand_in, set_pooling),
      SAILFIN_IMPLEMENT(miopenSet2dPoolingDescriptor, stand_in, set_pooling_2d),
      SAILFIN_IMPLEMENT(miopenGetNdPoolingDescriptor, stand_in, get_pooling),
      SAILFIN_IMPLEMENT(miopenGet2dPoolingDescriptor, stand_in, get_pooling_2d),
      SAILFIN_IMPLEMENT(miopenSetPoolingIndexType, stand_in, set_index_type),
      SAILFIN_IMPLEMENT(miopenGetPoolingIndexType, stand_in, get_index_type),
      SAILFIN_IMPLEMENT(miopenSetPoolingWorkSpaceIndexMode, stand_in, set_index_mode),
      SAILFIN_IMPLEMENT(miopenGetPoolingWorkSpaceIndexMode, stand_in, get_index_mode),
      SAILFIN_IMPLEMENT(miopenGetPoolingNdForwardOutputDim, stand_in, get_pooled),
      SAILFIN_IMPLEMENT(miopenGetPoolingForwardOutputDim, stand_in, get_pooled_2d),
      SAILFIN_IMPLEMENT(miopenPoolingGetWorkSpaceSize, stand_in, get_byte_indices_bytes),
      SAILFIN_IMPLEMENT(miopenPoolingGetWorkSpaceSizeV2, stand_in, get_indices_bytes),
      SAILFIN_IMPLEMENT(miopenPoolingForward, computes, pool_forward),
      SAILFIN_IMPLEMENT(miopenPoolingBackward, computes, pool_backward),
  };
}

}  // namespace sailfin::dropin::miopen
