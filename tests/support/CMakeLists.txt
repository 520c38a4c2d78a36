add_library(doppio_test_support STATIC devices.cc test_operators.cc values.cc)
target_link_libraries(doppio_test_support PUBLIC doppio_test_settings doppio)
target_precompile_headers(doppio_test_support PRIVATE
  ${DOPPIO_STANDARD_HEADERS} <random> <gmock/gmock.h> <gtest/gtest.h>)
