target_sources(doppio_objects PRIVATE
  activity.cc
  add_gradients.cc
  add_optimizer.cc
  gradient_operator.cc
  part_backward.cc
  tape.cc
  tape_views.cc
)
