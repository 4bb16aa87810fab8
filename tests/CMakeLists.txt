sailfin_require(GTest 1.12 google/googletest v1.15.2 GTest::gmock
  7b42b4d6ed48810c5362c265a17faebe90dc2373c885e5216439d37927f02926)
include(GoogleTest)

# sailfin_test(<name> <source>...): a GoogleTest program that can reach inside the library.
function(sailfin_test name)
  add_executable(${name} ${ARGN})
  # Optimising assertions takes far longer than running them.
  target_compile_options(${name} PRIVATE -O0)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE
    sailfin_objects sailfin_warnings GTest::gmock GTest::gtest_main)
  # As one unit, since most of a file's cost is GoogleTest's templates and the frontend's.
  set_target_properties(${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# sailfin_test_library(<name> <source>...): code that several such programs share.
function(sailfin_test_library name)
  add_library(${name} STATIC ${ARGN})
  target_compile_options(${name} PRIVATE -Og)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests
    $<TARGET_PROPERTY:sailfin_objects,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${name} PRIVATE sailfin_warnings)
endfunction()

# Guarded tensors, seeded problems, the checks against the reference, and the registry.
file(GLOB lists CONFIGURE_DEPENDS support/*_suites.cpp)
file(GLOB checks CONFIGURE_DEPENDS support/*_cases.cpp)
list(APPEND lists support/convolution_laws.cpp support/graph_shapes.cpp support/registry.cpp)
list(APPEND checks support/test_tensor.cpp)
add_library(sailfin_test_lists OBJECT ${lists})
target_compile_options(sailfin_test_lists PRIVATE -O0)
sailfin_unit(sailfin_test_lists lists ${lists} EXCEPT support/norm_suites.cpp)
add_library(sailfin_test_cases STATIC ${checks} $<TARGET_OBJECTS:sailfin_test_lists>)
sailfin_unit(sailfin_test_cases checks ${checks} EXCEPT support/graph_cases.cpp)
foreach(target sailfin_test_lists sailfin_test_cases)
  target_include_directories(${target} PRIVATE .
    $<TARGET_PROPERTY:sailfin_objects,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(${target}
    PUBLIC nlohmann_json::nlohmann_json PRIVATE sailfin_warnings GTest::gmock)
endforeach()

add_subdirectory(api)
add_subdirectory(runtime)
add_subdirectory(emulation)
add_subdirectory(engines)
add_subdirectory(fuzz)
add_subdirectory(reliability)
if(SAILFIN_BUILD_CLI)
  add_subdirectory(devices)
endif()
