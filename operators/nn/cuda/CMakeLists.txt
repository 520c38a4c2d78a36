# The part that needs no GPU.
doppio_embed(depthwise.cuh few_rows.cuh layer_prelude.cuh shallow.cuh tensor_cores.cuh)
target_include_directories(doppio_cuda_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
doppio_sources(doppio_cuda_compiler generated.cc programs.cc)

# cuBLASLt and cuDNN are opened at run time, so only their headers are needed here.
target_link_libraries(doppio_cuda PRIVATE ${CMAKE_DL_LIBS})
doppio_sources(doppio_cuda
  attention.cc choose.cc cublas.cc direct.cu filter_gradient.cu passes.cu pool.cu pool_gradient.cu
  recurrence.cu trial.cu tuning.cc unfolded.cc)
doppio_sources(doppio_cuda attention_keys.cu)
doppio_sources(doppio_cuda attention_tiles.cu)

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h PATH_SUFFIXES cudnn_frontend
  HINTS ${PROJECT_SOURCE_DIR}/build/cudnn-frontend/include)
if(CUDNN_INCLUDE_DIR AND CUDNN_FRONTEND_INCLUDE_DIR)
  doppio_sources(doppio_cuda cudnn.cc cudnn_attention.cc cudnn_engines.cc cudnn_layer.cc)
  target_include_directories(doppio_cuda SYSTEM PRIVATE
    ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
else()
  message(STATUS "No cuDNN 9 or no cudnn-frontend: the GPU will use cuBLASLt and Doppio's kernels")
  doppio_sources(doppio_cuda no_cudnn.cc)
endif()
