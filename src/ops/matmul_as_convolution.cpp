// A matrix product is a 1x1 convolution between views. The rows of a are its pixels, the columns of
// b its filters, and each pair of matrices a group. A chain cannot follow a kernel through a view,
// so the pointwise operations after a product move up to the convolution's own result.
#include "ops/matmul_as_convolution.hpp"

#include <map>
#include <numeric>
#include <ranges>

#include "ops/convolution.hpp"
#include "ops/matmul.hpp"
#include "ops/padding.hpp"
#include "ops/pointwise.hpp"
#include "ops/quantization.hpp"
#include "ops/reduction.hpp"
#include "ops/reshape.hpp"

namespace sailfin::impl {
namespace {

using Link = std::shared_ptr<const Operation>;

int64_t product_of(std::span<const int64_t> extents) {
  return std::reduce(extents.begin(), extents.end(), int64_t{1}, std::multiplies{});
}

Axes joined(std::initializer_list<Axes> lists) {
  Axes all;
  for (const std::size_t axis : std::views::join(lists)) all.push_back(axis);
  return all;
}

Dims picked(const Dims& extents, const Axes& axes) {
  Dims some;
  for (const std::size_t axis : axes) some.push_back(extents[axis]);
  return some;
}

Axes inverse(const Axes& axes) {
  Axes back = axes;
  for (std::size_t i = 0; i < axes.size(); ++i) back[axes[i]] = i;
  return back;
}

bool is_converted(const Operation& operation, const std::set<int64_t>& kept) {
  return &operation.spec() == &matmul_spec && !kept.contains(operation.tensor(Matmul::result).uid);
}

Attributes with_list(const OperationSpec& spec, sailfin_attribute id, const Dims& values) {
  Attributes attributes{spec.attributes};
  attributes.set(*attributes.spec(id), SAILFIN_INT64, std::ssize(values), values.begin());
  return attributes;
}

/// A permutation, or with no axes a reshape.
struct View {
  Dims from;
  Dims to;
  Axes axes{};

  bool operator==(const View&) const = default;
};

/// How a tensor comes from a convolution's result, or from a function of that.
struct Origin {
  void add(const View& view) {
    views.push_back(view);
    if (!filters) return;
    const std::size_t old = *std::exchange(filters, std::nullopt);
    const auto inner = [](const Dims& extents, std::size_t axis) {
      return std::pair{extents[axis], product_of(std::span{extents}.subspan(axis))};
    };
    for (std::size_t axis = 0; axis < view.to.size(); ++axis) {
      if (view.axes.empty() ? inner(view.to, axis) == inner(view.from, old)
                            : view.axes[axis] == old)
        filters = axis;
    }
  }

  std::size_t convolution;  ///< A later one has a greater number.
  Tensor result;
  std::vector<View> views{};
  std::optional<std::size_t> filters = 1;  ///< The tensor's axis that counts them, if one does.
};

class Rewriter {
 public:
  explicit Rewriter(const Graph& graph)
      : graph_{graph},
        virtual_uids_{graph.virtual_uids()},
        last_uid_{graph.edges().back().tensor->uid} {}

  std::shared_ptr<const Graph> run(const std::set<int64_t>& kept) && {
    for (const Link& operation : graph_.operations()) {
      const OperationSpec* spec = &operation->spec();
      if (is_converted(*operation, kept)) {
        multiply(static_cast<const Matmul&>(*operation));
      } else if (spec != &pointwise_forward_spec || !move_up(*operation)) {
        if (spec == &reshape_spec || spec == &permutation_spec) follow(*operation);
        operations_.push_back(operation);
      }
    }
    return std::make_shared<Graph>(std::move(operations_), virtual_uids_);
  }

