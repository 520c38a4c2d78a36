target_sources(doppio_objects PRIVATE
  batch.cc
  data_parallel.cc
  rewrite.cc
  roles.cc
  sharing.cc
  steps.cc
  votes.cc
)

add_executable(data_parallel main.cc)
target_link_libraries(data_parallel PRIVATE doppio_command_line)
