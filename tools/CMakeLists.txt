# The commands link the shared library, and so can use nothing but the public interface.
add_library(doppio_command_line STATIC)
doppio_sources(doppio_command_line common/command_line.cc common/progress_line.cc
  common/ranks.cc common/stopping.cc)
target_link_libraries(doppio_command_line PUBLIC doppio_settings doppio gflags)
target_compile_definitions(doppio_command_line PUBLIC DOPPIO_VERSION="${PROJECT_VERSION}")

foreach(command IN LISTS DOPPIO_COMMANDS)
  add_executable(${command} ${command}/main.cc)
  target_link_libraries(${command} PRIVATE doppio_command_line)
endforeach()

doppio_sources(net_runner
  net_runner/feeds.cc
  net_runner/flags.cc
  net_runner/literals.cc
  net_runner/outputs.cc
  net_runner/plans.cc
  net_runner/reports.cc
  net_runner/timing.cc
)
target_link_libraries(net_runner PRIVATE nlohmann_json::nlohmann_json)
# A module depends on the library, which loads it at run time; so the program asks for it.
foreach(module doppio_cuda doppio_mpi)
  if(TARGET ${module})
    add_dependencies(net_runner ${module})
  endif()
endforeach()
