target_sources(doppio_objects PRIVATE
  build.cc
  catalog.cc
  check_operator.cc
  checked_net.cc
  control_flow.cc
  define.cc
  describe.cc
  expand.cc
  expressions.cc
  graph.cc
  prepare.cc
  verify.cc
  versions.cc
)
