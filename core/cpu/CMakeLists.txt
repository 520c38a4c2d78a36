doppio_sources(doppio_objects
  accumulator.cc
  arithmetic.cc
  box.cc
  compiler.cc
  compounds.cc
  conversions.cc
  engine.cc
  folds.cc
  instruction_sets.cc
  math.cc
  moves.cc
  selection.cc
  threads.cc
  tiling.cc
  traffic.cc
  worker.cc
)
target_include_directories(doppio_objects SYSTEM PRIVATE ${highway_INCLUDE_DIRS})
target_link_libraries(doppio_objects PRIVATE PkgConfig::sleef)
