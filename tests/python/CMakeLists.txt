# pytest, on the package in the build folder. The tests of PyTorch and of a GPU skip without one.
set(environment
  BUILD=${PROJECT_BINARY_DIR}
  DOPPIO_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache
  MPIRUN=$<$<TARGET_EXISTS:doppio_mpi>:${MPIEXEC_EXECUTABLE}>
  NET_RUNNER=$<TARGET_FILE:net_runner>
  PLUGIN=$<TARGET_FILE:my_operators>
  PYTHONDONTWRITEBYTECODE=1
  PYTHONPATH=${PROJECT_BINARY_DIR}/python)
set(pytest ${Python_EXECUTABLE} -m pytest --quiet -p no:cacheprovider)
set(wheel_test ${CMAKE_CURRENT_SOURCE_DIR}/wheel_test.py)

add_test(NAME python_test COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR} --ignore=${wheel_test})
set_tests_properties(python_test PROPERTIES ENVIRONMENT "${environment}")
if(DOPPIO_INSTALL)
  add_test(NAME wheel_test COMMAND ${pytest} ${wheel_test})
  set_tests_properties(wheel_test PROPERTIES ENVIRONMENT "${environment}")
endif()
