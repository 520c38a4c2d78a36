add_subdirectory(io)
add_subdirectory(net_runner)
