#include "engines/reference/batch_norm.hpp"

#include <algorithm>
#include <cmath>

#include "engines/elements.hpp"

namespace sailfin::impl::reference {
namespace {

using enum BatchNorm::Port;

class Channel {
 public:
  Channel(const BatchNorm& norm, const RunArguments& run, int64_t number)
      : norm_{norm},
        run_{run},
        number_{number},
        count_{std::max(static_cast<double>(norm.count()), 1.0)} {}

  void forward() const {
    double centre = parameter(mean, 0);
    double gain = given_inverse_std();
    if (norm_.training) {
      centre = total([&](const Dims& at) { return port(x)[at]; }) / count_;
      const double squares =
          total([&](const Dims& at) { return std::pow(port(x)[at] - centre, 2); });
      gain = 1 / std::sqrt(squares / count_ + norm_.epsilon);
      set(saved_mean, centre);
      set(saved_inverse_std, gain);
      set(next_mean, std::lerp(parameter(mean, 0), centre, norm_.momentum));
      set(next_variance,
          std::lerp(parameter(variance, 1), squares / std::max(count_ - 1, 1.0), norm_.momentum));
    }
    each([&](const Dims& at) {
      port(y).set(at, (port(x)[at] - centre) * gain * parameter(scale, 1) + parameter(bias, 0));
    });
  }

  void backward() const {
    const double gain = given_inverse_std();
    const auto normal = [&](const Dims& at) { return (port(x)[at] - parameter(mean, 0)) * gain; };
    const double plain = total([&](const Dims& at) { return port(dy)[at]; });
    const double weighted = total([&](const Dims& at) { return port(dy)[at] * normal(at); });
    set(dbias, plain);
    set(dscale, weighted);
    if (!norm_.has(dx)) return;
    each([&](const Dims& at) {
      const double through_statistics =
          norm_.training ? (plain + normal(at) * weighted) / count_ : 0;
      port(dx).set(at, (port(dy)[at] - through_statistics) * gain * parameter(scale, 1));
    });
  }

 private:
  [[nodiscard]] Elements port(BatchNorm::Port which) const {
    return {norm_.tensor(which), run_.ports[which]};
  }
  [[nodiscard]] double parameter(BatchNorm::Port which, double otherwise) const {
    return norm_.has(which) ? port(which)[{number_}] : otherwise;
  }
  void set(BatchNorm::Port which, double value) const {
    if (norm_.has(which)) port(which).set({number_}, value);
  }
  [[nodiscard]] double given_inverse_std() const {
    return parameter(inverse_std, 1 / std::sqrt(parameter(variance, 1) + norm_.epsilon));
  }

  template <class Visit>
  void each(const Visit& visit) const {
    Dims extents = norm_.tensor(x).extents;
    extents[1] = 1;
    for_each_index(extents, [&](Dims at) {
      at[1] = number_;
      visit(at);
    });
  }

  template <class Term>
  [[nodiscard]] double total(const Term& term) const {
    long double sum = 0;  // An oracle for f64 must round less than that does.
    each([&](const Dims& at) { sum += term(at); });
    return static_cast<double>(sum);
  }

  const BatchNorm& norm_;
  const RunArguments& run_;
  int64_t number_;
  double count_;
};

}  // namespace

void batch_norm(const BatchNorm& norm, const RunArguments& run) {
  for (int64_t number = 0; number < norm.channels(); ++number) {
    const Channel channel{norm, run, number};
    norm.backward ? channel.backward() : channel.forward();
  }
}

}  // namespace sailfin::impl::reference
