# Sets ONNXRUNTIME_INCLUDE_DIR. ONNX Runtime's wheels have no headers, so a pinned set is fetched for
# users who have none installed.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
  HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
    onnxruntime onnxruntime/core/session)
if(ONNXRUNTIME_INCLUDE_DIR)
  return()
endif()

set(ONNXRUNTIME_SOURCE_URL https://raw.githubusercontent.com/microsoft/onnxruntime/v1.24.2
  CACHE STRING "Where to fetch ONNX Runtime's headers and their licence")
set(header include/onnxruntime/core/session/onnxruntime)
set(files
  LICENSE ${header}_c_api.h ${header}_cxx_api.h ${header}_cxx_inline.h ${header}_ep_c_api.h
  ${header}_float16.h)
set(hashes
  2f07c72751aed99790b8a4869cf2311df85a860b22ded05fa22803587a48922c
  9ed0d7054a4e74249467365b25b415d36f51a44a6349e2a994a1812e4723d1e2
  5eb8809db561261210ffcafcf9823873f0603fd799542797b6b728bb3f75e5f6
  022f4559009a35b157bc05a1aae9a59a2603a17e535d9410a49d0f9187f18039
  e94ac3490697bdb107844fa9d403952ee7136134132a057eae5c1207b57ce352
  88b242845d25981633a0bbd1c148e273cf8bfb016ea3f57c4af41a06530f72b0)
set(fetched ${CMAKE_CURRENT_BINARY_DIR}/include)
message(STATUS "ONNX Runtime's headers are not installed: fetching ${ONNXRUNTIME_SOURCE_URL}")
foreach(file expected IN ZIP_LISTS files hashes)
  cmake_path(GET file FILENAME name)
  # With EXPECTED_HASH, having no network would be an error too.
  file(DOWNLOAD ${ONNXRUNTIME_SOURCE_URL}/${file} ${fetched}/${name}
    STATUS status TIMEOUT 60 TLS_VERIFY ON)
  if(NOT status MATCHES "^0;")
    return()
  endif()
  file(SHA256 ${fetched}/${name} actual)
  if(NOT actual STREQUAL expected)
    message(FATAL_ERROR
      "${ONNXRUNTIME_SOURCE_URL}/${file} has the SHA-256 ${actual}; expected ${expected}")
  endif()
endforeach()
set(ONNXRUNTIME_INCLUDE_DIR ${fetched} CACHE PATH "ONNX Runtime's headers" FORCE)
