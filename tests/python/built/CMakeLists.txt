# Stands in for the top of the tree when the tests make a wheel: it compiles nothing, and installs
# from the build folder BUILT.
cmake_minimum_required(VERSION 3.25)
project(built LANGUAGES NONE)
install(SCRIPT ${BUILT}/cmake_install.cmake ALL_COMPONENTS)
