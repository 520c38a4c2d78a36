# Builds Doppio as a part of another project: cmake -S . -B build -DDOPPIO_URL=<a git URL>
cmake_minimum_required(VERSION 3.25)
project(fetch_content LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(doppio GIT_REPOSITORY ${DOPPIO_URL} GIT_TAG main)
FetchContent_MakeAvailable(doppio)

add_executable(run_net ../embedding/run_net.cc)
target_link_libraries(run_net PRIVATE doppio::doppio)
