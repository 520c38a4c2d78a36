#pragma once

#include <filesystem>

#include "doppio/core/tensor.h"
#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio::io {

NamedTensors ReadNpz(const std::filesystem::path& path, const IsNeeded& is_needed);
void WriteNpz(const NamedTensors& arrays, OutputFile& out);

}  // namespace doppio::io
