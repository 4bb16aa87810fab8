sailfin_test(reference_test reference_convolution_test.cpp reference_pooling_test.cpp
  reference_resampling_test.cpp registry_test.cpp)
target_link_libraries(reference_test PRIVATE sailfin_test_cases)

sailfin_test(cpu_test cpu_cases_test.cpp cpu_convolution_test.cpp cpu_dropout_test.cpp
  cpu_indexed_test.cpp cpu_graph_test.cpp cpu_pooling_test.cpp cpu_simd_test.cpp)
target_link_libraries(cpu_test PRIVATE sailfin_test_cases)

sailfin_test(int8_test int8_test.cpp matrix_emulation.cpp matrix_test.cpp)
set_source_files_properties(matrix_emulation.cpp PROPERTIES
  COMPILE_OPTIONS -O2 SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(int8_test PRIVATE sailfin_test_cases)

add_subdirectory(cudnn)
add_subdirectory(gpu)
