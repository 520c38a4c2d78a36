# Each example is also a project of its own, which builds against an installed Doppio.
if(CUDAToolkit_FOUND)
  set(WITH_CUDA ON)
else()
  set(WITH_CUDA OFF)
endif()
link_libraries(doppio_settings)
add_subdirectory(custom_operator)
add_subdirectory(embedding)
