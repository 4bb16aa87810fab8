# Builds <build>/python/sailfin: a whole package that works wherever it is copied. A wheel is a copy
# of that folder.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind 2.12 CONFIG REQUIRED)
sailfin_require_header(dlpack dlpack/dlpack.h DLPACK_FLAG_BITMASK_IS_COPIED dmlc/dlpack v1.1
  2e3b94b55825c240cc58e6721e15b449978cbae21a2a4caa23058b0157ee2fb3 ${NB_DIR}/../tvm_ffi/include)

set(package ${CMAKE_CURRENT_BINARY_DIR}/sailfin)

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(_core NB_DOMAIN sailfin NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
sailfin_unit(_core bindings ${sources})
target_include_directories(_core SYSTEM PRIVATE ${dlpack_INCLUDE_DIR})
target_link_libraries(_core PRIVATE sailfin::sailfin sailfin_warnings ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${package} BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)

add_custom_target(sailfin_python ALL
  COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/sailfin ${package})
add_dependencies(sailfin_python _core)

# sailfin_bundle(<target> <name>): copies a program or a library into the package.
function(sailfin_bundle target name)
  add_custom_command(TARGET sailfin_python POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy_if_different $<TARGET_FILE:${target}> ${package}/${name})
  get_target_property(imported ${target} IMPORTED)
  if(NOT imported)
    # CMake pads a path that it will rewrite with empty entries, which mean the current folder.
    set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
    set_target_properties(${target} PROPERTIES
      BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
    add_dependencies(sailfin_python ${target})
  endif()
endfunction()

sailfin_bundle(sailfin $<TARGET_SONAME_FILE_NAME:sailfin>)
sailfin_bundle(sailfin_compiler sailfin-compiler)
get_target_property(highway_type hwy::hwy TYPE)
if(highway_type STREQUAL "SHARED_LIBRARY")
  sailfin_bundle(hwy::hwy $<TARGET_SONAME_FILE_NAME:hwy::hwy>)
endif()
if(TARGET sailfin_onnxruntime)
  sailfin_bundle(sailfin_onnxruntime $<TARGET_FILE_NAME:sailfin_onnxruntime>)
endif()
if(TARGET sailfin_dropin)
  # A wheel holds no links, and this copies what they point to.
  add_custom_command(TARGET sailfin_python POST_BUILD COMMAND ${CMAKE_COMMAND} -E copy_directory
    ${PROJECT_BINARY_DIR}/sailfin-dropin ${package}/sailfin-dropin)
  add_dependencies(sailfin_python sailfin_cudnn sailfin_miopen)
endif()
if(TARGET sailfin_cli)
  sailfin_bundle(sailfin_cli sailfin)
endif()

if(SKBUILD)
  install(DIRECTORY ${package} DESTINATION . USE_SOURCE_PERMISSIONS COMPONENT python
    PATTERN __pycache__ EXCLUDE)
  include(${PROJECT_SOURCE_DIR}/cmake/licenses.cmake)
else()
  # So that torch.compile finds the back end when the build folder is on Python's path.
  file(WRITE ${package}-0.dist-info/METADATA "Metadata-Version: 2.1\nName: sailfin\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${package}-0.dist-info/entry_points.txt
    "[torch_dynamo_backends]\nsailfin = sailfin.torch._compiler.inductor:backend\n")
endif()
