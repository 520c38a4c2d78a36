target_sources(doppio_objects PRIVATE
  dataflow.cc
  groups.cc
  observer.cc
  quantize.cc
  rewrite.cc
  weights.cc
)

add_executable(quantize main.cc)
target_link_libraries(quantize PRIVATE doppio_command_line)
