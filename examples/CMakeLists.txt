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
