add_subdirectory(loop)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()

doppio_test(core_test SOURCES expr/expr_test.cc tensor/tensor_test.cc)
