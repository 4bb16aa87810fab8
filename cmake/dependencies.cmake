# Installed packages first; a pinned download for users who lack one.
include(FetchContent)

# sailfin_require(<package> <least version> <GitHub repository> <tag> <a target that it defines>
#                 <the SHA-256 of that tag's archive>)
macro(sailfin_require package least repository tag target sha256)
  # A project that includes this one may have brought its own.
  if(NOT TARGET ${target})
    find_package(${package} ${least} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target} AND NOT ${package}_FOUND)
    message(STATUS "${package} ${least} is not installed: fetching ${repository} ${tag}")
    FetchContent_Declare(${package} SYSTEM
      URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
      URL_HASH SHA256=${sha256}
      DOWNLOAD_EXTRACT_TIMESTAMP ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

# Or Highway would reset these, and clone GoogleTest for its own tests.
set(CMAKE_POLICY_DEFAULT_CMP0126 NEW)
foreach(part HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS INSTALL_GTEST)
  set(${part} OFF)
endforeach()

find_package(Threads REQUIRED)
sailfin_require(fmt 9 fmtlib/fmt 11.2.0 fmt::fmt-header-only
  bc23066d87ab3168f27cef3e97d545fa63314f5c79df5ea444d41d56f962c6af)
sailfin_require(nlohmann_json 3.11 nlohmann/json v3.12.0 nlohmann_json::nlohmann_json
  4b92eb0c06d10683f7447ce9406cb97cd4b453be18d7279320f7b2f025c10187)
sailfin_require(hwy 1.0.3 google/highway 1.2.0 hwy
  7e0be78b8318e8bdbf6fa545d2ecb4c90f947df03f7aadc42c1967f019e63343)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
