# A host program with Caffe2's names: its package, its messages and the path of its schema.
set(generated ${CMAKE_CURRENT_BINARY_DIR}/caffe2/proto/caffe2.pb)
add_custom_command(
  OUTPUT ${generated}.h ${generated}.cc
  COMMAND protobuf::protoc --proto_path=caffe2/proto=. --cpp_out=${CMAKE_CURRENT_BINARY_DIR}
          caffe2/proto/caffe2.proto
  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
  DEPENDS caffe2.proto
  VERBATIM)
add_library(host_proto STATIC ${generated}.cc ${generated}.h)
target_include_directories(host_proto SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(host_proto PUBLIC doppio_test_settings protobuf::libprotobuf)
doppio_test(host_test SOURCES host_test.cc LIBRARIES host_proto ${DOPPIO_GLOG} gflags)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME guides_test COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/guides_test.py)

# The examples would need the sanitizer's flags too.
if(DOPPIO_INSTALL AND NOT CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  add_test(NAME install_test
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/install_test.py)
  set(environment
    BUILD=${PROJECT_BINARY_DIR}
    CMAKE=${CMAKE_COMMAND}
    CMAKE_GENERATOR=${CMAKE_GENERATOR}
    CXX=${CMAKE_CXX_COMPILER}
    WITH_CUDA=$<TARGET_EXISTS:doppio_cuda>
    DOPPIO_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache)
  set_tests_properties(install_test PROPERTIES ENVIRONMENT "${environment}")
endif()
