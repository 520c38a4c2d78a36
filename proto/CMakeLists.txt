# Compiled as "doppio/proto/doppio.proto": protobuf registers a file under that name, and the name
# must differ from that of Caffe2's schema for both to live in one process.
set(generated ${DOPPIO_INCLUDE_DIR}/doppio/proto/doppio.pb)
add_custom_command(
  OUTPUT ${generated}.h ${generated}.cc
  COMMAND protobuf::protoc --proto_path=doppio/proto=. --cpp_out=${DOPPIO_INCLUDE_DIR}
          doppio/proto/doppio.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS doppio.proto
  VERBATIM)

add_library(doppio_proto STATIC ${generated}.cc ${generated}.h)
target_link_libraries(doppio_proto PUBLIC doppio_settings protobuf::libprotobuf)
