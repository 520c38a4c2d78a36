#pragma once

#include <filesystem>
#include <string>

#include "doppio/runtime/io/source.h"

namespace doppio::io {

// A file that another names, relative to that one's folder. It must be there.
std::filesystem::path FileBeside(const Source& source, const std::string& name);

}  // namespace doppio::io
