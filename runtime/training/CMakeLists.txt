target_sources(doppio_objects PRIVATE
  checkpoint_pattern.cc
  checkpoints.cc
  lender.cc
  execution.cc
  export.cc
  file_operators.cc
  plan_net.cc
  plan_runner.cc
  progress.cc
  reader_operators.cc
  rehearsal.cc
  resume.cc
  runtime_operators.cc
  step_tree.cc
  votes.cc
)
