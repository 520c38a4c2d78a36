#pragma once

// Tensors whose elements lie in a file, and take memory only while they are read.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

#include "doppio/core/tensor.h"

namespace doppio {

// The same elements in a temporary file that has no name. It is the tensor itself if that is small,
// or if there is no room for such a file.
Tensor PagedOut(const Tensor& tensor);

// A whole file, as a vector of uint8 that may only be read.
Tensor MapFile(const std::filesystem::path& file);

// If the tensor lies in such a file, gives back the memory that reading it has taken.
void ReleasePages(const Tensor& tensor);

}  // namespace doppio
