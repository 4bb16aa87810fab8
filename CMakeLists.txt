cmake_minimum_required(VERSION 3.25)

file(STRINGS include/sailfin/sailfin.h version REGEX "define SAILFIN_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
string(REPLACE ";" "." version "${version}")
project(sailfin VERSION ${version} LANGUAGES C CXX DESCRIPTION "Fast deep-learning primitives")

option(SAILFIN_BUILD_CLI "Build the sailfin command" ${PROJECT_IS_TOP_LEVEL})
option(SAILFIN_BUILD_ONNXRUNTIME "Build the ONNX Runtime plugin" OFF)
option(SAILFIN_BUILD_TESTS "Build the tests and examples" OFF)
option(SAILFIN_BUILD_FUZZERS "With the tests and clang, build the libFuzzer programs" OFF)
option(SAILFIN_BUILD_PYTHON "Build the Python extension" OFF)
option(SAILFIN_INSTALL "Add rules that install the library" ${PROJECT_IS_TOP_LEVEL})
option(SAILFIN_WARNINGS_AS_ERRORS "Fail on a compiler warning" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/embed_sources.cmake)
include(cmake/units.cmake)

add_library(sailfin_warnings INTERFACE)
# A table that lacks an entry must not compile.
target_compile_options(sailfin_warnings INTERFACE
  -Wall -Wextra -Werror=switch -Werror=missing-field-initializers
  $<$<BOOL:${SAILFIN_WARNINGS_AS_ERRORS}>:-Werror>)

# Reading these is half the work of compiling most files.
set(standard_headers <algorithm> <array> <cmath> <functional> <map> <memory> <mutex> <numeric>
  <optional> <span> <string> <variant> <vector>)

add_subdirectory(src)
if(SAILFIN_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(SAILFIN_BUILD_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
if(SAILFIN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(SAILFIN_INSTALL)
  include(cmake/install.cmake)
endif()
if(SAILFIN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
