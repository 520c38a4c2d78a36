add_subdirectory(loop)
add_subdirectory(cpu)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()

doppio_test(core_test SOURCES expr_test.cc tensor_test.cc)
