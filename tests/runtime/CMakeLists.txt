add_subdirectory(io)
add_subdirectory(net_runner)

doppio_test(random_nets_test SOURCES random_net.cc random_nets_test.cc)
doppio_test(runner_test SOURCES cuda_graph_test.cc passes_test.cc runner_test.cc workspace_test.cc)
doppio_test(overhead_test SOURCES overhead_test.cc)
