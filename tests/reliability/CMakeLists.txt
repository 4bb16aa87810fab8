sailfin_test(reliability_test limits_test.cpp occupancy_test.cpp threads_test.cpp)

# Apart, since it replaces operator new.
sailfin_test(memory_test counted_heap.cpp memory_test.cpp)
