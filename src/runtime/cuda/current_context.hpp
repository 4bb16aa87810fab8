#pragma once

#include "runtime/cuda/driver.hpp"

namespace sailfin::impl::cuda {

/// Makes a context current for a scope. Asking first is cheaper than a push and a pop.
class CurrentContext {
 public:
  CurrentContext(const Driver& driver, Context context) : driver_{driver} {
    Context current = nullptr;
    driver.must(Status::execution_failed, driver.current_context, &current);
    pushed_ = current != context;
    if (pushed_) driver.must(Status::execution_failed, driver.push_context, context);
  }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    Context popped = nullptr;
    if (pushed_) driver_.pop_context(&popped);
  }

 private:
  const Driver& driver_;
  bool pushed_ = false;
};

}  // namespace sailfin::impl::cuda
