add_library(benchmark_plugin MODULE plugin.cc)
target_link_libraries(benchmark_plugin PRIVATE doppio_settings doppio)

# All that benchmarks/run needs.
add_custom_target(benchmarks DEPENDS net_runner benchmark_plugin)
