# An installed prefix that can be moved: every path in it is relative.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
doppio_search_in("$ORIGIN/${bin_to_lib};$ORIGIN/../lib" ${DOPPIO_COMMANDS})
doppio_search_in("" doppio)
install(TARGETS doppio ${DOPPIO_COMMANDS} EXPORT doppio-targets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(TARGET doppio_cuda)
  # The library looks for the module beside itself. The toolkit is seldom on the loader's path.
  doppio_search_in("$ORIGIN;${CUDAToolkit_LIBRARY_DIR}" doppio_cuda)
  install(TARGETS doppio_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

if(TARGET doppio_mpi)
  doppio_search_in($ORIGIN doppio_mpi)
  install(TARGETS doppio_mpi DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

foreach(file IN LISTS DOPPIO_PUBLIC_HEADERS ITEMS proto/doppio.proto)
  cmake_path(GET file PARENT_PATH folder)
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/doppio/${folder})
endforeach()
install(DIRECTORY docs examples DESTINATION ${CMAKE_INSTALL_DOCDIR} PATTERN build* EXCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/doppio)
install(EXPORT doppio-targets NAMESPACE doppio:: DESTINATION ${package_folder})
write_basic_package_version_file(doppio-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/doppio-config.cmake cmake/doppio_add_plugin.cmake
              ${PROJECT_BINARY_DIR}/doppio-config-version.cmake
        DESTINATION ${package_folder})

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT Doppio CACHE STRING "The maintainer that the .deb names")
  set(CPACK_PACKAGE_DESCRIPTION
      "The commands, the C++ library and its headers. Only the GPU needs the CUDA Toolkit.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_VERBATIM_VARIABLES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/debian_dependencies.cmake)
  include(CPack)
endif()
