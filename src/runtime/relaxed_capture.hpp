#pragma once

#include <utility>

#include "runtime/shared_library.hpp"
#include "sailfin/types.hpp"

namespace sailfin::impl {

/// For a scope, lets this thread make calls that would otherwise spoil a capture in any thread.
/// `Vendor` is CUDA's driver or HIP's runtime.
template <class Vendor>
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Vendor& vendor) : vendor_{vendor} {
    vendor.must(Status::execution_failed, vendor.exchange_capture_mode, &mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { vendor_.exchange_capture_mode(&mode_); }

 private:
  template <class Result, class Argument>
  static Argument mode_of(const LibraryFunction<Result(Argument*)>&);
  using Mode = decltype(mode_of(std::declval<Vendor>().exchange_capture_mode));

  const Vendor& vendor_;
  Mode mode_ = Mode::relaxed;
};

}  // namespace sailfin::impl
