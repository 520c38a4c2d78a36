find_package(GTest QUIET)
doppio_require_packages(GTest_FOUND "libgtest-dev libgmock-dev")

set(DOPPIO_TEST_LAUNCHER "" CACHE STRING "A command that starts each GoogleTest program")

# Tests compile faster without optimization, and spend their time in the library.
add_library(doppio_test_settings INTERFACE)
target_link_libraries(doppio_test_settings INTERFACE doppio_settings GTest::gmock)
target_compile_options(doppio_test_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-O0>)

# doppio_test(NAME SOURCES file... [LIBRARIES target...] [LABELS label...])
# A GoogleTest program on the public interface.
function(doppio_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "SOURCES;LIBRARIES;LABELS")
  add_executable(${name})
  doppio_sources(${name} ${test_SOURCES})
  target_link_libraries(${name} PRIVATE
    doppio_test_settings doppio_test_support doppio GTest::gtest_main ${test_LIBRARIES})
  add_test(NAME ${name} COMMAND ${DOPPIO_TEST_LAUNCHER} $<TARGET_FILE:${name}>)
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}"
    ENVIRONMENT "DOPPIO_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache;DOPPIO_VERIFY=1")
endfunction()

add_subdirectory(support)
add_subdirectory(core)
# What the library does not export.
add_executable(internals_test)
doppio_sources(internals_test
  core/base/quota_test.cc core/cpu/engine_test.cc runtime/executor/foresight_test.cc
  runtime/graph/verify_test.cc)
target_link_libraries(internals_test PRIVATE
  doppio_test_settings doppio_loop_testing doppio_objects GTest::gtest_main)
add_test(NAME internals_test COMMAND internals_test)

add_subdirectory(operators)
add_subdirectory(tools)
add_subdirectory(runtime)
add_subdirectory(install)
add_subdirectory(fuzz)
if(DOPPIO_PYTHON)
  add_subdirectory(python)
endif()
add_subdirectory(compatibility)
