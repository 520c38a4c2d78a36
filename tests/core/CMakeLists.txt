add_subdirectory(loop)
add_subdirectory(cpu)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()

doppio_test(core_test SOURCES expr/expr_test.cc tensor/tensor_test.cc)
