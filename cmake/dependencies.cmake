# Installed packages first; a pinned download for users who lack one.
include(FetchContent)

macro(sailfin_fetch package repository tag sha256)
  message(STATUS "${package} is missing or too old: fetching ${repository} ${tag}")
  FetchContent_Declare(${package} SYSTEM ${ARGN}
    URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
    URL_HASH SHA256=${sha256}
    DOWNLOAD_EXTRACT_TIMESTAMP ON)
  FetchContent_MakeAvailable(${package})
endmacro()

# sailfin_require(<package> <least version> <GitHub repository> <tag> <a target that it defines>
#                 <the SHA-256 of that tag's archive>)
macro(sailfin_require package least repository tag target sha256)
  # A project that includes this one may have brought its own.
  if(NOT TARGET ${target})
    find_package(${package} ${least} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target} AND NOT ${package}_FOUND)
    sailfin_fetch(${package} ${repository} ${tag} ${sha256})
  endif()
endmacro()

function(sailfin_check_header result folder)
  file(STRINGS ${folder}/${header} found REGEX "${mark}")
  if(NOT found)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# sailfin_require_header(<package> <header> <text that older versions lack> <GitHub repository> <tag>
#                        <the SHA-256 of that tag's archive> <another folder to look in>...)
# Sets <package>_INCLUDE_DIR, for one whose CMake package is seldom installed or misstates its version.
function(sailfin_require_header package header mark repository tag sha256)
  find_path(${package}_INCLUDE_DIR ${header} PATHS ${ARGN} VALIDATOR sailfin_check_header)
  if(NOT ${package}_INCLUDE_DIR)
    sailfin_fetch(${package} ${repository} ${tag} ${sha256} SOURCE_SUBDIR nothing_to_build)
    set(${package}_INCLUDE_DIR ${${package}_SOURCE_DIR} ${${package}_SOURCE_DIR}/include PARENT_SCOPE)
  endif()
endfunction()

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
sailfin_require_header(xxhash xxhash.h "XXH_VERSION_MINOR +[89]" Cyan4973/xxHash v0.8.2
  baee0c6afd4f03165de7a4e67988d16f0f2b257b51d0e3cb91909302a26a79c4)
