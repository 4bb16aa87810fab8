# Only the kernels are instrumented, when a test compiles them. The program supplies the
# sanitizers' run time and exports the functions of machine.hpp.
set(machine async_copies.cpp fiber.cpp grid.cpp scheduler.cpp shared_memory.cpp tensor_cores.cpp
  tensor_maps.cpp)
sailfin_test_library(sailfin_emulation emulated_gpu.cpp host_compiler.cpp ${machine})
set_source_files_properties(${machine} PROPERTIES COMPILE_OPTIONS -O2)
sailfin_embed_sources(sailfin_emulation . sailfin::testing::emulation_headers
  emulation/host_compiler.hpp)
target_compile_definitions(sailfin_emulation PRIVATE SAILFIN_HOST_COMPILER="${CMAKE_CXX_COMPILER}")
target_link_options(sailfin_emulation INTERFACE -fsanitize=address,alignment -rdynamic)

# sailfin_emulation_test(<name> <source>...): a sailfin_test that can use EmulatedGpu.
function(sailfin_emulation_test name)
  sailfin_test(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE sailfin_emulation)
endfunction()

sailfin_emulation_test(emulation_test emulated_gpu_test.cpp hopper_test.cpp)
target_link_libraries(emulation_test PRIVATE sailfin_test_kernels)
