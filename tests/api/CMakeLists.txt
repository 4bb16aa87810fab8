sailfin_test(api_test arguments_test.cpp descriptor_test.cpp folding_test.cpp plan_cache_test.cpp
  plan_test.cpp pooling_test.cpp)
target_link_libraries(api_test PRIVATE sailfin_test_cases)
