cmake_minimum_required(VERSION 3.24...3.25)
project(total LANGUAGES C CXX)
enable_testing()

if(NOT TARGET doppio::doppio)
  find_package(doppio 0.1 REQUIRED)
endif()

add_executable(total total.c)
target_link_libraries(total PRIVATE doppio::doppio)
add_test(NAME c_total COMMAND total ${CMAKE_CURRENT_SOURCE_DIR}/total.pbtxt)
set_tests_properties(c_total PROPERTIES PASS_REGULAR_EXPRESSION "^1 2\n2 4\nrefused: .*int32.*\n6\n2\n$")
