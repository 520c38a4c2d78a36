target_sources(doppio_objects PRIVATE
  input_file.cc
  message.cc
  net_file.cc
  net_from_proto.cc
  net_to_proto.cc
  npy.cc
  npz.cc
  onnx_file.cc
  onnx_tensor.cc
  onnx_wire.cc
  output_file.cc
  syntax_error.cc
  tensor_file.cc
  tensor_proto.cc
  zip.cc
)
target_link_libraries(doppio_objects PRIVATE doppio_proto PkgConfig::libzip)
