#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "doppio/core/backend/backend.h"

namespace doppio::cuda {

// Gpu::Record, as a CUDA Graph on the current GPU.
std::unique_ptr<Recording> RecordGraph(std::span<const std::vector<int>> after,
                                       const std::function<void(size_t, CudaStream)>& queue);

}  // namespace doppio::cuda
