foreach(name convolution pool)
  add_executable(${name}_c ${name}.c)
  set_target_properties(${name}_c PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
  target_compile_options(${name}_c PRIVATE -pedantic)
endforeach()
add_executable(convolution convolution.cpp)
add_executable(pool_and_dropout pool_and_dropout.cpp)
add_executable(residual_block residual_block.cpp)

foreach(example convolution_c convolution pool_c pool_and_dropout residual_block)
  target_link_libraries(${example} PRIVATE sailfin::sailfin sailfin_warnings)
  add_test(NAME Example.${example} COMMAND ${example})
endforeach()
set(sums "12 21 16 27 45 33 24 39 28")
set(y "${sums} 101 102 103 104 105 106 107 108 109")
set_tests_properties(Example.convolution_c PROPERTIES
  PASS_REGULAR_EXPRESSION "^y is 1x2x3x3: ${y}\n$")
set_tests_properties(Example.convolution PROPERTIES
  PASS_REGULAR_EXPRESSION "^y: ${y}\ndx: 5 7 5 7 10 7 5 7 5\ndw: ${sums} ${sums}\ndbias: 9 9\n$")
set_tests_properties(Example.pool_c PROPERTIES PASS_REGULAR_EXPRESSION "^6 8 14 16\n$")
set_tests_properties(Example.pool_and_dropout PROPERTIES
  PASS_REGULAR_EXPRESSION "\n12 0 28 32\n$")
# PyTorch gives 1257.273 in f64.
set_tests_properties(Example.residual_block PROPERTIES
  PASS_REGULAR_EXPRESSION "\ny sums to 1257\\.3\n$")

# The Python tests run this one, since it needs a model.
find_library(ONNXRUNTIME_LIBRARY onnxruntime HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT
  PATH_SUFFIXES lib)
if(TARGET sailfin_onnxruntime AND ONNXRUNTIME_LIBRARY)
  add_executable(onnx_session onnx_session.cpp)
  target_include_directories(onnx_session SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
  target_link_libraries(onnx_session PRIVATE ${ONNXRUNTIME_LIBRARY} sailfin_warnings)
  # It may have been built against a newer C++ library than the compiler's, and brings that.
  target_link_options(onnx_session PRIVATE LINKER:--allow-shlib-undefined)
endif()
