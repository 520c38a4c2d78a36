# End to end, with NumPy as the reference for files and for printing.

function(has_numpy result python)
  execute_process(COMMAND ${python} -c "import numpy" RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
  if(failed)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()
find_program(DOPPIO_TEST_PYTHON python3 HINTS /usr/bin VALIDATOR has_numpy)
if(NOT DOPPIO_TEST_PYTHON)
  message(WARNING "No python3 has NumPy, so net_runner's tests are left out")
  return()
endif()

foreach(name add_gradients_test arrays_test command_line_test examples_test ignored_input_test
             memory_test plans_test printing_test quantize_test training_example_test
             caffe2_operators_test files_test functions_test train_net_test)
  add_test(NAME net_runner_${name}
    COMMAND ${DOPPIO_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${name}.py)
  set_tests_properties(net_runner_${name} PROPERTIES ENVIRONMENT
    "NET_RUNNER=$<TARGET_FILE:net_runner>;DOPPIO_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache")
endforeach()

# A sanitizer's own memory spoils the measurement, and does not fit under a cap.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  set_tests_properties(net_runner_memory_test PROPERTIES DISABLED ON)
endif()
