# The package is put together in the build folder, so that PYTHONPATH=build/python imports it.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module
  OPTIONAL_COMPONENTS ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python package needs Python 3.11 or later, with its headers. "
                      "On Debian and Ubuntu: apt-get install python3-dev")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT nanobind_folder)
  message(FATAL_ERROR "The Python package needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()
set(nanobind_DIR ${nanobind_folder})
find_package(nanobind 3 CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/doppio)
file(MAKE_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS doppio/*.py doppio/py.typed)
foreach(source IN LISTS sources)
  cmake_path(GET source FILENAME name)
  file(CREATE_LINK ${source} ${package}/${name} SYMBOLIC)
endforeach()

# It links the shared library, and so can use nothing but the public interface.
# From Python 3.12 on, a wheel's module keeps to the stable ABI, and serves every later Python.
nanobind_add_module(_core STABLE_ABI NB_DOMAIN doppio NB_SUPPRESS_WARNINGS module/module.cc)
doppio_sources(_core
  module/distributed.cc
  module/dlpack.cc
  module/gil.cc
  module/net.cc
  module/plans.cc
  module/running.cc
  module/tensor.cc
  module/training.cc)
target_link_libraries(_core PRIVATE doppio doppio_settings ${CMAKE_DL_LIBS})
target_compile_definitions(_core PRIVATE DOPPIO_VERSION="${PROJECT_VERSION}")
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
doppio_search_in($ORIGIN/lib _core)
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)
foreach(loaded_later doppio_cuda doppio_mpi)
  if(TARGET ${loaded_later})
    add_dependencies(_core ${loaded_later})
  endif()
endforeach()

set(stubs ${package}/_core.pyi ${package}/_schemas.pyi)
add_custom_command(OUTPUT ${stubs}
  COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}
          ${Python_EXECUTABLE} -B -P ${CMAKE_CURRENT_SOURCE_DIR}/write_stubs.py ${package}
  DEPENDS _core doppio write_stubs.py doppio/_operators.py
  COMMENT "Writing the Python package's type stubs"
  VERBATIM)
add_custom_target(python_package ALL DEPENDS ${stubs})

# A wheel holds an installed Doppio, inside the package's folder, and then this component.
if(DOPPIO_INSTALL)
  set(wheel COMPONENT wheel EXCLUDE_FROM_ALL)
  install(TARGETS _core DESTINATION . ${wheel})
  install(FILES ${sources} ${stubs} DESTINATION . ${wheel})
  install(FILES _doppio_commands.py DESTINATION .. ${wheel})
  # These two come as wheels, and are compiled in.
  file(GLOB licences ${nanobind_folder}/../../nanobind-*.dist-info/licenses/LICENSE
    ${CUDNN_FRONTEND_INCLUDE_DIR}/../nvidia_cudnn_frontend-*.dist-info/licenses/LICENSE.txt)
  foreach(licence IN LISTS licences)
    string(REGEX MATCH "([a-z_]+)-[0-9.]+dist-info" _ ${licence})
    install(FILES ${licence} DESTINATION notices RENAME ${CMAKE_MATCH_1}.txt ${wheel})
  endforeach()
  install(SCRIPT bundle_libraries.cmake ${wheel})
endif()
