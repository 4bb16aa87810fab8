sailfin_require(CLI11 2.1 CLIUtils/CLI11 v2.5.0 CLI11::CLI11
  17e02b4cddc2fa348e5dbdbb582c59a3486fa2b2433e70a0c3bacb871334fd55)

# The suites become an initialiser list, so that the command needs no files.
file(GLOB suites CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/bench/suites/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${suites})
set(entries "")
foreach(suite IN LISTS suites)
  cmake_path(GET suite STEM name)
  file(READ ${suite} text)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/suites.inc CONTENT "@entries@" @ONLY)

# For the library's resizing of graphs, which its interface does not offer.
add_library(sailfin_graphs STATIC
  "$<FILTER:$<TARGET_OBJECTS:sailfin_objects>,INCLUDE,objects.dir/[./]*(core/|ops/|Unity/unity_json_)>")
target_link_libraries(sailfin_graphs PRIVATE sailfin_runtime)
set_property(TARGET sailfin_graphs PROPERTY LINKER_LANGUAGE CXX)

# Everything but main, so that tests can reach inside.
file(GLOB sources CONFIGURE_DEPENDS bench/*.cpp check/*.cpp precompile/*.cpp replay/*.cpp)
add_library(sailfin_commands STATIC info.cpp run.cpp ${sources})
target_include_directories(sailfin_commands PUBLIC .)
target_include_directories(sailfin_commands SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(sailfin_commands
  PUBLIC sailfin fmt::fmt-header-only nlohmann_json::nlohmann_json
  PRIVATE sailfin_graphs sailfin_runtime sailfin_warnings)
sailfin_embed_sources(sailfin_commands bench/kernels sailfin::cli::rig_sources bench/gpu_rig.hpp)
set_property(SOURCE bench/cpu_rig.cpp PROPERTY COMPILE_OPTIONS -fopenmp-simd)

# Each file would compile its own copy of fmt and the frontend. Operations' files share their names.
sailfin_unit(sailfin_commands graphs info.cpp check/*.cpp precompile/*.cpp replay/*.cpp)
sailfin_unit(sailfin_commands bench bench/*.cpp
  EXCEPT bench/convolution.cpp bench/dropout.cpp bench/pooling.cpp)

# oneDNN's own CMake package would demand OpenMP. Only its headers and its path are needed.
function(sailfin_is_onednn_3 result folder)
  file(STRINGS ${folder}/oneapi/dnnl/dnnl_version.h major REGEX "define DNNL_VERSION_MAJOR +3")
  if(NOT major)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_path(SAILFIN_ONEDNN_INCLUDE_DIR oneapi/dnnl/dnnl_version.h
  HINTS ENV DNNLROOT ENV CONDA_PREFIX ${PROJECT_SOURCE_DIR}/.env PATH_SUFFIXES include
  VALIDATOR sailfin_is_onednn_3)
if(SAILFIN_ONEDNN_INCLUDE_DIR)
  message(STATUS "oneDNN 3 is in ${SAILFIN_ONEDNN_INCLUDE_DIR}")
  cmake_path(GET SAILFIN_ONEDNN_INCLUDE_DIR PARENT_PATH prefix)
  # Only this folder: its neighbours may be other versions of our other dependencies.
  file(CREATE_LINK ${SAILFIN_ONEDNN_INCLUDE_DIR}/oneapi ${CMAKE_CURRENT_BINARY_DIR}/generated/oneapi
    SYMBOLIC)
  set(sources bench/onednn/session.cpp bench/onednn/convolution.cpp bench/onednn/pooling.cpp)
  target_sources(sailfin_commands PRIVATE ${sources})
  sailfin_unit(sailfin_commands bench ${sources})
  target_compile_definitions(sailfin_commands PRIVATE
    SAILFIN_ONEDNN_LIBRARY="${prefix}/lib/libdnnl.so.3")
else()
  message(STATUS "oneDNN 3 was not found: `sailfin bench` has no peer on the CPU")
  target_sources(sailfin_commands PRIVATE bench/onednn/absent.cpp)
endif()

add_executable(sailfin_cli main.cpp)
target_compile_options(sailfin_cli PRIVATE -Og)
target_include_directories(sailfin_cli PRIVATE ../src)
target_link_libraries(sailfin_cli PRIVATE sailfin_commands CLI11::CLI11 sailfin_warnings)
file(RELATIVE_PATH to_library ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(sailfin_cli PROPERTIES
  OUTPUT_NAME sailfin RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN;$ORIGIN/${to_library}")
