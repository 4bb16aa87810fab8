#include "ops/matmul.hpp"

#include <array>

#include "ops/quantization.hpp"

namespace sailfin::impl {
namespace {

using enum PortUse;
using enum PortRole;

// The last two of each table are for scales, and take the numbers of a pointwise operation's.
constexpr auto attribute_table = std::to_array<AttributeSpec>({
    {SAILFIN_OPERATION_NAME, "name", ValueForm::text},
    zero_point_attribute,
    {SAILFIN_POINTWISE_X_NUMBER, "a_scale", ValueForm::real},
    {SAILFIN_POINTWISE_OTHER_NUMBER, "b_scale", ValueForm::real},
});

// In the order of Matmul::Port.
constexpr auto port_table = std::to_array<PortSpec>({
    {SAILFIN_MATMUL_A, "a", input, image},
    {SAILFIN_MATMUL_B, "b", input, image},
    {SAILFIN_MATMUL_BIAS, "bias", optional_input, channels},
    {SAILFIN_MATMUL_Y, "y", output, image},
    {SAILFIN_POINTWISE_X, "a_scale", optional_input, channels},
    {SAILFIN_POINTWISE_OTHER, "b_scale", optional_input, channels},
});

constexpr OperationSpec scaled_matmul_spec{SAILFIN_MATMUL, "matmul", port_table, attribute_table,
                                           check_as<Matmul>};

sailfin_attribute constant_scale(Matmul::Port port) { return attribute_table.at(2 + port).id; }

Tensor batch_of(const Tensor& matrices) {
  const Dims extents{std::span{matrices.extents}.first(matrices.rank() - 2)};
  return {.extents = extents, .strides = extents};
}

}  // namespace

constexpr OperationSpec matmul_spec{SAILFIN_MATMUL, "matmul",
                                    std::span{port_table}.first(Matmul::left_scale),
                                    std::span{attribute_table}.first(2), check_as<Matmul>};

Matmul::Matmul(Operation&& unchecked) : Operation{std::move(unchecked)} {
  const Tensor& a = tensor(left);
  const Tensor& b = tensor(right);
  if (a.rank() < 2 || b.rank() < 2)
    reject("a has rank {} and b has rank {}; each needs at least 2", a.rank(), b.rank());
  const bool is_int8 = b.type == DType::i8;
  if (is_int8) {
    check_int8_product(*this, bias, depth());
  } else {
    expect_floating();
    forbid({zero_point_attribute.id}, "floating-point types");
  }
  if (a.type != b.type && !is_int8)
    reject("a has type {}, but b has type {}", name(a.type), name(b.type));
  if (const int64_t rows = b.extents[b.rank() - 2]; rows != depth())
    reject("a has {} columns, but b has {} rows", depth(), rows);
  std::optional<Dims> extents = common_extents(batch_of(a), batch_of(b));
  if (!extents) {
    reject("a has extents {} and b has {}, whose leading ones do not broadcast",
           list_text(a.extents), list_text(b.extents));
  }
  if (b.elements() > 0 &&
      b.elements() / std::min(depth(), b.extents.back()) > max_convolution_extent) {
    reject("b has extents {}; the limit is 2^24 rows, and as many columns, in all",
           list_text(b.extents));
  }
  extents->push_back(a.extents[a.rank() - 2]);
  extents->push_back(b.extents.back());
  expect(bias, a.type, {b.extents.back()}, Tensor{.extents = {1}, .strides = {1}});
  expect(result, is_int8 ? DType::f32 : a.type, *extents,
         Tensor{.extents = *extents, .strides = row_major_strides(*extents)});
}

std::shared_ptr<const Operation> Matmul::scaled(Port port, const Tensor& operand,
                                                const std::optional<Tensor>& scale,
                                                double constant) const {
  Attributes own{scaled_matmul_spec.attributes};
  if (const auto label = attributes().string(SAILFIN_OPERATION_NAME); !label.empty())
    own.set(attribute_table[0], SAILFIN_TEXT, std::ssize(label), label.data());
  for (const Port each : {left, right}) {
    const std::optional<double> number =
        each == port && !scale ? constant : attributes().real(constant_scale(each));
    if (number) own.set(*own.spec(constant_scale(each)), SAILFIN_DOUBLE, 1, &*number);
  }
  Ports all = ports();
  all.resize(port_table.size());
  all[port] = operand;
  all[left_scale + port] = scale;
  return make(scaled_matmul_spec, std::move(own), std::move(all));
}

std::optional<Term> Matmul::scale_of(Port port) const {
  const std::size_t scale = left_scale + port;
  if (scale < ports().size() && has(scale)) return scale;
  const std::optional<double> constant = attributes().real(constant_scale(port));
  return constant ? std::optional<Term>{*constant} : std::nullopt;
}

}  // namespace sailfin::impl
