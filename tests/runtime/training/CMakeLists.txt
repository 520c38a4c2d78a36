doppio_test(plan_test SOURCES checkpoint_test.cc plan_test.cc)
target_compile_definitions(plan_test PRIVATE CAFFE2_FILE="${CMAKE_CURRENT_SOURCE_DIR}/caffe2.minidb")
