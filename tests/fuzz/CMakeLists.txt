find_package(ONNX CONFIG QUIET)
if(NOT ONNX_FOUND)
  return()
endif()

add_library(fuzz_targets STATIC)
doppio_sources(fuzz_targets nets.cc onnx_models.cc targets.cc)
target_link_libraries(fuzz_targets PRIVATE doppio_test_settings doppio onnx onnx_proto)
doppio_test(fuzz_replay_test SOURCES replay_test.cc LIBRARIES fuzz_targets)

# Only the preset `fuzz` can link it.
add_executable(fuzzer EXCLUDE_FROM_ALL fuzzer.cc)
target_link_libraries(fuzzer PRIVATE doppio_settings doppio fuzz_targets)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
