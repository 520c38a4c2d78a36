doppio_sources(doppio_objects
  accumulator.cc
  arithmetic.cc
  box.cc
  box_runner.cc
  compiler.cc
  compounds.cc
  conversions.cc
  engine.cc
  folds.cc
  indexed_copy.cc
  instruction_sets.cc
  math.cc
  moves.cc
  plain_kernel.cc
  selection.cc
  staged_kernel.cc
  threads.cc
  tiling.cc
  traffic.cc
  worker.cc
)
target_include_directories(doppio_objects SYSTEM PRIVATE ${highway_INCLUDE_DIRS})
target_link_libraries(doppio_objects PRIVATE PkgConfig::sleef)
