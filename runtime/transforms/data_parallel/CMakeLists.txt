doppio_sources(doppio_objects
  batch.cc
  data_parallel.cc
  rewrite.cc
  roles.cc
  sharing.cc
  steps.cc
)
