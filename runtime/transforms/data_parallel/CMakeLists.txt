target_sources(doppio_objects PRIVATE
  batch.cc
  data_parallel.cc
  rewrite.cc
  roles.cc
  sharing.cc
  steps.cc
)
