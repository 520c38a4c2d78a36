# Runs at install time, and makes the staged package need no more of the system than glibc,
# libstdc++ and zlib. What only the modules for CUDA and MPI need stays the system's.

cmake_minimum_required(VERSION 3.25)
find_program(patchelf patchelf)
if(NOT patchelf)
  message(FATAL_ERROR "Building the wheel needs patchelf: pip install patchelf")
endif()
function(patch)
  execute_process(COMMAND ${patchelf} ${ARGN} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# Copies the notice of the Debian package that owns a file, and the licences to which it refers.
set(notices "${CMAKE_INSTALL_PREFIX}/notices")
file(MAKE_DIRECTORY "${notices}")
function(add_notice_of path)
  string(REGEX REPLACE "^/usr/lib" "*/lib" pattern "${path}")
  execute_process(COMMAND dpkg-query --search "${pattern}" OUTPUT_VARIABLE owner ERROR_QUIET)
  string(REGEX MATCH "^[^:]+" package "${owner}")
  if(NOT EXISTS /usr/share/doc/${package}/copyright)
    message(WARNING "Found no notice for ${path}. Add it before the wheel is handed on.")
    return()
  endif()
  file(READ /usr/share/doc/${package}/copyright text)
  execute_process(COMMAND dpkg-query --show "--showformat=\${source:Package} \${source:Version}" ${package}
    OUTPUT_VARIABLE source)
  file(WRITE "${notices}/${package}.txt" "Built from the distribution's source package ${source}.\n\n${text}")
  string(REGEX MATCHALL "/usr/share/common-licenses/[A-Za-z0-9.-]*[A-Za-z0-9]" licences "${text}")
  foreach(licence IN LISTS licences)
    cmake_path(GET licence FILENAME name)
    file(COPY_FILE ${licence} "${notices}/${name}.txt" RESULT ignored)
  endforeach()
endfunction()
add_notice_of(/usr/include/hwy/highway.h)
add_notice_of(/usr/include/nlohmann/json.hpp)

set(lib "${CMAKE_INSTALL_PREFIX}/lib")

# A wheel holds no links, so the library keeps only the name that programs ask for.
file(REAL_PATH "${lib}/libdoppio.so" versioned)
cmake_path(GET versioned FILENAME versioned_name)
string(REGEX MATCH "^libdoppio.so.[0-9]+" soname ${versioned_name})
file(REMOVE "${lib}/libdoppio.so")
file(RENAME "${versioned}" "${lib}/${soname}")
file(GLOB target_files "${lib}/cmake/doppio/doppio-targets-*.cmake")
foreach(target_file IN LISTS target_files)
  file(READ "${target_file}" text)
  string(REPLACE ${versioned_name} ${soname} text "${text}")
  file(WRITE "${target_file}" "${text}")
endforeach()

file(GLOB commands "${CMAKE_INSTALL_PREFIX}/bin/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${commands} LIBRARIES "${lib}/${soname}"
  RESOLVED_DEPENDENCIES_VAR needed
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|stdc[+][+]|gcc_s|z|doppio)[.]so")

# A process holds one library of a name, so each gets a name of its own: ours must not stand in for
# the newer one that another package needs. The OpenMP runtime is the exception. Sharing PyTorch's
# gives one pool of threads, where two would spin against each other.
set(renames)
foreach(library IN LISTS needed)
  cmake_path(GET library FILENAME name)
  string(REGEX REPLACE "[.]so" "-doppio.so" own_name ${name})
  if(name MATCHES "^libgomp")
    set(own_name ${name})
  endif()
  file(REAL_PATH "${library}" library)
  file(COPY_FILE "${library}" "${lib}/${own_name}")
  add_notice_of("${library}")
  patch(--set-soname ${own_name} "${lib}/${own_name}")
  patch(--set-rpath $ORIGIN "${lib}/${own_name}")
  list(APPEND renames --replace-needed ${name} ${own_name})
endforeach()

patch(--set-rpath $ORIGIN "${lib}/${soname}")
file(GLOB libraries "${lib}/*.so*")
foreach(binary IN LISTS libraries commands)
  patch(${renames} "${binary}")
endforeach()

# NVIDIA's own wheels, if they are installed, come before the toolkit.
if(EXISTS "${lib}/libdoppio_cuda.so")
  execute_process(COMMAND ${patchelf} --print-rpath "${lib}/libdoppio_cuda.so"
    OUTPUT_VARIABLE rpath OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(nvidia $ORIGIN/../../nvidia)
  patch(--set-rpath "${nvidia}/cu13/lib:${nvidia}/cudnn/lib:${nvidia}/nccl/lib:${rpath}" "${lib}/libdoppio_cuda.so")
endif()
