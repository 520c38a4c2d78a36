# How all of Doppio's own code is compiled.

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # The build type is the parent project's to choose, but none must not mean slow kernels.
  string(APPEND CMAKE_CXX_FLAGS " -O2 -DNDEBUG")
endif()

set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# doppio_search_in(FOLDERS target...)
# Gives targets one search path for the build and the installation. With two, CMake pads the first
# with an empty entry, which stands for the current folder.
function(doppio_search_in folders)
  list(REMOVE_DUPLICATES folders)
  set_target_properties(${ARGN} PROPERTIES
    INSTALL_RPATH "${folders}" INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
endfunction()

# Links make "doppio/core/tensor.h" mean the same in the tree as once installed.
set(DOPPIO_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${DOPPIO_INCLUDE_DIR}/doppio)
foreach(folder core operators python runtime tests tools)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${DOPPIO_INCLUDE_DIR}/doppio/${folder} SYMBOLIC)
endforeach()

add_library(doppio_settings INTERFACE)
target_compile_features(doppio_settings INTERFACE cxx_std_20)
target_include_directories(doppio_settings INTERFACE ${DOPPIO_INCLUDE_DIR})
# A contracted multiply and add would make results depend on the target and on fusion.
target_compile_options(doppio_settings INTERFACE
  $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra -ffp-contract=off $<$<BOOL:${DOPPIO_WERROR}>:-Werror>>
  $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20 --expt-relaxed-constexpr -Xcompiler=-fvisibility-inlines-hidden>)
# Highway's NEON code asks for AES, which Doppio never calls. Code that lacks the flag could not
# inline it.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64" AND NOT CMAKE_CXX_FLAGS MATCHES "-m(arch|cpu)=")
  target_compile_options(doppio_settings INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-march=armv8-a+crypto>)
endif()
# GCC takes the files of a unit for headers, and spends a fifth of its time collecting garbage.
target_compile_options(doppio_settings INTERFACE
  $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage --param=ggc-min-heapsize=600000>)
