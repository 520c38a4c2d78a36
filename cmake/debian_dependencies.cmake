# CPack runs this on the staged files. Its own search would count the CUDA module too, and the
# package must install where there is no CUDA.

if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()

file(GLOB_RECURSE binaries
  ${CPACK_TEMPORARY_DIRECTORY}/net_runner ${CPACK_TEMPORARY_DIRECTORY}/libdoppio.so.*.*.*)
# dpkg-shlibdeps works only in what looks like a source package, and resolves $ORIGIN only
# under a folder that holds DEBIAN.
file(MAKE_DIRECTORY ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
file(WRITE ${CPACK_TOPLEVEL_DIRECTORY}/debian/control "")
execute_process(
  COMMAND dpkg-shlibdeps --ignore-missing-info --warnings=0 -O ${binaries}
  WORKING_DIRECTORY ${CPACK_TOPLEVEL_DIRECTORY}
  OUTPUT_VARIABLE found OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)
file(REMOVE_RECURSE ${CPACK_TEMPORARY_DIRECTORY}/DEBIAN)
string(REPLACE "shlibs:Depends=" "" CPACK_DEBIAN_PACKAGE_DEPENDS "${found}")
