# sailfin_unit(<target> <name> <glob>... [EXCEPT <glob>...]): compiles those of the target's sources
# as one file, so that the templates they share are compiled once. Their local names must differ.
function(sailfin_unit target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" EXCEPT)
  file(GLOB sources ${arg_UNPARSED_ARGUMENTS})
  if(arg_EXCEPT)
    file(GLOB others ${arg_EXCEPT})
    list(REMOVE_ITEM sources ${others})
  endif()
  set_property(SOURCE ${sources} PROPERTY UNITY_GROUP ${name})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP
    UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
endfunction()
