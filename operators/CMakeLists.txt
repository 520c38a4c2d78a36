# Each of these files has one DOPPIO_OPERATORS function, named after the file.
set(operator_files
  classical/forest.cc
  control/atomic_iter.cc
  control/control_flow.cc
  control/tensor_lists.cc
  detection/bbox_transform.cc
  detection/box_with_nms_limit.cc
  detection/generate_proposals.cc
  detection/non_max_suppression.cc
  detection/roi_align.cc
  distributed/collectives.cc
  distributed/exchange.cc
  distributed/ranks.cc
  fill/constant_fills.cc
  fill/constants.cc
  fill/random_fills.cc
  index/elements.cc
  index/gather.cc
  index/ragged.cc
  index/ranges.cc
  index/ranking.cc
  index/row_updates.cc
  index/search.cc
  index/segments.cc
  io/assertions.cc
  io/print.cc
  nn/einsum.cc
  nn/elementwise_layers.cc
  nn/normalization.cc
  nn/rows.cc
  nn/attention.cc
  nn/batch_norm.cc
  nn/conv.cc
  nn/cpu/layer_kernels.cc
  nn/cpu/pack_filter.cc
  nn/layers.cc
  nn/matmul.cc
  nn/narrow.cc
  nn/pool.cc
  nn/recurrent.cc
  nn/transformer.cc
  nn/window_places.cc
  pointwise/activations.cc
  pointwise/arithmetic.cc
  pointwise/convert.cc
  pointwise/logic.cc
  pointwise/math.cc
  pointwise/remainder.cc
  pointwise/special.cc
  quantized/integer_layers.cc
  quantized/cpu/int8_kernels.cc
  quantized/int8_layers.cc
  quantized/linear.cc
  quantized/quantized.cc
  quantized/rowwise.cc
  reduce/reduce.cc
  reduce/scans.cc
  shape/arrange.cc
  shape/axes.cc
  shape/images.cc
  shape/interleave.cc
  shape/reshape.cc
  shape/views.cc
  signal/fourier.cc
  train/learning_rate.cc
  train/losses.cc
  train/optimizers.cc
  train/sparse_updates.cc
  triangular/triangular.cc
  vision/grid_sample.cc
  vision/patches.cc
  vision/resize.cc
  vision/stylizer.cc
  # These copy from the schemas of the files above.
  gradients/index_gradients.cc
  gradients/layer_gradients.cc
  gradients/pointwise_gradients.cc
  gradients/shape_gradients.cc
  quantized/int8_forms.cc
)

# The same for the CUDA module: these register kernels for the schemas above.
set(cuda_kernel_files
  nn/cuda/layer_kernels.cc
  detection/roi_align.cu
  index/elements.cu
  index/ranking.cu
  index/row_updates.cu
  index/segments.cu
  quantized/integer_layers.cu
  pointwise/remainder.cu
)

# Writes `output`, which defines `SIGNATURE` as a call of each file's function.
function(doppio_list_operators output SIGNATURE)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file STEM name)
    string(APPEND DECLARATIONS "DOPPIO_OPERATORS(${name}, registry);\n")
    string(APPEND CALLS "  RegisterOperatorsOf_${name}(registry);\n")
  endforeach()
  configure_file(builtin.cc.in ${output} @ONLY)
endfunction()

doppio_list_operators(builtin.cc "void RegisterBuiltinOperators" ${operator_files})
target_sources(doppio_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin.cc)
set(sources
  ${operator_files}
  common/channels.cc
  common/constant_parts.cc
  common/dimensions.cc
  common/dtypes.cc
  common/elementwise.cc
  common/inputs.cc
  common/original.cc
  common/random_bits.cc
  detection/boxes.cc
  fill/filler.cc
  gradients/gradient_schema.cc
  nn/conv_parts.cc
  nn/cpu/attention_kernel.cc
  nn/cpu/direct.cc
  nn/cpu/direct_filter_sum.cc
  nn/cpu/filter_gradient.cc
  nn/cpu/finisher.cc
  nn/cpu/narrow_kernel.cc
  nn/cpu/product.cc
  nn/cpu/recurrence.cc
  nn/cpu/softmax.cc
  nn/cpu/scatter.cc
  nn/cpu/strips.cc
  nn/cpu/window_gradients.cc
  nn/cpu/windows.cc
  nn/cpu/winograd.cc
  nn/cpu/winograd_filter_sum.cc
  nn/cpu/winograd_transforms.cc
  nn/cpu/work.cc
  nn/epilogue.cc
  nn/window.cc
  quantized/cpu/filter.cc
  quantized/cpu/tiles.cc
  quantized/cpu/windows.cc
  quantized/parameters.cc
)
# A small folder shares a unit with others.
foreach(folders "^nn/[^/]*$" "^[a-z]+/cpu/" "^(detection|distributed|index|quantized|vision)/"
                "^(gradients|train)/" ".")
  set(unit ${sources})
  list(FILTER unit INCLUDE REGEX "${folders}")
  list(FILTER sources EXCLUDE REGEX "${folders}")
  doppio_sources(doppio_objects ${unit})
endforeach()

if(TARGET doppio_cuda)
  doppio_list_operators(builtin_cuda.cc
    "extern \"C\" DOPPIO_API void doppio_register_cuda_kernels" ${cuda_kernel_files})
  target_sources(doppio_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/builtin_cuda.cc)
  doppio_sources(doppio_cuda ${cuda_kernel_files})
  add_subdirectory(distributed/cuda)
  add_subdirectory(nn/cuda)
endif()
