# Parsing the standard library is a third of the time that most files take, so it is done once.

set(DOPPIO_STANDARD_HEADERS
  <algorithm> <array> <atomic> <bit> <chrono> <cmath> <cstring> <filesystem> <functional> <map>
  <memory> <mutex> <numeric> <optional> <ranges> <set> <span> <sstream> <string> <thread>
  <unordered_map> <unordered_set> <variant> <vector>)

# A precompiled header serves only files with its own flags, so the targets that share one all
# compile as parts of a shared library do.
function(doppio_reuse_headers target owner)
  set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF DEFINE_SYMBOL "")
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-fPIC>)
  target_precompile_headers(${target} REUSE_FROM ${owner})
endfunction()

file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(doppio_standard_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cc)
target_link_libraries(doppio_standard_headers PRIVATE doppio_settings)
target_precompile_headers(doppio_standard_headers PRIVATE ${DOPPIO_STANDARD_HEADERS})

function(doppio_precompile target)
  doppio_reuse_headers(${target} doppio_standard_headers)
endfunction()
