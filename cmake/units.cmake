# Two thirds of the time that a file takes go on headers and templates that its neighbours use too.
# So neighbours are compiled together, and their private names must differ.

# doppio_sources(TARGET file...)
# Adds the C++ files to the target as one translation unit, and the CUDA files as another.
function(doppio_sources target)
  foreach(file IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH file)
    # Highway compiles a file for each instruction set by having it include itself.
    file(STRINGS ${file} includes_itself REGEX "foreach_target.h" LIMIT_COUNT 1)
    if(includes_itself OR NOT DOPPIO_UNITS)
      target_sources(${target} PRIVATE ${file})
      continue()
    endif()
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    cmake_path(GET file EXTENSION LAST_ONLY language)
    if(NOT DEFINED unit${language})
      string(REPLACE "/" "-" unit${language} ${file})
    endif()
    string(APPEND text${language} "#include \"doppio/${file}\"  // NOLINT\n")
  endforeach()
  foreach(language .cc .cu)
    if(DEFINED unit${language})
      set(unit ${PROJECT_BINARY_DIR}/units/${target}/${unit${language}})
      file(CONFIGURE OUTPUT ${unit} CONTENT "${text${language}}")
      target_sources(${target} PRIVATE ${unit})
    endif()
  endforeach()
endfunction()
