add_library(doppio_proto STATIC)
target_link_libraries(doppio_proto PUBLIC doppio_settings protobuf::libprotobuf)

# Compiled as "doppio/proto/doppio.proto": protobuf registers a file under that name, and the name
# must differ from that of Caffe2's schema for both to live in one process.
foreach(schema checkpoint doppio onnx_file)
  set(generated ${DOPPIO_INCLUDE_DIR}/doppio/proto/${schema}.pb)
  add_custom_command(
    OUTPUT ${generated}.h ${generated}.cc
    COMMAND protobuf::protoc --proto_path=doppio/proto=. --cpp_out=${DOPPIO_INCLUDE_DIR}
            doppio/proto/${schema}.proto
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    DEPENDS ${schema}.proto
    VERBATIM)
  target_sources(doppio_proto PRIVATE ${generated}.cc ${generated}.h)
endforeach()
