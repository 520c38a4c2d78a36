# The commands link the shared library, and so can use nothing but the public interface.
add_library(doppio_command_line STATIC command_line.cc)
target_link_libraries(doppio_command_line PUBLIC doppio_settings doppio gflags)
target_compile_definitions(doppio_command_line PUBLIC DOPPIO_VERSION="${PROJECT_VERSION}")

add_executable(net_runner
  feeds.cc
  flags.cc
  main.cc
  outputs.cc
  plans.cc
  progress_line.cc
  ranks.cc
  reports.cc
  timing.cc
)
target_link_libraries(net_runner PRIVATE doppio_command_line nlohmann_json::nlohmann_json)
# A module depends on the library, which loads it at run time; so the program asks for it.
foreach(module doppio_cuda doppio_mpi)
  if(TARGET ${module})
    add_dependencies(net_runner ${module})
  endif()
endforeach()
