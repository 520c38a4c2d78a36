doppio_test(operators_test SOURCES
  accuracy_test.cc
  detection_test.cc
  fill_test.cc
  index_test.cc
  layout_test.cc
  normalization_test.cc
  pointwise_test.cc
  print_test.cc
  quantized_test.cc
  range_test.cc
  reduce_test.cc
  refusals_test.cc
  repeated_runs_test.cc
  shape_test.cc
  testing_header_test.cc
  triangular_test.cc
  unsigned_test.cc
  views_test.cc
)

doppio_test(layers_test SOURCES
  attention_test.cc
  generated_layers_test.cc
  gpu_layers_test.cc
  gradients_test.cc
  int8_test.cc
  layer_gradients_test.cc
  layers_test.cc
  narrow_test.cc
  recurrent_test.cc
  training_test.cc
)

doppio_test(large_test SOURCES large_test.cc LABELS large)
set_tests_properties(large_test PROPERTIES RUN_SERIAL ON)

add_test(NAME operator_docs_test
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/generate-operator-docs --check $<TARGET_FILE:net_runner>)
