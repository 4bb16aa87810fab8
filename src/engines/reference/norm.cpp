#include "engines/reference/norm.hpp"

#include <algorithm>
#include <cmath>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

/// The elements of a box, which has these extents and is the nth such along each axis.
struct Box {
  template <class Visit>
  void each(const Visit& visit) const {
    for_each_index(extents, [&](Dims at) {
      for (std::size_t axis = 0; axis < at.size(); ++axis) at[axis] += nth[axis] * extents[axis];
      visit(at);
    });
  }

  template <class Term>
  [[nodiscard]] long double total(const Term& term) const {
    long double sum = 0;  // An oracle for f64 must round less than that does.
    each([&](const Dims& at) { sum += term(at); });
    return sum;
  }

  Dims extents;
  Dims nth;
};

class Normalizer {
  using enum Norm::Port;

 public:
  Normalizer(const Norm& norm, const RunArguments& run)
      : norm_{norm}, run_{run}, count_{std::max(static_cast<double>(norm.count()), 1.0)} {
    for (const std::optional<Tensor>& tensor : norm.ports())
      tensors_.push_back(broadcast(tensor.value_or(Tensor{}), norm.row.size()));
  }

  void forward(const Box& row) const {
    const double centre = norm_.rms ? 0 : average(row, [&](const Dims& at) { return get(x, at); });
    const double variance =
        average(row, [&](const Dims& at) { return std::pow(get(x, at) - centre, 2); });
    const double gain = 1 / std::sqrt(variance + norm_.epsilon);
    set(mean, row.nth, centre);
    set(inverse_std, row.nth, gain);
    row.each([&](const Dims& at) {
      set(y, at, (get(x, at) - centre) * gain * get(scale, at, 1) + get(bias, at));
    });
  }

  void write_dx(const Box& row) const {
    const auto gradient = [&](const Dims& at) { return get(dy, at) * get(scale, at, 1); };
    const double plain = norm_.rms ? 0 : average(row, gradient);
    const double weighted = average(row, [&](const Dims& at) { return gradient(at) * normal(at); });
    row.each([&](const Dims& at) {
      set(dx, at, (gradient(at) - plain - normal(at) * weighted) * get(inverse_std, row.nth));
    });
  }

  /// dscale or dbias.
  void write_sums(Norm::Port port) const {
    if (!norm_.has(port)) return;
    Dims terms = tensors_[x].extents;
    for (std::size_t axis = 0; axis < terms.size(); ++axis) {
      if (tensors_[port].extents[axis] != 1) terms[axis] = 1;
    }
    const auto term = [&](const Dims& at) {
      return get(dy, at) * (port == dscale ? normal(at) : 1);
    };
    for_each_index(tensors_[port].extents, [&](const Dims& to) {
      set(port, to, static_cast<double>(Box{terms, to}.total(term)));
    });
  }

 private:
  [[nodiscard]] double get(Norm::Port port, const Dims& at, double otherwise = 0) const {
    return norm_.has(port) ? Elements{tensors_[port], run_.ports[port]}[at] : otherwise;
  }
  void set(Norm::Port port, const Dims& at, double value) const {
    if (norm_.has(port)) Elements{tensors_[port], run_.ports[port]}.set(at, value);
  }

  template <class Term>
  [[nodiscard]] double average(const Box& row, const Term& term) const {
    return static_cast<double>(row.total(term) / count_);
  }

  [[nodiscard]] double normal(const Dims& at) const {
    Dims nth = at;
    for (std::size_t axis = 0; axis < at.size(); ++axis) nth[axis] /= norm_.row[axis];
    return (get(x, at) - get(mean, nth)) * get(inverse_std, nth);
  }

  const Norm& norm_;
  const RunArguments& run_;
  double count_;
  std::vector<Tensor> tensors_;  ///< With x's rank.
};

}  // namespace

void normalize(const Norm& norm, const RunArguments& run) {
  const Normalizer normalizer{norm, run};
  if (norm.backward) {
    for (const Norm::Port port : {Norm::dscale, Norm::dbias}) normalizer.write_sums(port);
  }
  for_each_index(norm.statistics, [&](const Dims& nth) {
    norm.backward ? normalizer.write_dx({norm.row, nth}) : normalizer.forward({norm.row, nth});
  });
}

void softmax(const Softmax& operation, const RunArguments& run) {
  const auto port = [&](Softmax::Port which) {
    return Elements{operation.tensor(which), run.ports[which]};
  };
  const Elements in = port(Softmax::in);
  const Elements out = port(Softmax::out);
  const bool is_log = operation.is_log;
  const auto forward = [&](const Box& row) {
    double largest = -HUGE_VAL;
    row.each([&](const Dims& at) { largest = std::max(largest, in[at]); });
    const auto sum =
        static_cast<double>(row.total([&](const Dims& at) { return std::exp(in[at] - largest); }));
    row.each([&](const Dims& at) {
      out.set(at, is_log ? in[at] - largest - std::log(sum) : std::exp(in[at] - largest) / sum);
    });
  };
  const auto backward = [&](const Box& row) {
    const Elements y = port(Softmax::saved_y);
    const auto sum = static_cast<double>(
        row.total([&](const Dims& at) { return is_log ? in[at] : in[at] * y[at]; }));
    row.each([&](const Dims& at) {
      out.set(at, is_log ? in[at] - std::exp(y[at]) * sum : (in[at] - sum) * y[at]);
    });
  };
  Dims rows = operation.tensor(Softmax::in).extents;
  Dims row = rows;
  std::ranges::fill(row, 1);
  std::swap(rows[operation.axis], row[operation.axis]);
  for_each_index(rows, [&](const Dims& nth) {
    operation.backward ? backward({row, nth}) : forward({row, nth});
  });
}

}  // namespace sailfin::impl::reference
