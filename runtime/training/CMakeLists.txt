target_sources(doppio_objects PRIVATE
  checkpoint_pattern.cc
  checkpoints.cc
  exchange.cc
  execution.cc
  export.cc
  file_operators.cc
  plan_net.cc
  plan_runner.cc
  progress.cc
  reader_operators.cc
  rehearsal.cc
  step_tree.cc
)
