// The whole C++ frontend. What is in `detail`, or takes or returns its types, may change.
#pragma once

#include "sailfin/batch_norm.hpp"
#include "sailfin/concatenation.hpp"
#include "sailfin/convolution.hpp"
#include "sailfin/dropout.hpp"
#include "sailfin/folding.hpp"
#include "sailfin/fractional_pooling.hpp"
#include "sailfin/library.hpp"
#include "sailfin/matmul.hpp"
#include "sailfin/norm.hpp"
#include "sailfin/padding.hpp"
#include "sailfin/plan_cache.hpp"
#include "sailfin/pointwise.hpp"
#include "sailfin/pooling.hpp"
#include "sailfin/reshape.hpp"
#include "sailfin/resize.hpp"
#include "sailfin/unpooling.hpp"
