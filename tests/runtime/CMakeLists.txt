add_subdirectory(transforms/data_parallel)
add_subdirectory(transforms/onnx)

doppio_test(passes_test SOURCES
  passes/changing_shapes_test.cc
  passes/layer_passes_test.cc
  passes/passes_test.cc
  passes/patterns_test.cc
  passes/random_layers_test.cc
  passes/random_net.cc
  passes/random_nets_test.cc
)
doppio_test(runtime_test SOURCES
  executor/cuda_graph_test.cc
  executor/long_runs_test.cc
  executor/predictor_test.cc
  executor/runner_test.cc
  executor/state_test.cc
  executor/workspace_test.cc
  graph/control_flow_test.cc
  io/net_file_test.cc
  io/tensor_file_test.cc
  training/checkpoint_test.cc
  training/plan_test.cc
  transforms/gradients/add_gradients_test.cc
)
target_compile_definitions(runtime_test PRIVATE
  CAFFE2_FILE="${CMAKE_CURRENT_SOURCE_DIR}/training/caffe2.minidb")
if(CUDAToolkit_FOUND)
  target_sources(runtime_test PRIVATE executor/predictor_cuda_test.cc)
  target_link_libraries(runtime_test PRIVATE CUDA::cudart_static)
endif()
doppio_test(overhead_test SOURCES executor/overhead_test.cc)

doppio_add_plugin(faulty_plugin graph/faulty_plugin.cc)
target_link_libraries(faulty_plugin PRIVATE doppio_test_settings)
add_library(unresolved_plugin MODULE graph/unresolved_plugin.cc)
doppio_test(plugin_test SOURCES graph/plugin_test.cc
  LIBRARIES $<TARGET_OBJECTS:my_operators> $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
add_dependencies(plugin_test faulty_plugin unresolved_plugin my_operators)
target_compile_definitions(plugin_test PRIVATE
  DOPPIO_LIBRARY="$<TARGET_FILE:doppio>"
  FAULTY_PLUGIN="$<TARGET_FILE:faulty_plugin>"
  TEXT_FILE="${CMAKE_CURRENT_LIST_FILE}"
  UNRESOLVED_PLUGIN="$<TARGET_FILE:unresolved_plugin>")
