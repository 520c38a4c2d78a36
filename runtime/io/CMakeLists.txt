target_sources(doppio_objects PRIVATE
  blob_db.cc
  input_file.cc
  message.cc
  minidb.cc
  net_file.cc
  net_from_proto.cc
  net_to_proto.cc
  npy.cc
  npz.cc
  onnx_file.cc
  onnx_tensor.cc
  onnx_wire.cc
  output_file.cc
  plan_file.cc
  plan_state.cc
  row_reader.cc
  rows.cc
  syntax_error.cc
  tensor_file.cc
  tensor_proto.cc
  zip.cc
)
target_link_libraries(doppio_objects PRIVATE doppio_proto PkgConfig::libzip PkgConfig::zlib)
