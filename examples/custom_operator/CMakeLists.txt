# If 3.25 were required, Debian 12's CMake would fail on CUDA 12 and later.
cmake_minimum_required(VERSION 3.24...3.25)
project(custom_operator LANGUAGES CXX)
option(WITH_CUDA "Use the CUDA Toolkit if it is found" ON)

if(NOT TARGET doppio::doppio)
  find_package(doppio 0.1 REQUIRED)
endif()

if(WITH_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
# Naming another path to nvcc than an outer project did would make CMake forget all its options.
if(WITH_CUDA AND CUDAToolkit_NVCC_EXECUTABLE AND NOT CMAKE_CUDA_COMPILER_LOADED)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE} CACHE FILEPATH "nvcc")
  # Machine code for an H100, and PTX for any other GPU from Turing on.
  set(CMAKE_CUDA_ARCHITECTURES 90-real 75-virtual CACHE STRING "The GPUs to build for")
  enable_language(CUDA)
endif()

doppio_add_plugin(my_operators plugin.cc huber.cc rows.cc center.cc state.cc dynamic.cc engine.cc)
if(CMAKE_CUDA_COMPILER_LOADED)
  target_sources(my_operators PRIVATE center.cu)
  target_compile_definitions(my_operators PRIVATE WITH_CUDA)
endif()

add_executable(my_operators_test test.cc)
target_link_libraries(my_operators_test PRIVATE doppio::doppio)
add_dependencies(my_operators_test my_operators)

enable_testing()
add_test(NAME custom_operator COMMAND my_operators_test $<TARGET_FILE:my_operators>)
add_test(NAME custom_operator_net
  COMMAND doppio::net_runner --plugins=$<TARGET_FILE:my_operators>
          --net=${CMAKE_CURRENT_SOURCE_DIR}/net.pbtxt)
set_tests_properties(custom_operator_net PROPERTIES PASS_REGULAR_EXPRESSION "median[^\n]*\n1.375\n")
