add_executable(pool_c pool.c)
set_target_properties(pool_c PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
target_compile_options(pool_c PRIVATE -pedantic)
add_executable(pool_and_dropout pool_and_dropout.cpp)

foreach(example pool_c pool_and_dropout)
  target_link_libraries(${example} PRIVATE sailfin::sailfin sailfin_warnings)
  add_test(NAME Example.${example} COMMAND ${example})
endforeach()
set_tests_properties(Example.pool_c PROPERTIES PASS_REGULAR_EXPRESSION "^6 8 14 16\n$")
set_tests_properties(Example.pool_and_dropout PROPERTIES
  PASS_REGULAR_EXPRESSION "\n12 0 28 32\n$")
