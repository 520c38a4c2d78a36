# cuBLASLt and cuDNN are opened at run time, so only their headers are needed here.
set(sources
  choose.cc
  cublas.cc
  depthwise.cu
  direct.cu
  filter_gradient.cu
  passes.cu
  pool.cu
  pool_gradient.cu
  recurrence.cu
  trial.cu
  tuning.cc
  unfolded.cc)
target_link_libraries(doppio_cuda PRIVATE ${CMAKE_DL_LIBS})

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(CUDNN_INCLUDE_DIR)
  list(APPEND sources cudnn.cc cudnn_backend.cc cudnn_layer.cc)
  target_include_directories(doppio_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
else()
  message(STATUS "No cuDNN 9 or later: convolutions on the GPU will use cuBLASLt alone")
  list(APPEND sources no_cudnn.cc)
endif()
doppio_sources(doppio_cuda ${sources})
