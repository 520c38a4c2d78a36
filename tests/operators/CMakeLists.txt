doppio_test(operators_test SOURCES
  accuracy_test.cc
  detection_test.cc
  fill_test.cc
  gpu_layers_test.cc
  index_test.cc
  int8_test.cc
  layers_test.cc
  layout_test.cc
  normalization_test.cc
  pointwise_test.cc
  print_test.cc
  quantized_test.cc
  reduce_test.cc
  refusals_test.cc
  repeated_runs_test.cc
  shape_test.cc
  testing_header_test.cc
  triangular_test.cc
  views_test.cc
)

doppio_test(layer_gradients_test SOURCES layer_gradients_test.cc)

doppio_test(large_test SOURCES large_test.cc LABELS large)
set_tests_properties(large_test PROPERTIES RUN_SERIAL ON)

add_test(NAME operator_docs_test
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/generate-operator-docs --check $<TARGET_FILE:net_runner>)

doppio_test(transformers_test SOURCES attention_test.cc)
doppio_test(training_test SOURCES gradients_test.cc training_test.cc)
