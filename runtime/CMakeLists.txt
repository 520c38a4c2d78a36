# The floors, from the lowest up.
add_subdirectory(io)
add_subdirectory(graph)
add_subdirectory(passes)
add_subdirectory(executor)
add_subdirectory(transforms/onnx)
add_subdirectory(transforms/gradients)
add_subdirectory(transforms/quantize)
add_subdirectory(transforms/data_parallel)
add_subdirectory(training)

target_link_libraries(doppio_objects PRIVATE nlohmann_json::nlohmann_json)
