target_sources(doppio_objects PRIVATE
  control_flow.cc
  importer.cc
  indexing.cc
  layers.cc
  load.cc
  node.cc
  order.cc
  pointwise.cc
  quantized.cc
  reductions.cc
  shapes.cc
  windows.cc
)
