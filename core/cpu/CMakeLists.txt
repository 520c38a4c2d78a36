target_sources(doppio_objects PRIVATE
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
  tiling.cc
  traffic.cc
  worker.cc
)
target_link_libraries(doppio_objects PRIVATE PkgConfig::highway PkgConfig::sleef)
