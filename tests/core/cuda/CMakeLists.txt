add_library(doppio_cuda_samples STATIC samples.cc)
target_link_libraries(doppio_cuda_samples PUBLIC doppio_test_settings doppio)

doppio_test(cuda_compiler_test
  SOURCES codegen_test.cc disk_cache_test.cc
  LIBRARIES doppio_cuda_compiler doppio_cuda_samples)

doppio_test(cuda_module_test
  SOURCES gpu_test.cc loop_test.cc 
  LIBRARIES doppio_cuda_samples doppio_loop_testing ${CMAKE_DL_LIBS})
add_dependencies(cuda_module_test doppio_cuda)
# A sanitizer's dlopen does not follow the program's run path.
set_tests_properties(cuda_module_test PROPERTIES
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:doppio_cuda>)
