// The whole C++ frontend.
#pragma once

#include "sailfin/library.hpp"
#include "sailfin/pooling.hpp"
