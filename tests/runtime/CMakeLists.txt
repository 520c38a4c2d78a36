add_subdirectory(io)
add_subdirectory(net_runner)
add_subdirectory(onnx)
add_subdirectory(distributed)
add_subdirectory(plans)

add_library(test_operators STATIC test_operators.cc)
target_link_libraries(test_operators PRIVATE doppio_test_settings doppio)

doppio_test(random_nets_test SOURCES random_net.cc random_nets_test.cc LIBRARIES test_operators)
doppio_test(runner_test SOURCES control_flow_test.cc cuda_graph_test.cc passes_test.cc runner_test.cc workspace_test.cc
  LIBRARIES test_operators)
doppio_test(overhead_test SOURCES overhead_test.cc LIBRARIES test_operators)
doppio_test(predictor_test SOURCES predictor_test.cc)
if(CUDAToolkit_FOUND)
  target_sources(predictor_test PRIVATE predictor_cuda_test.cc)
  target_link_libraries(predictor_test PRIVATE CUDA::cudart_static)
endif()

doppio_add_plugin(faulty_plugin faulty_plugin.cc)
target_link_libraries(faulty_plugin PRIVATE doppio_test_settings)
add_library(unresolved_plugin MODULE unresolved_plugin.cc)
doppio_test(plugin_test SOURCES plugin_test.cc $<TARGET_OBJECTS:my_operators>
            LIBRARIES $<TARGET_NAME_IF_EXISTS:CUDA::cudart_static>)
add_dependencies(plugin_test faulty_plugin unresolved_plugin my_operators)
target_compile_definitions(plugin_test PRIVATE
  DOPPIO_LIBRARY="$<TARGET_FILE:doppio>"
  FAULTY_PLUGIN="$<TARGET_FILE:faulty_plugin>"
  TEXT_FILE="${CMAKE_CURRENT_LIST_FILE}"
  UNRESOLVED_PLUGIN="$<TARGET_FILE:unresolved_plugin>")
doppio_test(add_gradients_test SOURCES add_gradients_test.cc)
doppio_test(long_runs_test SOURCES long_runs_test.cc)
