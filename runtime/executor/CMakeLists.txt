target_sources(doppio_objects PRIVATE
  blob_store.cc
  blob_table.cc
  derived_weights.cc
  dot.cc
  dynamic_operator.cc
  executable.cc
  explain.cc
  device_queues.cc
  linked_executable.cc
  predictor.cc
  profiler.cc
  runner.cc
  session.cc
  streams.cc
  weight_names.cc
  workspace.cc
)
