add_subdirectory(io)
add_subdirectory(transforms/data_parallel)
add_subdirectory(transforms/onnx)
add_subdirectory(training)

doppio_test(graph_test SOURCES graph/control_flow_test.cc)
doppio_test(passes_test SOURCES
  passes/layer_passes_test.cc
  passes/passes_test.cc
  passes/patterns_test.cc
)
doppio_test(random_nets_test SOURCES passes/random_net.cc passes/random_nets_test.cc)
doppio_test(runner_test SOURCES
  executor/cuda_graph_test.cc
  executor/runner_test.cc
  executor/workspace_test.cc
)
doppio_test(overhead_test SOURCES executor/overhead_test.cc)
doppio_test(long_runs_test SOURCES executor/long_runs_test.cc)
doppio_test(predictor_test SOURCES executor/predictor_test.cc)
if(CUDAToolkit_FOUND)
  target_sources(predictor_test PRIVATE executor/predictor_cuda_test.cc)
  target_link_libraries(predictor_test PRIVATE CUDA::cudart_static)
endif()
doppio_test(add_gradients_test SOURCES transforms/gradients/add_gradients_test.cc)

doppio_add_plugin(faulty_plugin graph/faulty_plugin.cc)
target_link_libraries(faulty_plugin PRIVATE doppio_test_settings)
add_library(unresolved_plugin MODULE graph/unresolved_plugin.cc)
doppio_test(plugin_test SOURCES graph/plugin_test.cc $<TARGET_OBJECTS:my_operators>
            LIBRARIES $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
add_dependencies(plugin_test faulty_plugin unresolved_plugin my_operators)
target_compile_definitions(plugin_test PRIVATE
  DOPPIO_LIBRARY="$<TARGET_FILE:doppio>"
  FAULTY_PLUGIN="$<TARGET_FILE:faulty_plugin>"
  TEXT_FILE="${CMAKE_CURRENT_LIST_FILE}"
  UNRESOLVED_PLUGIN="$<TARGET_FILE:unresolved_plugin>")
