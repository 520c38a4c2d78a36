add_subdirectory(cpu)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()
