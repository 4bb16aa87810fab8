sailfin_test_library(sailfin_test_kernels wrapper_checks.cpp)
sailfin_embed_sources(sailfin_test_kernels kernels sailfin::testing::embedded_test_kernels
  runtime/test_kernels.hpp)
target_link_libraries(sailfin_test_kernels PRIVATE GTest::gtest)

sailfin_test_library(sailfin_offline_compilers ../support/offline_compilers.cpp)

# With the machine's own driver and compilers.
sailfin_test(cuda_test cuda_test.cpp offline_compilers_test.cpp)
target_link_libraries(cuda_test PRIVATE sailfin_test_kernels sailfin_offline_compilers)
add_dependencies(cuda_test sailfin_compiler)

# With a mock. It has the driver's soname, so a process that has loaded it finds no other.
add_library(mock_nvidia SHARED mock_nvidia.cpp)
target_include_directories(mock_nvidia PRIVATE ${PROJECT_SOURCE_DIR}/tests
  $<TARGET_PROPERTY:sailfin_objects,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(mock_nvidia PRIVATE sailfin_warnings)
set_target_properties(mock_nvidia PROPERTIES
  OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)

sailfin_test(runtime_test background_test.cpp cuda_declarations_test.cpp cuda_mock_test.cpp
  find_library_test.cpp jit_test.cpp kernel_cache_test.cpp seats_test.cpp)
target_link_libraries(runtime_test PRIVATE sailfin_test_kernels)
add_dependencies(runtime_test mock_nvidia sailfin_compiler)

add_library(mock_hip SHARED mock_hip.cpp)
target_include_directories(mock_hip PRIVATE ${PROJECT_SOURCE_DIR}/tests
  $<TARGET_PROPERTY:sailfin_objects,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(mock_hip PRIVATE sailfin_warnings)
set_target_properties(mock_hip PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mocks)

sailfin_test(hip_test hip_declarations_test.cpp hip_test.cpp)
add_dependencies(hip_test mock_hip)
if(DEFINED ENV{ROCM_PATH})
  # conda's HIP runtime needs the newer C++ library that lies beside it.
  set_property(TARGET hip_test PROPERTY BUILD_RPATH $ENV{ROCM_PATH}/lib)
endif()
find_path(SAILFIN_HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH PATHS /opt/rocm
  PATH_SUFFIXES include)
if(SAILFIN_HIP_HEADERS)
  target_include_directories(hip_test SYSTEM PRIVATE ${SAILFIN_HIP_HEADERS})
endif()

find_path(SAILFIN_CUDA_HEADERS nvrtc.h HINTS ENV CUDA_HOME PATHS /usr/local/cuda
  PATH_SUFFIXES include)
if(SAILFIN_CUDA_HEADERS)
  target_include_directories(runtime_test SYSTEM PRIVATE ${SAILFIN_CUDA_HEADERS})
endif()
