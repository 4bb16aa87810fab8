# The objects are a target of their own so that tests can reach inside.
add_library(sailfin_objects OBJECT)
target_include_directories(sailfin_objects PUBLIC . ../include engines/gpu/kernels
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(sailfin_objects
  PUBLIC hwy::hwy Threads::Threads ${CMAKE_DL_LIBS}
  PRIVATE sailfin_warnings nlohmann_json::nlohmann_json)

file(GLOB sources CONFIGURE_DEPENDS
  api/*.cpp core/*.cpp ops/*.cpp plan/*.cpp runtime/*.cpp runtime/*/*.cpp
  engines/*.cpp engines/reference/*.cpp engines/cpu/*.cpp engines/cpu/*/*.cpp
  engines/gpu/*.cpp engines/gpu/*/*.cpp engines/cudnn/*.cpp)
target_sources(sailfin_objects PRIVATE ${sources})
set_property(SOURCE api/library_calls.cpp plan/autotune.cpp
  PROPERTY COMPILE_DEFINITIONS SAILFIN_VERSION_TEXT="${PROJECT_VERSION}")
sailfin_embed_sources(sailfin_objects engines/gpu/kernels
  sailfin::impl::gpu::kernel_sources engines/gpu/sources.hpp)

add_library(sailfin SHARED)
add_library(sailfin::sailfin ALIAS sailfin)
target_link_libraries(sailfin PRIVATE sailfin_objects)
target_include_directories(sailfin PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# A project in C alone has no C++ compiler to ask.
target_compile_features(sailfin INTERFACE $<$<BOOL:$<CXX_COMPILER_ID>>:cxx_std_20>)
# The pool's threads outlive every handle, so their code is never unloaded.
target_link_options(sailfin PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map)
set_target_properties(sailfin PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
