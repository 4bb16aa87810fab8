# Everything goes in a folder of its own beside the library, off the default library path.
set(folder ${PROJECT_BINARY_DIR}/sailfin-dropin)

file(GLOB sources CONFIGURE_DEPENDS *.cpp cudnn/*.cpp miopen/*.cpp)
add_library(sailfin_dropin MODULE ${sources})
sailfin_unit(sailfin_dropin shared *.cpp miopen/*.cpp)
sailfin_unit(sailfin_dropin cudnn cudnn/*.cpp)
target_include_directories(sailfin_dropin PRIVATE .)
target_link_libraries(sailfin_dropin
  PRIVATE sailfin::sailfin sailfin_runtime nlohmann_json::nlohmann_json sailfin_warnings)
target_link_options(sailfin_dropin PRIVATE LINKER:-z,nodelete
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(sailfin_dropin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder}
  BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/..)

# sailfin_front(<folder> <link name> <soname> <symbol version>): the library that programs load. Its
# file has a name of its own, which nothing else on a program's path can shadow.
function(sailfin_front api link soname symbol_version)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${api}/functions.txt)
  file(STRINGS ${api}/functions.txt functions REGEX "^${api}")
  list(TRANSFORM functions REPLACE ".+" "FUNCTION(\\0)")
  list(JOIN functions "\n" functions)
  file(CONFIGURE OUTPUT ${api}.inc CONTENT "${functions}\n")
  file(CONFIGURE OUTPUT ${api}.map CONTENT "${symbol_version} { global: ${api}*; sailfin_is_dropin; local: *; };\n")

  set(target sailfin_${api})
  add_library(${target} SHARED front.c)
  add_dependencies(${target} sailfin_dropin)
  target_compile_definitions(${target} PRIVATE FUNCTIONS="${api}.inc")
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(${target} PRIVATE Threads::Threads ${CMAKE_DL_LIBS} sailfin_warnings)
  target_link_options(${target} PRIVATE LINKER:-z,nodelete LINKER:-soname,${soname}
    LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/${api}.map)
  set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder} NO_SONAME ON
    BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN)
  foreach(name ${link} ${soname})
    add_custom_command(TARGET ${target} POST_BUILD
      COMMAND ${CMAKE_COMMAND} -E create_symlink lib${target}.so ${folder}/${name})
  endforeach()
endfunction()

sailfin_front(cudnn libcudnn.so libcudnn.so.9 libcudnn.so.9)
sailfin_front(miopen libMIOpen.so libMIOpen.so.1 "")
