target_sources(doppio_objects PRIVATE
  blob_store.cc
  catalog.cc
  describe.cc
  predictor.cc
  runner.cc
  workspace.cc
  graph/build.cc
  graph/check_operator.cc
  graph/checked_net.cc
  graph/define.cc
  graph/graph.cc
  graph/prepare.cc
  passes/absorb_views.cc
  passes/common_subexpressions.cc
  passes/dead_nodes.cc
  passes/dependencies.cc
  passes/fold_constants.cc
  passes/forward_copies.cc
  passes/fuse.cc
  passes/fuse_groups.cc
  passes/materialize.cc
  passes/pack_intervals.cc
  passes/plan_memory.cc
  executor/blob_table.cc
  executor/dot.cc
  executor/dynamic_operator.cc
  executor/explain.cc
  executor/lanes.cc
  executor/linked_plan.cc
  executor/plan.cc
  executor/profiler.cc
  executor/session.cc
)
target_link_libraries(doppio_objects PRIVATE nlohmann_json::nlohmann_json)

add_subdirectory(io)
add_subdirectory(net_runner)
