# The command's benchmark launches kernels of its own, so it links this layer too.
file(GLOB sources CONFIGURE_DEPENDS runtime/*.cpp runtime/*/*.cpp)
add_library(sailfin_runtime STATIC core/text.cpp ${sources})
target_include_directories(sailfin_runtime PUBLIC . ../include
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(sailfin_runtime SYSTEM PRIVATE ${xxhash_INCLUDE_DIR})
target_link_libraries(sailfin_runtime
  PUBLIC Threads::Threads ${CMAKE_DL_LIBS} PRIVATE sailfin_warnings)
target_precompile_headers(sailfin_runtime PRIVATE ${standard_headers})

# The objects are a target of their own so that tests can reach inside.
add_library(sailfin_objects OBJECT)
target_include_directories(sailfin_objects PUBLIC engines/gpu/kernels)
target_link_libraries(sailfin_objects
  PUBLIC sailfin_runtime hwy::hwy PRIVATE sailfin_warnings nlohmann_json::nlohmann_json)
target_precompile_headers(sailfin_objects PRIVATE ${standard_headers})

# Highway's NEON target asks for the AES extension, though we use none of it. It must be on for whole
# files, since GCC gives no target to the constructors that it generates.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  include(CheckCXXSymbolExists)
  check_cxx_symbol_exists(__ARM_FEATURE_AES cstddef SAILFIN_HAS_AES)
  if(NOT SAILFIN_HAS_AES)
    target_compile_options(sailfin_objects PUBLIC -march=armv8-a+crypto)
  endif()
endif()

file(GLOB sources CONFIGURE_DEPENDS
  api/*.cpp core/*.cpp ops/*.cpp plan/*.cpp
  engines/*.cpp engines/reference/*.cpp engines/cpu/*.cpp engines/cpu/*/*.cpp
  engines/gpu/*.cpp engines/gpu/*/*.cpp engines/gpu/*/*/*.cpp engines/cudnn/*.cpp)
list(FILTER sources EXCLUDE REGEX core/text.cpp$)
target_sources(sailfin_objects PRIVATE ${sources})
sailfin_unit(sailfin_objects api api/*descriptor.cpp api/*descriptors.cpp api/guard.cpp)
sailfin_unit(sailfin_objects json ops/catalogue.cpp ops/*json*.cpp)
sailfin_unit(sailfin_objects plan plan/*.cpp EXCEPT plan/partition.cpp plan/vendor_time.cpp)
sailfin_unit(sailfin_objects gpu_convolution engines/gpu/convolution/*.cpp
  EXCEPT engines/gpu/convolution/general_tiles.cpp engines/gpu/convolution/groups.cpp
    engines/gpu/convolution/planes.cpp engines/gpu/convolution/tiled.cpp)
set_property(SOURCE api/library_calls.cpp plan/autotune.cpp
  PROPERTY COMPILE_DEFINITIONS SAILFIN_VERSION_TEXT="${PROJECT_VERSION}")
sailfin_embed_sources(sailfin_objects engines/gpu/kernels
  sailfin::impl::gpu::kernel_sources engines/gpu/sources.hpp core/function_table.hpp
  engines/taps.hpp)

# Messages call an attribute by its name in the header.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ../include/sailfin/sailfin.h)
file(READ ../include/sailfin/sailfin.h header)
string(REGEX REPLACE ".*int32_t sailfin_attribute;([^}]*)}.*" "\\1" header "${header}")
string(REGEX MATCHALL "SAILFIN_[A-Z0-9_]+ =" attributes "${header}")
list(TRANSFORM attributes REPLACE "(.*) =" "{\\1, \"\\1\"},")
list(JOIN attributes "\n" attributes)
file(CONFIGURE OUTPUT attribute_names.inc CONTENT "${attributes}\n")
target_include_directories(sailfin_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_library(sailfin SHARED)
add_library(sailfin::c ALIAS sailfin)
target_link_libraries(sailfin PRIVATE sailfin_objects)
target_include_directories(sailfin PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# The pool's threads outlive every handle, so their code is never unloaded.
target_link_options(sailfin PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(sailfin PROPERTIES
  EXPORT_NAME c VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

# The library looks for it beside itself.
add_executable(sailfin_compiler compiler_main.cpp)
target_link_libraries(sailfin_compiler PRIVATE sailfin_runtime sailfin_warnings)
set_target_properties(sailfin_compiler PROPERTIES
  OUTPUT_NAME sailfin-compiler RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
add_dependencies(sailfin sailfin_compiler)

add_library(sailfin_frontend INTERFACE)
add_library(sailfin::sailfin ALIAS sailfin_frontend)
set_property(TARGET sailfin_frontend PROPERTY EXPORT_NAME sailfin)
target_link_libraries(sailfin_frontend INTERFACE sailfin)
# A project in C alone has no C++ compiler to ask.
target_compile_features(sailfin_frontend INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
