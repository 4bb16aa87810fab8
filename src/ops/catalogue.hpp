// The operations' and the functions' tables as JSON, for clients that bind them generically.
#pragma once

#include <string>

namespace sailfin::impl {

std::string catalogue();

}  // namespace sailfin::impl
