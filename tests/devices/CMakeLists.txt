# The command's checks and precompiling, and what they choose on GPUs that are not here.
sailfin_emulation_test(devices_test check_test.cpp)
sailfin_test(targets_test precompile_test.cpp replay_test.cpp rig_test.cpp selection_test.cpp
  vendor_time_test.cpp)
add_dependencies(targets_test mock_nvidia)
target_link_libraries(devices_test PRIVATE sailfin_commands)
target_link_libraries(targets_test PRIVATE sailfin_commands)
