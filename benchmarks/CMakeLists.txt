doppio_add_plugin(benchmark_plugin plugin.cc)
target_link_libraries(benchmark_plugin PRIVATE doppio_settings)

add_executable(predictor_callers predictor_callers.cc)
target_link_libraries(predictor_callers PRIVATE doppio_settings doppio Threads::Threads)

# All that benchmarks/run needs.
add_custom_target(benchmarks DEPENDS net_runner quantize benchmark_plugin predictor_callers)
if(DOPPIO_PYTHON)
  add_dependencies(benchmarks python_package)
endif()
