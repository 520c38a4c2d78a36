#pragma once

// Our own kernels. Each function queues one on a stream.

#include <cstdint>

#include "doppio/operators/nn/cuda/problem.h"

namespace doppio::cuda {

// direct.cu: each output straight from its definition, for any problem. They compute only every
// `step`th output.
void ComputeDirectly(const Layer& layer, const Operands& operands, int64_t step = 1);
void ComputeDirectly(const Product& product, const Operands& operands, int64_t step = 1);

// filter_gradient.cu: the same for a filter's gradient. ComputeSamples computes some thousands of
// the outputs, the first among them, and needs no scratch memory.
int64_t ScratchBytesOf(const FilterGradient& gradient);
void ComputeDirectly(const FilterGradient& gradient, const Operands& operands);
void ComputeSamples(const FilterGradient& gradient, const Operands& operands);

// passes.cu: what goes before and after a library's kernel.

// Y = the epilogue of X, whose rows hold the layer's sums, `sums_pitch` apart. X may be Y.
void ApplyEpilogue(const Layer& layer, int64_t sums_pitch, const Operands& operands);
// Writes what the outputs from row `first` on read, as [rows, groups, taps, channels of a group].
void Unfold(const Layer& layer, int64_t first, int64_t rows, const void* x, void* patches,
            CudaStream stream);
// For some images of a transposed layer: Y = the epilogue of the sum of the patches that overlap
// there. X holds them as [rows of the input, groups, taps, output channels of a group].
void Fold(const Layer& layer, int64_t images, const Operands& operands);

// pool.cu and pool_gradient.cu
struct Pooling : Sweep {
  // A marked maximum leaves its gradient a uint16 for each output, whose bits are the equal taps.
  enum Kind : uint8_t { kAverage, kMaximum, kMarkedMaximum };

  Arithmetic arithmetic{};
  Kind kind = kMaximum;
  bool count_padding = false;
  bool shares_ties = false;
};
struct PoolOperands {
  const void* x = nullptr;
  void* y = nullptr;
  void* marks = nullptr;
  const void* dy = nullptr;
  void* dx = nullptr;
};
void Pool(const Pooling& pooling, const PoolOperands& operands, CudaStream stream);
void PoolGradient(const Pooling& pooling, const PoolOperands& operands, CudaStream stream);

// trial.cu

// Fills with a seeded choice of -1, 0 and 1, whose sums of products every precision gets right.
void FillWithSigns(DType dtype, void* to, int64_t count, uint32_t seed, CudaStream stream);
// Sets `*differs` if an element is far from the expected one. An expected NaN matches anything,
// except in the first element.
void Compare(DType dtype, const void* actual, const void* expected, int64_t count, int32_t* differs,
             CudaStream stream);

}  // namespace doppio::cuda
