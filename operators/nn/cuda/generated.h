#pragma once

// Layers whose kernels are generated, with their programs inside. It needs no GPU.

#include <optional>

#include "doppio/core/cuda/codegen/kernel_writer.h"
#include "doppio/operators/nn/cuda/programs.h"

namespace doppio::cuda {

// How a product's weights are stored, if not as X is. narrow.h has the details.
struct Weights {
  DType dtype = DType::kFloat32;
  int bits = 0;
  int64_t block_size = 0;
  int zero = 0;
  DType scales = DType::kFloat32;
  bool has_offsets = false;
};

// Its arguments are those of the layer's KernelCall. Nothing if a library does better, or if only
// the prologue does not fit.
std::optional<GeneratedKernel> GenerateLayer(const Layer& layer, const Programs& programs,
                                             const std::optional<Weights>& narrow,
                                             int multiprocessors);

}  // namespace doppio::cuda
