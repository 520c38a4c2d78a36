#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "doppio/core/tensor.h"
#include "doppio/runtime/io/input_file.h"

namespace doppio::io {

// By its first bytes, or by a name that promises one.
bool IsPicture(const std::filesystem::path& path, std::string_view head);

// A JPEG or a PNG, as uint8 [height, width, 3], turned as its EXIF says. Alpha is dropped.
Tensor ReadPicture(InputFile& file);

std::string EncodePng(const Tensor& pixels);

}  // namespace doppio::io
