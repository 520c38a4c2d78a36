target_sources(doppio_objects PRIVATE
)

add_subdirectory(cpu)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()
