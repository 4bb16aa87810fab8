sailfin_test_library(sailfin_fuzz_targets c_calls.cpp exercise.cpp graphs.cpp stored_formats.cpp)
sailfin_unit(sailfin_fuzz_targets targets *.cpp EXCEPT seeded_test.cpp libfuzzer_entry.cpp)
target_link_libraries(sailfin_fuzz_targets PRIVATE sailfin_test_cases)

if(NOT SAILFIN_BUILD_FUZZERS)
  # The sanitizer's allocator finds leaks even in code that is not instrumented.
  sailfin_test(fuzz_test seeded_test.cpp)
  target_link_libraries(fuzz_test PRIVATE sailfin_fuzz_targets)
  target_link_options(fuzz_test PRIVATE -fsanitize=address)
  return()
endif()

add_custom_target(fuzzers)
foreach(target c_calls graphs graph_json cache_entry dropout_state)
  add_executable(fuzz_${target} libfuzzer_entry.cpp)
  target_include_directories(fuzz_${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(fuzz_${target} PRIVATE
    SAILFIN_FUZZ_TARGET=${target} SAILFIN_FUZZ_SEEDS=${target}_seeds)
  target_link_libraries(fuzz_${target} PRIVATE sailfin_fuzz_targets sailfin_objects)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
  set_target_properties(fuzz_${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  add_dependencies(fuzzers fuzz_${target})
endforeach()
