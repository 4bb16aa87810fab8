# Installed packages first; a pinned download for users who lack one.
include(FetchContent)

# sailfin_require(<package> <least version> <GitHub repository> <tag> <a target that it defines>)
macro(sailfin_require package least repository tag target)
  # A project that includes this one may have brought its own.
  if(NOT TARGET ${target})
    find_package(${package} ${least} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target} AND NOT ${package}_FOUND)
    message(STATUS "${package} ${least} is not installed: fetching ${repository} ${tag}")
    FetchContent_Declare(${package} SYSTEM
      URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
      DOWNLOAD_EXTRACT_TIMESTAMP ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

foreach(part HWY_ENABLE_CONTRIB HWY_ENABLE_EXAMPLES HWY_ENABLE_INSTALL HWY_ENABLE_TESTS INSTALL_GTEST)
  set(${part} OFF)
endforeach()

find_package(Threads REQUIRED)
sailfin_require(fmt 9 fmtlib/fmt 11.2.0 fmt::fmt-header-only)
sailfin_require(nlohmann_json 3.11 nlohmann/json v3.12.0 nlohmann_json::nlohmann_json)
sailfin_require(hwy 1.0.3 google/highway 1.2.0 hwy)
if(NOT TARGET hwy::hwy)
  add_library(hwy::hwy ALIAS hwy)
endif()
