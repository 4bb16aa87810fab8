// Compiles the file that HWY_TARGET_INCLUDE names once for each target; targets.cpp is the pattern.
//
// Dispatch while planning, to a function that returns its target's kernel: a plan then runs the
// target that it reports. Lambdas and templates that touch vectors must be defined between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE, and such lambdas need HWY_ATTR.
#pragma once

#include "engines/cpu/targets.hpp"
// Only now that the targets are chosen:
#include <hwy/foreach_target.h>
