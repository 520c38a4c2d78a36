doppio_sources(doppio_objects
  dataflow.cc
  groups.cc
  observer.cc
  quantize.cc
  rewrite.cc
  weights.cc
)
