# A user's project. LANGUAGE is C or CXX, and PROGRAM its one source file. With CHECKOUT it builds
# sailfin too.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES ${LANGUAGE})

if(CHECKOUT)
  add_subdirectory(${CHECKOUT} sailfin)
else()
  find_package(sailfin 0.1 REQUIRED)
endif()

add_executable(program ${PROGRAM})
target_compile_options(program PRIVATE -Wall -Wextra -Werror)
target_link_libraries(program PRIVATE sailfin::$<IF:$<STREQUAL:${LANGUAGE},C>,c,sailfin>)
