# find_package(doppio) gives doppio::doppio, doppio::net_runner and doppio_add_plugin().
include(${CMAKE_CURRENT_LIST_DIR}/doppio-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/doppio_add_plugin.cmake)
