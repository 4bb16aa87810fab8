include(headers.cmake)
if(NOT ONNXRUNTIME_INCLUDE_DIR)
  message(WARNING "The ONNX Runtime plugin is left out: set ONNXRUNTIME_ROOT to a folder that has "
    "the headers of ONNX Runtime 1.24 or later")
  return()
endif()

# The plugin links nothing of ONNX Runtime's, which hands it a table of functions.
file(GLOB sources CONFIGURE_DEPENDS *.cpp operators/*.cpp)
add_library(sailfin_onnxruntime MODULE ${sources})
sailfin_unit(sailfin_onnxruntime plugin ${sources} EXCEPT factory.cpp)
target_include_directories(sailfin_onnxruntime PRIVATE .)
target_include_directories(sailfin_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_libraries(sailfin_onnxruntime
  PRIVATE sailfin::sailfin sailfin_runtime fmt::fmt-header-only nlohmann_json::nlohmann_json
    sailfin_warnings)
target_link_options(sailfin_onnxruntime PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(sailfin_onnxruntime PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
