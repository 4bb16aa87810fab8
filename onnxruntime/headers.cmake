# Sets ONNXRUNTIME_INCLUDE_DIR. ONNX Runtime's wheels have no headers, so a pinned set is fetched for
# users who have none installed.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h
  HINTS ${ONNXRUNTIME_ROOT} ENV ONNXRUNTIME_ROOT
  PATH_SUFFIXES include include/onnxruntime include/onnxruntime/core/session
    onnxruntime onnxruntime/core/session)
if(ONNXRUNTIME_INCLUDE_DIR)
  return()
endif()

set(ONNXRUNTIME_HEADERS_URL
  https://raw.githubusercontent.com/microsoft/onnxruntime/v1.24.2/include/onnxruntime/core/session
  CACHE STRING "Where to fetch ONNX Runtime's headers")
set(fetched ${CMAKE_CURRENT_BINARY_DIR}/include)
message(STATUS "ONNX Runtime's headers are not installed: fetching ${ONNXRUNTIME_HEADERS_URL}")
foreach(part c_api cxx_api cxx_inline ep_c_api float16)
  file(DOWNLOAD ${ONNXRUNTIME_HEADERS_URL}/onnxruntime_${part}.h ${fetched}/onnxruntime_${part}.h
    STATUS status TIMEOUT 60 TLS_VERIFY ON)
  if(NOT status MATCHES "^0;")
    return()
  endif()
endforeach()
set(ONNXRUNTIME_INCLUDE_DIR ${fetched} CACHE PATH "ONNX Runtime's headers" FORCE)
