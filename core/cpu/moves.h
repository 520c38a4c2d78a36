#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace doppio::cpu {

// One dimension of a copy, with its strides in elements.
struct CopyAxis {
  int64_t size;
  int64_t to;
  int64_t from;
};

// Vectorized ways to move elements. Only `ramp` and `pad` touch more than they are asked to: they
// may write a granule past their last element.
struct Moves {
  using CopyPlane = void (*)(void* to, const void* from, CopyAxis rows, CopyAxis columns);

  std::array<CopyPlane, 4> copy_plane;  // For elements of 1, 2, 4 and 8 bytes.
  // to[i * stride] = from[places[i]], for the same sizes.
  using Take = void (*)(void* to, int64_t stride, const void* from, const int64_t* places,
                        int64_t count);
  std::array<Take, 4> take;

  // A copy that bypasses the cache. Call finish_streams before another thread reads it.
  void (*stream)(void* to, const void* from, size_t bytes);
  void (*finish_streams)();
  // A copy whose last granule ends in zeros.
  void (*pad)(void* to, const void* from, size_t bytes);
  // Fills a granule with one element.
  void (*splat)(void* to, const void* element, size_t size);
  // Stores first, first + step, and so on.
  void (*ramp)(int64_t* to, int64_t count, int64_t first, int64_t step);
};

// For the current instruction set.
const Moves& FindMoves();

}  // namespace doppio::cpu
