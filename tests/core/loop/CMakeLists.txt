# A plain evaluator and a generator of random loops, to which each device's engine is held.
add_library(doppio_loop_testing STATIC loop_case.cc random_loop.cc reference.cc signatures.cc)
target_link_libraries(doppio_loop_testing PUBLIC doppio_test_settings)
# The evaluator does most of these tests' work.
set_source_files_properties(loop_case.cc random_loop.cc reference.cc PROPERTIES COMPILE_OPTIONS -O2)
