target_sources(doppio_objects PRIVATE
  activity.cc
  add_gradients.cc
  add_optimizer.cc
  gradient_operator.cc
  history.cc
  part_backward.cc
  tape.cc
  tape_views.cc
)

add_executable(add_gradients main.cc)
target_link_libraries(add_gradients PRIVATE doppio_command_line)
