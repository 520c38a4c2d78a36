target_sources(doppio_objects PRIVATE
)

add_subdirectory(io)
add_subdirectory(net_runner)
