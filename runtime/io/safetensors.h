#pragma once

#include <filesystem>

#include "doppio/core/tensor.h"
#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio::io {

// A file of that format, an index of such files, or a folder that holds either.
DOPPIO_API bool IsSafetensors(const std::filesystem::path& path);

NamedTensors ReadSafetensors(const std::filesystem::path& path, const IsNeeded& is_needed);
void WriteSafetensors(const NamedTensors& arrays, OutputFile& out);

}  // namespace doppio::io
