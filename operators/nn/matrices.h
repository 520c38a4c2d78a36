#pragma once

#include <cstdint>
#include <optional>

#include "doppio/core/shape.h"

namespace doppio::cuda {

// A batch of matrices as BLAS takes them. The schema of _MatMul reads this too, so it needs no
// CUDA.
struct Matrices {
  bool column_major = false;
  int64_t pitch = 0;  // From one row to the next; if column-major, from one column to the next.
  int64_t batch_stride = 0;

  constexpr int64_t Offset(int64_t matrix, int64_t row, int64_t column) const {
    return matrix * batch_stride + (column_major ? column * pitch + row : row * pitch + column);
  }
};

// The last two dimensions are a matrix, and the others must count matrices that are evenly spaced.
inline std::optional<Matrices> MatricesOf(const Shape& shape, const Strides& strides) {
  int64_t batch_stride = 0;
  int64_t count = 1;
  for (size_t d = shape.size() - 2; d-- > 0;) {
    if (shape[d] == 1) continue;
    if (count == 1) batch_stride = strides[d];
    if (strides[d] < 0 || strides[d] != batch_stride * count) return std::nullopt;
    count *= shape[d];
  }
  for (const bool column_major : {false, true}) {
    const size_t inner = shape.size() - (column_major ? 2 : 1);
    const size_t outer = shape.size() - (column_major ? 1 : 2);
    const int64_t pitch = shape[outer] == 1 ? shape[inner] : strides[outer];
    if ((shape[inner] == 1 || strides[inner] == 1) && pitch >= shape[inner]) {
      return Matrices{column_major, pitch, batch_stride};
    }
  }
  return std::nullopt;
}

}  // namespace doppio::cuda