 private:
  void multiply(const Matmul& matmul) {
    const Tensor& y = matmul.tensor(Matmul::result);
    if (y.elements() == 0 || matmul.depth() == 0) return sum_nothing(matmul);
    const Dims a = matmul.aligned(Matmul::left).extents;
    const Dims b = matmul.aligned(Matmul::right).extents;
    const std::size_t last = y.rank() - 1;
    Axes rows;  // The leading axes that only a has, that both have, and that only b has.
    Axes groups;
    Axes columns;
    for (std::size_t axis = 0; axis + 1 < last; ++axis)
      (b[axis] == 1 ? rows : a[axis] == 1 ? columns : groups).push_back(axis);

    const Axes order = joined({rows, {last - 1}, groups, columns, {last}});
    const int64_t count = product_of(picked(a, groups));
    const int64_t filters = product_of(b) / matmul.depth();
    const Dims result{y.elements() / filters, filters, 1};
    const Tensor x = reshaped(permuted(reshaped(matmul.tensor(Matmul::left), a), order),
                              {result[0], count * matmul.depth(), 1});
    // One matrix takes the same steps whatever a's rank, so that a client can tell it is the same.
    const Tensor& right = matmul.tensor(Matmul::right);
    const Tensor w = reshaped(
        right.rank() == 2
            ? permuted(right, {1, 0})
            : permuted(reshaped(right, b), joined({rows, groups, columns, {last, last - 1}})),
        {filters, matmul.depth(), 1});
    Attributes attributes = with_list(convolution_fprop_spec, SAILFIN_CONVOLUTION_GROUPS, {count});
    if (const auto name = matmul.attributes().string(SAILFIN_OPERATION_NAME); !name.empty()) {
      attributes.set(*attributes.spec(SAILFIN_OPERATION_NAME), SAILFIN_TEXT, std::ssize(name),
                     name.data());
    }
    if (const auto zero = matmul.attributes().real(zero_point_attribute.id))
      attributes.set(*attributes.spec(zero_point_attribute.id), SAILFIN_DOUBLE, 1, &*zero);
    Origin origin{operations_.size(), made(y.type, result)};
    add(convolution_fprop_spec, attributes, {x, w, origin.result, bias_of(matmul, filters)});
    origin.add({result, picked(y.extents, order)});
    if (!std::ranges::is_sorted(order))
      origin.add({picked(y.extents, order), y.extents, inverse(order)});
    write(y, std::move(origin));
  }

  /// Repeated for each of b's matrices, so that the sum is rounded once.
  std::optional<Tensor> bias_of(const Matmul& matmul, int64_t filters) {
    const std::optional<Tensor>& bias = matmul.ports()[Matmul::bias];
    if (!bias || bias->elements() == filters) return bias;
    Attributes attributes =
        with_list(padding_forward_spec, SAILFIN_PADDING_AFTER, {filters - bias->elements()});
    const int64_t border = SAILFIN_BORDER_CIRCULAR;
    attributes.set(*attributes.spec(SAILFIN_PADDING_BORDER), SAILFIN_INT64, 1, &border);
    Tensor repeated = made(bias->type, {filters});
    add(padding_forward_spec, attributes, {bias, repeated});
    return repeated;
  }

  /// A convolution's weights cannot be empty.
  void sum_nothing(const Matmul& matmul) {
    const Tensor& y = matmul.tensor(Matmul::result);
    const Tensor& a = matmul.tensor(Matmul::left);
    const Tensor& b = matmul.tensor(Matmul::right);
    // Both are still bound, so both are read.
    const Tensor flat_a = reshaped(a, {a.elements()});
    const Tensor flat_b = reshaped(b, {b.elements()});
    const Tensor zeros = made(y.type, {y.elements()});
    const Tensor terms = made(y.type, {0, y.elements()});
    add(pointwise_forward_spec,
        with_list(pointwise_forward_spec, SAILFIN_POINTWISE_FUNCTION, {SAILFIN_CAST}),
        {reshaped(a.elements() == 0 ? flat_a : flat_b, terms.extents), {}, {}, terms});
    add(sum_spec, Attributes{sum_spec.attributes}, {terms, zeros});
    const Tensor sums = matmul.has(Matmul::bias) ? made(y.type, y.extents) : y;
    add_view(zeros, {zeros.extents, y.extents}, sums);
    if (!matmul.has(Matmul::bias)) return;
    add(pointwise_forward_spec,
        with_list(pointwise_forward_spec, SAILFIN_POINTWISE_FUNCTION, {SAILFIN_ADD}),
        {sums, matmul.tensor(Matmul::bias), {}, y});
  }

  // ---- Chains ----

  [[nodiscard]] const Origin* origin_of(const std::optional<Tensor>& tensor) const {
    const auto found = tensor ? origins_.find(tensor->uid) : origins_.end();
    return found == origins_.end() ? nullptr : &found->second;
  }

  void follow(const Operation& operation) {
    const Tensor& x = operation.tensor(Reshape::in);
    const Tensor& y = operation.tensor(Reshape::out);
    const Origin* known = origin_of(x);
    if (known == nullptr || known->views.size() == most_views) return;
    const bool permutes = &operation.spec() == &permutation_spec;
    origins_.emplace(y.uid, *known)
        .first->second.add({x.extents, y.extents,
                            permutes ? static_cast<const Permutation&>(operation).axes : Axes{}});
  }

