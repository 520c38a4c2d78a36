# Each folder holds programs and files of one release, and never changes.
foreach(release 0.1)
  doppio_add_plugin(plugin_of_${release} ${release}/plugin.cc)
  add_executable(program_of_${release} ${release}/program.cc)
  target_link_libraries(program_of_${release} PRIVATE doppio::doppio)
  foreach(target plugin_of_${release} program_of_${release})
    target_link_libraries(${target} PRIVATE doppio_test_settings)
  endforeach()
  add_test(NAME compatibility_with_${release}
    COMMAND program_of_${release} $<TARGET_FILE:plugin_of_${release}> ${CMAKE_CURRENT_SOURCE_DIR}/${release})
endforeach()
