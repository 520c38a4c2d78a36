# If 3.25 were required, Debian 12's CMake would fail on CUDA 12 and later.
cmake_minimum_required(VERSION 3.24...3.25)
project(embedding LANGUAGES CXX)
option(WITH_CUDA "Use the CUDA Toolkit if it is found" ON)
enable_testing()

if(NOT TARGET doppio::doppio)
  find_package(doppio 0.1 REQUIRED)
endif()

add_executable(run_net run_net.cc)
target_link_libraries(run_net PRIVATE doppio::doppio)
add_test(NAME embedding_run_net COMMAND run_net ${CMAKE_CURRENT_SOURCE_DIR}/layer.pbtxt)
set_tests_properties(embedding_run_net PROPERTIES
  PASS_REGULAR_EXPRESSION "2. 0..\n .0. 6..*refused: .*Add.*total: 8.0\n")

find_package(Threads REQUIRED)
add_executable(serve serve.cc)
target_link_libraries(serve PRIVATE doppio::doppio Threads::Threads)
add_test(NAME embedding_serve COMMAND serve ${CMAKE_CURRENT_SOURCE_DIR}/layer.pbtxt)
set_tests_properties(embedding_serve PROPERTIES
  PASS_REGULAR_EXPRESSION "^1 rows: 5\n2 rows: 14\n3 rows: 27\n4 rows: 44\n$")

if(WITH_CUDA)
  find_package(CUDAToolkit QUIET)
endif()
if(WITH_CUDA AND CUDAToolkit_FOUND)
  add_executable(serve_cuda serve_cuda.cc)
  target_link_libraries(serve_cuda PRIVATE doppio::doppio CUDA::cudart_static)
  add_test(NAME embedding_serve_cuda COMMAND serve_cuda ${CMAKE_CURRENT_SOURCE_DIR}/layer.pbtxt)
  set_tests_properties(embedding_serve_cuda PROPERTIES
    PASS_REGULAR_EXPRESSION "^2 0 0 6 \n$" SKIP_REGULAR_EXPRESSION "^no GPU: ")
endif()
