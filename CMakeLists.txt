cmake_minimum_required(VERSION 3.25)
project(doppio VERSION 0.1.0 LANGUAGES CXX
        DESCRIPTION "Runs nets of operators on CPUs and NVIDIA GPUs")

option(DOPPIO_CUDA "Build the CUDA module if the CUDA Toolkit is found" ON)
option(DOPPIO_EVERY_GPU "Compile for every current GPU, and not just for this machine's" OFF)
option(DOPPIO_MPI "Build the MPI module if MPI is found" ON)
option(DOPPIO_NCCL "Use NCCL between GPUs if its header is found" ON)
option(DOPPIO_TESTS "Build the tests, examples and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(DOPPIO_INSTALL "Add the rules that install Doppio" ${PROJECT_IS_TOP_LEVEL})
option(DOPPIO_PYTHON "Build the Python package, which needs nanobind and NumPy" OFF)
option(DOPPIO_UNITS "Compile each folder's files together, which is three times as fast" ON)
option(DOPPIO_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/units.cmake)

# The library's code. Each folder adds its sources; tests of internals link it directly.
add_library(doppio_objects OBJECT)
target_link_libraries(doppio_objects
  PUBLIC doppio_settings
  PRIVATE ${DOPPIO_GLOG} OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

add_library(doppio SHARED)
add_library(doppio::doppio ALIAS doppio)
target_link_libraries(doppio PRIVATE doppio_objects)
target_compile_features(doppio PUBLIC cxx_std_20)
target_include_directories(doppio PUBLIC $<BUILD_INTERFACE:${DOPPIO_INCLUDE_DIR}>)
set_target_properties(doppio PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

add_subdirectory(proto)
add_subdirectory(core)
add_subdirectory(operators)
add_subdirectory(runtime)

set(DOPPIO_COMMANDS add_gradients data_parallel export_model import_onnx make_db net_runner quantize
  train_net)
add_subdirectory(tools)

include(cmake/interface.cmake)
if(DOPPIO_INSTALL)
  include(cmake/install.cmake)
endif()

if(DOPPIO_PYTHON)
  add_subdirectory(python)
endif()

if(DOPPIO_TESTS)
  enable_testing()
  add_subdirectory(benchmarks)
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
