// Descriptors of tensors, and the calls that need nothing else.
#include <climits>

#include "miopen/descriptors.hpp"

namespace sailfin::dropin::miopen {
namespace {

DType type_of(Type type) {
  switch (type) {
      // clang-format off
    case Type::half: return DType::f16;
    case Type::float_: return DType::f32;
    case Type::int32: return DType::i32;
    case Type::int8: return DType::i8;
    case Type::b_float16: return DType::bf16;
    case Type::double_: return DType::f64;
    case Type::int64: return DType::i64;
      // clang-format on
  }
  leave("sailfin has no type {}", static_cast<int>(type));
}

/// Null strides are packed.
template <class Integer>
void set_tensor(TensorId id, Type type, int rank, const Integer* extents, const Integer* strides) {
  const auto tensor = find(id);
  if (rank < 1) reject("{} axes are too few", rank);
  if (rank > most_axes) leave("{} axes are too many", rank);
  TensorDesc desc{type_of(type), dims(extents, rank)};
  if (!all_at_least(desc.extents, 1))
    reject("the extents {} are not all positive", impl::list_text(desc.extents));
  desc.strides = strides != nullptr ? dims(strides, rank) : desc.packed().strides;
  if (!all_at_least(desc.strides, 1))
    reject("the strides {} are not all positive", impl::list_text(desc.strides));
  if (std::max(std::ranges::max(desc.extents), std::ranges::max(desc.strides)) > INT_MAX)
    leave("an extent or a stride is 2^31 or more");
  *tensor = {type, desc.extents, desc.strides};
}

void set_tensor_4d(TensorId id, Type type, int n, int c, int h, int w) {
  set_tensor<int>(id, type, 4, std::array{n, c, h, w}.data(), nullptr);
}

void set_tensor_4d_strided(TensorId id, Type type, int n, int c, int h, int w, int n_stride,
                           int c_stride, int h_stride, int w_stride) {
  set_tensor(id, type, 4, std::array{n, c, h, w}.data(),
             std::array{n_stride, c_stride, h_stride, w_stride}.data());
}

void get_rank(TensorId id, int* rank) {
  need(rank);
  *rank = static_cast<int>(find(id)->extents.size());
}

void get_tensor(TensorId id, Type* type, int* extents, int* strides) {
  const auto tensor = find(id);
  const auto rank = static_cast<int>(tensor->extents.size());
  if (type != nullptr) *type = tensor->type;
  if (extents != nullptr) put(tensor->extents, rank, extents);
  if (strides != nullptr) put(tensor->strides, rank, strides);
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
  const auto tensor = find(id);
  *bytes = TensorDesc{type_of(tensor->type), tensor->extents, tensor->strides}.bytes();
}

/// It adds to y, though beta is 0, and takes no other factors.
void forward_bias(HandleId handle, const void* alpha, TensorId bias_id, const void* bias,
                  const void* beta, TensorId y_id, void* y) {
  const TensorDesc to = read(y_id);
  if (!Result{to, y, alpha, beta}.is_plain())
    leave("a bias is added with factors other than 1 and 0");
  static constexpr float one = 1;
  static constexpr double wide_one = 1;
  add_tensor(*find(handle), {read(bias_id), bias},
             {to, y, nullptr, to.type == DType::f64 ? static_cast<const void*>(&wide_one) : &one});
}

void backward_bias(HandleId handle, const void* alpha, TensorId dy_id, const void* dy,
                   const void* beta, TensorId dbias_id, void* dbias) {
  bias_gradient(*find(handle), {read(dy_id), dy}, {read(dbias_id), dbias, alpha, beta});
}

}  // namespace

TensorDesc read(TensorId id) {
  static const Either<get_rank> count_axes{"miopenGetTensorDescriptorSize"};
  static const Either<get_tensor> get{"miopenGetTensorDescriptor"};
  static const Either<get_tensor_bytes> count_bytes{"miopenGetTensorNumBytes"};
  int rank = 0;
  count_axes(id, &rank);
  if (rank == 0) reject("a tensor's descriptor has not been set");
  if (rank > most_axes) leave("{} axes are too many", rank);
  Type type{};
  std::array<int, most_axes> extents{};
  std::array<int, most_axes> strides{};
  std::size_t bytes = 0;
  get(id, &type, extents.data(), strides.data());
  count_bytes(id, &bytes);
  TensorDesc desc{type_of(type), dims(extents.data(), rank), dims(strides.data(), rank)};
  if (!is_floating(desc.type)) leave("{} is not a floating-point type", name(desc.type));
  // The getter shows neither.
  if (desc.bytes() != bytes) leave("a tensor is vectorized, or has a stride of 2^31 or more");
  return desc;
}

Functions tensor_functions() {
  return {
      SAILFIN_IMPLEMENT(miopenCreateTensorDescriptor, answers, create<TensorSettings>),
      SAILFIN_IMPLEMENT(miopenDestroyTensorDescriptor, answers, destroy<TensorSettings>),
      SAILFIN_IMPLEMENT(miopenSetTensorDescriptor, stand_in, set_tensor<int>),
      SAILFIN_IMPLEMENT(miopenSetTensorDescriptorV2, stand_in, set_tensor<std::size_t>),
      SAILFIN_IMPLEMENT(miopenSet4dTensorDescriptor, stand_in, set_tensor_4d),
      SAILFIN_IMPLEMENT(miopenSet4dTensorDescriptorEx, stand_in, set_tensor_4d_strided),
      SAILFIN_IMPLEMENT(miopenGetTensorDescriptorSize, stand_in, get_rank),
      SAILFIN_IMPLEMENT(miopenGetTensorDescriptor, stand_in, get_tensor),
      SAILFIN_IMPLEMENT(miopenGet4dTensorDescriptor, stand_in, get_tensor_4d),
      SAILFIN_IMPLEMENT(miopenGetTensorNumBytes, stand_in, get_tensor_bytes),
      SAILFIN_IMPLEMENT(miopenConvolutionForwardBias, computes, forward_bias),
      SAILFIN_IMPLEMENT(miopenConvolutionBackwardBias, computes, backward_bias),
  };
}

}  // namespace sailfin::dropin::miopen
