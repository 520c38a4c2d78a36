# doppio_embed(file...)
# Makes a string literal, NAME.inc in the build folder, of each file that NVRTC compiles.
function(doppio_embed)
  foreach(file IN LISTS ARGN)
    cmake_path(GET file STEM name)
    file(READ ${file} text)
    string(REPLACE "#pragma once\n" "" text "${text}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(CONFIGURE OUTPUT ${name}.inc CONTENT "R\"cuda(@text@)cuda\"" @ONLY)
  endforeach()
endfunction()

# The part that needs no GPU: from a loop nest to a cubin.
doppio_embed(codegen/prelude.cuh codegen/folds.cuh)

add_library(doppio_cuda_compiler STATIC)
doppio_sources(doppio_cuda_compiler
  codegen/chunks.cc
  codegen/flat_kernel.cc
  codegen/generate.cc codegen/kernel_writer.cc
  codegen/loop_writer.cc
  codegen/needs.cc
  codegen/primitives.cc
  codegen/row_kernel.cc
  codegen/row_layout.cc
  codegen/tile_kernel.cc
  compiler.cc
  disk_cache.cc)
target_include_directories(doppio_cuda_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(doppio_cuda_compiler PUBLIC doppio doppio_settings CUDA::nvrtc)
# Some versions of CMake list the driver among NVRTC's needs, and it may be absent.
target_link_options(doppio_cuda_compiler INTERFACE LINKER:--as-needed)

add_library(doppio_cuda MODULE)
doppio_sources(doppio_cuda block_cache.cc gpu.cc
  loop_engine.cc
  recording.cc
  runtime.cc
  staging.cc)
target_link_libraries(doppio_cuda PRIVATE doppio_cuda_compiler CUDA::cudart_static)
target_link_options(doppio_cuda PRIVATE LINKER:--no-undefined)
