# doppio_add_plugin(NAME source...)
# Builds libNAME.so, for `net_runner --plugins` and doppio::LoadPlugin.
function(doppio_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE doppio::doppio)
  set_target_properties(${name} PROPERTIES
    CXX_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  # CMake before 3.25.2 does not know that nvcc has C++20.
  if(CMAKE_VERSION VERSION_LESS 3.25.2)
    target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
  elseif(CMAKE_CUDA_COMPILER_LOADED)
    set_target_properties(${name} PROPERTIES CUDA_STANDARD 20)
  endif()
  # As in the built-in operators, a product never merges with a sum.
  target_compile_options(${name} PRIVATE
    $<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off> $<$<COMPILE_LANGUAGE:CUDA>:--fmad=false>)
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
endfunction()
