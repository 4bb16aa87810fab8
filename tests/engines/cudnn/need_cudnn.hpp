#pragma once

#include "runtime/cuda/cudnn.hpp"

/// Skips the test, saying why, on a machine with no cuDNN.
#define SAILFIN_NEED_CUDNN()                                                         \
  if (const auto absence = ::sailfin::impl::cuda::cudnn_absence(); !absence.empty()) \
  GTEST_SKIP() << absence
