add_executable(pool_c pool.c)
set_target_properties(pool_c PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_compile_options(pool_c PRIVATE -pedantic)
add_executable(pool_and_dropout pool_and_dropout.cpp)
add_executable(residual_block residual_block.cpp)

foreach(example pool_c pool_and_dropout residual_block)
  target_link_libraries(${example} PRIVATE sailfin::sailfin sailfin_warnings)
  add_test(NAME Example.${example} COMMAND ${example})
endforeach()
set_tests_properties(Example.pool_c PROPERTIES PASS_REGULAR_EXPRESSION "^6 8 14 16\n$")
set_tests_properties(Example.pool_and_dropout PROPERTIES
  PASS_REGULAR_EXPRESSION "\n12 0 28 32\n$")
# PyTorch gives 1257.273 in f64.
set_tests_properties(Example.residual_block PROPERTIES
  PASS_REGULAR_EXPRESSION "\ny sums to 1257\\.3\n$")
