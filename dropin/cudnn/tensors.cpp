// Descriptors of tensors and filters, and the calls that need nothing else.
#include <algorithm>
#include <climits>
#include <numeric>

#include "cudnn/descriptors.hpp"

namespace sailfin::dropin::cudnn {
namespace {

/// Of one channel. The types between those named are vectors of bytes.
std::size_t bytes_of(Type type) {
  if (type == Type::double_) return 8;
  if (type == Type::float_ || type == Type::int32) return 4;
  return type == Type::half || type == Type::bfloat16 ? 2 : 1;
}

/// How many channels lie together in NCHW_VECT_C.
int lanes_of(Type type) {
  constexpr std::array lanes{1, 1, 1, 1, 1, 4, 1, 4, 32, 1};
  if (!is_within(type, Type::bfloat16))
    reject("there is no tensor type {}", static_cast<int>(type));
  return lanes.at(static_cast<std::size_t>(type));
}

void check_format(Format format, Type type, const Dims& extents) {
  if (!is_within(format, Format::nchw_vect_c))
    reject("there is no format {}", static_cast<int>(format));
  if (format == Format::nchw_vect_c && (lanes_of(type) == 1 || extents[1] % lanes_of(type) != 0))
    reject("NCHW_VECT_C needs a vector type, and whole vectors of channels");
}

Dims checked_extents(const int* extents, int rank, int least_rank) {
  if (rank < least_rank) reject("{} axes are too few; expected {} or more", rank, least_rank);
  if (rank > most_axes) leave("{} axes are too many", rank);
  Dims checked = dims(extents, rank);
  if (!all_at_least(checked, 1))
    reject("the extents {} are not all positive", impl::list_text(checked));
  return checked;
}

double elements_in(const Dims& extents) {
  return std::accumulate(extents.begin(), extents.end(), 1.0, std::multiplies{});
}

/// In elements, from the lowest to the highest.
double span_of(const TensorSettings& tensor) {
  double span = tensor.extents.empty() ? 0 : 1;
  for (std::size_t axis = 0; axis < tensor.extents.size(); ++axis)
    span += static_cast<double>(tensor.extents[axis] - 1) *
            static_cast<double>(std::abs(tensor.strides[axis]));
  return span;
}

void set_tensor(TensorId id, Type type, int rank, const int* extents, const int* strides) {
  const auto tensor = find(id);
  lanes_of(type);
  TensorSettings given{type, checked_extents(extents, rank, 2), dims(strides, rank)};
  for (int axis = 0; axis < rank; ++axis) {
    if (strides[axis] == 0 && extents[axis] != 1) reject("axis {} has a stride of 0", axis);
  }
  if (span_of(given) > INT_MAX) leave("a tensor spans 2^31 elements or more");
  *tensor = std::move(given);
}

void set_tensor_in(TensorId id, Format format, Type type, int rank, const int* extents) {
  const auto tensor = find(id);
  const int lanes = lanes_of(type);
  const Dims checked = checked_extents(extents, rank, 2);
  check_format(format, type, checked);
  Dims stored = checked;
  if (format == Format::nchw_vect_c) stored[1] /= lanes;
  if (elements_in(stored) > INT_MAX) leave("a tensor has 2^31 elements or more");
  const auto pack = format == Format::nhwc ? TensorDesc::channels_last : TensorDesc::channels_first;
  *tensor = {type, checked, pack(DType::u8, stored).strides};
}

void set_tensor_4d(TensorId id, Format format, Type type, int n, int c, int h, int w) {
  set_tensor_in(id, format, type, 4, std::array{n, c, h, w}.data());
}

void set_tensor_4d_strided(TensorId id, Type type, int n, int c, int h, int w, int n_stride,
                           int c_stride, int h_stride, int w_stride) {
  set_tensor(id, type, 4, std::array{n, c, h, w}.data(),
             std::array{n_stride, c_stride, h_stride, w_stride}.data());
}

void get_tensor(TensorId id, int capacity, Type* type, int* rank, int* extents, int* strides) {
  const auto tensor = find(id);
  need(rank);
  *rank = static_cast<int>(tensor->extents.size());
  if (type != nullptr) *type = tensor->type;
  if (extents != nullptr) put(tensor->extents, std::min(capacity, *rank), extents);
  if (strides != nullptr) put(tensor->strides, std::min(capacity, *rank), strides);
}

void get_tensor_4d(TensorId id, Type* type, int* n, int* c, int* h, int* w, int* n_stride,
                   int* c_stride, int* h_stride, int* w_stride) {
  const auto tensor = find(id);
  need(type);
  *type = tensor->type;
  put_each(tensor->extents, n, c, h, w);
  put_each(tensor->strides, n_stride, c_stride, h_stride, w_stride);
}

void get_tensor_bytes(TensorId id, std::size_t* bytes) {
  need(bytes);
  TensorSettings tensor = *find(id);
  const int lanes = lanes_of(tensor.type);
  if (lanes > 1) tensor.extents[1] = std::max<std::int64_t>(tensor.extents[1] / lanes, 1);
  *bytes = static_cast<std::size_t>(span_of(tensor)) * bytes_of(tensor.type) * lanes;
}

void set_filter(FilterId id, Type type, Format format, int rank, const int* extents) {
  const auto filter = find(id);
  lanes_of(type);
  if (type == Type::int32) reject("a filter cannot be int32");
  Dims checked = checked_extents(extents, rank, 3);
  check_format(format, type, checked);
  *filter = {type, format, std::move(checked)};
}

void set_filter_4d(FilterId id, Type type, Format format, int k, int c, int h, int w) {
  set_filter(id, type, format, 4, std::array{k, c, h, w}.data());
}

void get_filter(FilterId id, int capacity, Type* type, Format* format, int* rank, int* extents) {
  const auto filter = find(id);
  if (capacity < 1) reject("{} axes are too few", capacity);
  if (capacity > most_axes) leave("{} axes are too many", capacity);
  need(type, format, rank);
  std::tie(*type, *format) = std::pair{filter->type, filter->format};
  *rank = static_cast<int>(filter->extents.size());
  put(filter->extents, capacity, extents);
}

void get_filter_4d(FilterId id, Type* type, Format* format, int* k, int* c, int* h, int* w) {
  const auto filter = find(id);
  need(type, format);
  std::tie(*type, *format) = std::pair{filter->type, filter->format};
  put_each(filter->extents, k, c, h, w);
}

void get_filter_bytes(FilterId id, std::size_t* bytes) {
  need(bytes);
  const auto filter = find(id);
  *bytes = filter->extents.empty()
               ? 0
               : TensorDesc{DType::u8, filter->extents}.bytes() * bytes_of(filter->type);
}

void add_to(HandleId handle, const void* alpha, TensorId x_id, const void* x, const void* beta,
            TensorId y_id, void* y) {
  need(alpha, beta);
  add_tensor(*find(handle), {read(x_id), x}, {read(y_id), y, alpha, beta});
}

void backward_bias(HandleId handle, const void* alpha, TensorId dy_id, const void* dy,
                   const void* beta, TensorId dbias_id, void* dbias) {
  need(alpha, beta);
  bias_gradient(*find(handle), {read(dy_id), dy}, {read(dbias_id), dbias, alpha, beta});
}

}  // namespace

DType floating(Type type) {
  if (type == Type::float_) return DType::f32;
  if (type == Type::double_) return DType::f64;
  if (type == Type::half) return DType::f16;
  if (type == Type::bfloat16) return DType::bf16;
  leave("type {} is not one of f16, bf16, f32 and f64", static_cast<int>(type));
}

TensorDesc read(TensorId id) {
  static const Either<get_tensor> get{"cudnnGetTensorNdDescriptor"};
  Type type{};
  int rank = 0;
  std::array<int, most_axes> extents{};
  std::array<int, most_axes> strides{};
  get(id, most_axes, &type, &rank, extents.data(), strides.data());
  if (rank == 0) reject("a tensor's descriptor has not been set");
  return {floating(type), dims(extents.data(), rank), dims(strides.data(), rank)};
}

TensorDesc read(FilterId id) {
  static const Either<get_filter> get{"cudnnGetFilterNdDescriptor"};
  Type type{};
  Format format{};
  int rank = 0;
  std::array<int, most_axes> extents{};
  get(id, most_axes, &type, &format, &rank, extents.data());
  if (rank == 0) reject("a filter's descriptor has not been set");
  const auto pack = format == Format::nhwc ? TensorDesc::channels_last : TensorDesc::channels_first;
  return pack(floating(type), dims(extents.data(), rank));
}

Functions tensor_functions() {
  return {
      SAILFIN_IMPLEMENT(cudnnCreateTensorDescriptor, answers, create<TensorSettings>),
      SAILFIN_IMPLEMENT(cudnnDestroyTensorDescriptor, answers, destroy<TensorSettings>),
      SAILFIN_IMPLEMENT(cudnnSetTensorNdDescriptor, stand_in, set_tensor),
      SAILFIN_IMPLEMENT(cudnnSetTensorNdDescriptorEx, stand_in, set_tensor_in),
      SAILFIN_IMPLEMENT(cudnnSetTensor4dDescriptor, stand_in, set_tensor_4d),
      SAILFIN_IMPLEMENT(cudnnSetTensor4dDescriptorEx, stand_in, set_tensor_4d_strided),
      SAILFIN_IMPLEMENT(cudnnGetTensorNdDescriptor, stand_in, get_tensor),
      SAILFIN_IMPLEMENT(cudnnGetTensor4dDescriptor, stand_in, get_tensor_4d),
      SAILFIN_IMPLEMENT(cudnnGetTensorSizeInBytes, stand_in, get_tensor_bytes),
      SAILFIN_IMPLEMENT(cudnnCreateFilterDescriptor, answers, create<FilterSettings>),
      SAILFIN_IMPLEMENT(cudnnDestroyFilterDescriptor, answers, destroy<FilterSettings>),
      SAILFIN_IMPLEMENT(cudnnSetFilterNdDescriptor, stand_in, set_filter),
      SAILFIN_IMPLEMENT(cudnnSetFilter4dDescriptor, stand_in, set_filter_4d),
      SAILFIN_IMPLEMENT(cudnnGetFilterNdDescriptor, stand_in, get_filter),
      SAILFIN_IMPLEMENT(cudnnGetFilter4dDescriptor, stand_in, get_filter_4d),
      SAILFIN_IMPLEMENT(cudnnGetFilterSizeInBytes, stand_in, get_filter_bytes),
      SAILFIN_IMPLEMENT(cudnnAddTensor, computes, add_to),
      SAILFIN_IMPLEMENT(cudnnConvolutionBackwardBias, computes, backward_bias),
  };
}

}  // namespace sailfin::dropin::cudnn
