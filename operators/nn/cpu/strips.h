#pragma once

// The innermost part of every matrix product: some rows of A times a strip of B's columns, a tile
// of registers at a time. B is packed in panels, each a cache line wide and stored row after row.

#include <cstddef>
#include <cstdint>
#include <span>

#include "doppio/operators/nn/cpu/work.h"

namespace doppio::cpu {

// Where a row starts in each operand.
struct Row {
  int64_t a = 0;
  int64_t y = 0;
  int64_t residual = 0;
};

// `depth` terms of the sum, from these offsets in a row of A and in a panel.
struct Span {
  int64_t a = 0;
  int64_t b = 0;
  int64_t depth = 0;
};

// Y = clamp(bias + A times B + (Y, if `continues`) + residual). Pointers are at the first column.
struct Strip {
  std::span<const Row> rows{};
  std::span<const Span> spans{};
  int64_t columns = 0;
  const std::byte* a = nullptr;
  int64_t a_step = 0;  // Between terms.
  const std::byte* b = nullptr;
  int64_t panel_bytes = 0;
  const std::byte* bias = nullptr;      // Optional.
  const std::byte* residual = nullptr;  // Optional, and not with `continues`.
  std::byte* y = nullptr;
  bool continues = false;
  Clamp clamp{};
  // The weights that come next, to be fetched meanwhile: `ahead_count` runs, `ahead_step` apart,
  // each laid out as the spans are in one panel.
  const std::byte* ahead = nullptr;
  int64_t ahead_step = 0;
  int64_t ahead_count = 0;
};

struct MatrixSteps {
  int64_t row = 0;
  int64_t column = 0;
};

struct StripKernel {
  int64_t columns;  // The most that it takes. A strip starts at a multiple of this.
  void (*multiply)(const Strip&);
  // Writes the first columns of a matrix as one panel. If they do not fill it, zeros do.
  void (*pack)(const std::byte* from, MatrixSteps, int64_t depth, int64_t columns, std::byte* to);
  void (*add)(const std::byte* from, int64_t count, std::byte* to);
};

// For float32 or float64, on the instruction set that is allowed now.
StripKernel FindStripKernel(DType dtype);
// For one row, which needs wider strips to keep the multipliers busy. It gives the same bits.
StripKernel FindRowKernel(DType dtype);

}  // namespace doppio::cpu