  /// False if it reads no product, or an operand that has no like view.
  bool move_up(const Operation& pointwise) {
    const Tensor& y = pointwise.tensor(Pointwise::result);
    Ports ports = pointwise.ports();
    const auto operands = std::span{ports}.first(Pointwise::result);
    const Origin* latest = nullptr;
    for (const std::optional<Tensor>& operand : operands) {
      const Origin* own = origin_of(operand);
      if (own != nullptr && operand->extents == y.extents &&
          (latest == nullptr || own->convolution > latest->convolution))
        latest = own;
    }
    if (latest == nullptr) return false;
    Origin origin = *latest;
    const auto has_view = [&](const std::optional<Tensor>& operand) {
      if (!operand || operand->on_host) return !operand || operand->rank() <= origin.result.rank();
      if (operand->type == DType::i32) return false;
      const int64_t count = operand->elements();
      return count == 1 || count == y.elements() ||
             (origin.filters && count == broadcast(*operand, y.rank()).extents[*origin.filters]);
    };
    if (!std::ranges::all_of(operands, has_view)) return false;

    for (std::optional<Tensor>& operand : operands) {
      if (operand && !operand->on_host) operand = beside_result(*operand, origin);
    }
    ports[Pointwise::result] = origin.result = made(y.type, origin.result.extents);
    add(pointwise_forward_spec, pointwise.attributes(), std::move(ports));
    write(y, std::move(origin));
    return true;
  }

  Tensor beside_result(Tensor operand, const Origin& origin) {
    const Origin* own = origin_of(operand);
    if (own != nullptr && own->views == origin.views) return own->result;
    if (operand.elements() != origin.result.elements())
      return reshaped(operand, {operand.elements(), 1});
    operand = reshaped(operand, origin.views.back().to);
    for (const View& view : std::views::reverse(origin.views)) {
      operand =
          view.axes.empty() ? reshaped(operand, view.from) : permuted(operand, inverse(view.axes));
    }
    return operand;
  }

  void write(const Tensor& y, Origin origin) {
    Tensor from = origin.result;
    for (const View& view : origin.views) {
      const Tensor to = &view == &origin.views.back() ? y : made(y.type, view.to);
      add_view(std::exchange(from, to), view, to);
    }
    origins_.emplace(y.uid, std::move(origin));
  }

  // ---- New operations ----

  Tensor made(DType type, const Dims& extents) {
    do last_uid_ = last_uid_ == INT64_MAX ? INT64_MIN : last_uid_ + 1;
    while (graph_.find_edge(last_uid_));
    virtual_uids_.push_back(last_uid_);
    return {
        .uid = last_uid_, .type = type, .extents = extents, .strides = row_major_strides(extents)};
  }

  void add(const OperationSpec& spec, const Attributes& attributes, Ports ports) {
    operations_.push_back(Operation::make(spec, attributes, std::move(ports)));
  }

  Tensor add_view(const Tensor& x, const View& view, Tensor y) {
    Dims axes;
    for (const std::size_t axis : view.axes) axes.push_back(static_cast<int64_t>(axis));
    if (axes.empty()) {
      add(reshape_spec, Attributes{reshape_spec.attributes}, {x, y});
    } else {
      add(permutation_spec, with_list(permutation_spec, SAILFIN_PERMUTATION_AXES, axes), {x, y});
    }
    return y;
  }

  Tensor reshaped(const Tensor& x, const Dims& to) {
    return x.extents == to ? x : add_view(x, {x.extents, to}, made(x.type, to));
  }

  Tensor permuted(const Tensor& x, const Axes& axes) {
    const Dims to = picked(x.extents, axes);
    return std::ranges::is_sorted(axes) ? x : add_view(x, {x.extents, to, axes}, made(x.type, to));
  }

  /// Each operation that moves up repeats them all.
  static constexpr std::size_t most_views = 6;

  const Graph& graph_;
  std::vector<Link> operations_;
  std::vector<int64_t> virtual_uids_;
  int64_t last_uid_;
  std::map<int64_t, Origin> origins_;  ///< By uid.
};

}  // namespace

std::shared_ptr<const Graph> with_matmuls_as_convolutions(std::shared_ptr<const Graph> graph,
                                                          const std::set<int64_t>& kept) {
  const auto converts = [&](const Link& operation) { return is_converted(*operation, kept); };
  return std::ranges::any_of(graph->operations(), converts) ? Rewriter{*graph}.run(kept)
                                                            : std::move(graph);
}

}  // namespace sailfin::impl
