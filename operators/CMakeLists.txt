# Each of these files has one DOPPIO_OPERATORS function, named after the file.
set(operator_files
  fill/constant_fills.cc
  fill/random_fills.cc
  io/print.cc
  pointwise/activations.cc
  pointwise/arithmetic.cc
  pointwise/convert.cc
  pointwise/logic.cc
  pointwise/math.cc
  quantized/quantized.cc
  reduce/reduce.cc
  shape/views.cc
  triangular/triangular.cc
)

set(DECLARATIONS "")
set(CALLS "")
foreach(file IN LISTS operator_files)
  cmake_path(GET file STEM name)
  string(APPEND DECLARATIONS "DOPPIO_OPERATORS(${name}, registry);\n")
  string(APPEND CALLS "  RegisterOperatorsOf_${name}(registry);\n")
endforeach()
configure_file(builtin.cc.in builtin.cc @ONLY)

target_sources(doppio_objects PRIVATE
  ${operator_files}
  ${CMAKE_CURRENT_BINARY_DIR}/builtin.cc
  common.cc
  fill/filler.cc
  fill/random_bits.cc
  quantized/parameters.cc
)
