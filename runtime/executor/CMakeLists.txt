doppio_sources(doppio_objects
  blob_store.cc
  blob_table.cc
  carrier.cc
  declared_inputs.cc
  derived_weights.cc
  description.cc
  device_queues.cc
  dot.cc
  dynamic_operator.cc
  executable.cc
  executable_cache.cc
  explain.cc
  foresight.cc
  linked_executable.cc
  predictor.cc
  profiler.cc
  runner.cc
  series.cc
  session.cc
  streams.cc
  structures.cc
  weight_names.cc
  workspace.cc
)

# Alone, since it opens namespaces.
doppio_sources(doppio_objects c_api.cc)
