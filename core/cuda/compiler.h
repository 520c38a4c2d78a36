#pragma once

#include <string>

#include "doppio/core/cuda/disk_cache.h"

namespace doppio::cuda {

// Returns the cubin of CUDA C++ source for an architecture (90 for sm_90), with IEEE arithmetic
// and no contraction. If asked, or for one that is newer than NVRTC, it returns PTX, which the
// driver compiles. It needs no GPU and no driver.
std::string Compile(const std::string& source, int architecture, const DiskCache& cache,
                    bool as_ptx = false);

}  // namespace doppio::cuda
