# Puts the licence of each library that NOTICE lists into a wheel, from the copy that was built in.

# sailfin_license(<name> <where its licence may be>...)
function(sailfin_license name)
  foreach(file IN LISTS SAILFIN_LICENSE_${name} ARGN)
    if(EXISTS ${file})
      file(REAL_PATH ${file} file)
      install(FILES ${file} RENAME ${name}.txt DESTINATION ${SKBUILD_METADATA_DIR}/licenses
        COMPONENT python)
      return()
    endif()
  endforeach()
  message(WARNING "The wheel lacks the licence of ${name}, so it is not one to pass on: set "
    "SAILFIN_LICENSE_${name} to that file")
endfunction()

# sailfin_package_license(<package> <its file> <Debian's package> <others' package>
#                         <where else it may be>...), for one that was found or fetched.
function(sailfin_package_license package file debian others)
  FetchContent_GetProperties(${package} SOURCE_DIR source)
  string(REGEX REPLACE "/(include|lib|lib64|share)/.*" "" prefix
    "${${package}_DIR}${${package}_INCLUDE_DIR}/")
  if(source)
    sailfin_license(${package} ${source}/${file})
  else()
    sailfin_license(${package}
      ${prefix}/share/doc/${debian}/copyright ${prefix}/share/licenses/${others}/${file} ${ARGN})
  endif()
endfunction()

sailfin_package_license(fmt LICENSE libfmt-dev fmt)
sailfin_package_license(hwy LICENSE libhwy-dev highway)
sailfin_package_license(nlohmann_json LICENSE.MIT nlohmann-json3-dev nlohmann-json)
sailfin_package_license(xxhash LICENSE libxxhash-dev xxhash)
if(TARGET sailfin_cli)
  sailfin_package_license(CLI11 LICENSE libcli11-dev cli11)
endif()
if(TARGET sailfin_onnxruntime)
  # As fetched, or in a release's archive.
  sailfin_license(onnxruntime ${ONNXRUNTIME_INCLUDE_DIR}/LICENSE ${ONNXRUNTIME_INCLUDE_DIR}/../LICENSE)
endif()

file(GLOB apache_license ${NB_DIR}/../apache_tvm_ffi-*.dist-info/licenses/LICENSE)
sailfin_package_license(dlpack LICENSE libdlpack-dev dlpack ${apache_license})

file(GLOB nanobind_license ${NB_DIR}/../nanobind-*.dist-info/licenses/LICENSE)
sailfin_license(nanobind ${nanobind_license})

# nanobind brings only its headers, each of which starts with the licence.
set(robin_map ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h)
if(EXISTS ${robin_map})
  file(READ ${robin_map} text)
  string(FIND "${text}" "#ifndef" end)
  string(SUBSTRING "${text}" 0 ${end} text)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt "${text}")
endif()
sailfin_license(robin_map ${CMAKE_CURRENT_BINARY_DIR}/robin_map.txt)
