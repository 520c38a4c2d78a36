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

foreach(command export_model make_db)
  add_executable(${command} ${command}.cc)
  target_link_libraries(${command} PRIVATE doppio_command_line)
endforeach()
