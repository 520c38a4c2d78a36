if(NOT TARGET doppio_mpi OR NOT DOPPIO_TEST_PYTHON OR NOT MPIEXEC_EXECUTABLE)
  message(WARNING "There is no MPI or no NumPy, so the tests of several ranks are left out")
  return()
endif()

function(doppio_job_test name file)
  add_test(NAME ${name} COMMAND ${DOPPIO_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${file} ${ARGN})
  set(environment
    NET_RUNNER=$<TARGET_FILE:net_runner>
    MPIRUN=${MPIEXEC_EXECUTABLE}
    PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools
    DOPPIO_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
endfunction()

foreach(name collectives_test failures_test training_test)
  doppio_job_test(distributed_${name} ${name}.py)
endforeach()
doppio_job_test(distributed_large_test collectives_test.py LargeTest)
set_tests_properties(distributed_large_test PROPERTIES LABELS large RUN_SERIAL ON)
