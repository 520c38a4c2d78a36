target_sources(doppio_objects PRIVATE
  arguments.cc
  backend.cc
  broadcast.cc
  device.cc
  dtype.cc
  error.cc
  format.cc
  schema.cc
  shape.cc
  tensor.cc
  text.cc
  expr/arithmetic.cc
  expr/lower.cc
  expr/node.cc
  expr/quantized.cc
  expr/shapes.cc
  expr/types.cc
  loop/evaluate.cc
  loop/loop.cc
  loop/loop_nest.cc
  loop/program.cc
)

add_subdirectory(cpu)
if(CUDAToolkit_FOUND)
  add_subdirectory(cuda)
endif()
