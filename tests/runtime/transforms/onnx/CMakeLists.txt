# ONNX's own library writes these tests' models, and its published tests judge the results.

find_package(ONNX CONFIG QUIET)
find_path(DOPPIO_ONNX_DATA node/test_add/model.onnx PATH_SUFFIXES share/libonnx-testdata/data)
if(NOT ONNX_FOUND OR NOT DOPPIO_ONNX_DATA)
  message(WARNING "Without libonnx-dev and libonnx-testdata, the ONNX tests are left out")
  return()
endif()

doppio_test(onnx_test SOURCES import_test.cc node_test.cc operators_test.cc
  LIBRARIES onnx onnx_proto)
add_dependencies(onnx_test import_onnx net_runner)
target_compile_definitions(onnx_test PRIVATE
  IMPORT_ONNX="$<TARGET_FILE:import_onnx>"
  NET_RUNNER="$<TARGET_FILE:net_runner>"
  ONNX_DATA="${DOPPIO_ONNX_DATA}"
  ONNX_PAGE="${PROJECT_SOURCE_DIR}/docs/onnx.md")
