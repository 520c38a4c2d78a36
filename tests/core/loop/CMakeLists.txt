# A plain evaluator and a generator of random loops, to which each device's engine is held.
add_library(doppio_loop_testing STATIC)
doppio_sources(doppio_loop_testing loop_case.cc random_loop.cc reference.cc signatures.cc)
# Optimized, since the evaluator does most of these tests' work.
target_link_libraries(doppio_loop_testing PUBLIC doppio_settings GTest::gmock)
