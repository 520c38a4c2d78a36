target_sources(doppio_objects PRIVATE
  dataflow.cc
  groups.cc
  observer.cc
  quantize.cc
  rewrite.cc
  weights.cc
)
