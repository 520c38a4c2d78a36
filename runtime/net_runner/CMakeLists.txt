# It links the shared library, and so can use nothing but the public interface.
add_executable(net_runner
  command_line.cc
  feeds.cc
  flags.cc
  main.cc
  outputs.cc
  reports.cc
  timing.cc
)
target_link_libraries(net_runner PRIVATE doppio_settings doppio gflags nlohmann_json::nlohmann_json)
target_compile_definitions(net_runner PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
if(TARGET doppio_cuda)
  # The module depends on the library, which loads it at run time; so the program asks for it.
  add_dependencies(net_runner doppio_cuda)
endif()
