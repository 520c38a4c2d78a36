#pragma once

// A filter's gradient is a sum over all the windows of a batch. Threads share it by its terms, and
// then add up their parts in order, or by strips of dW's columns.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "doppio/operators/nn/cpu/strips.h"

namespace doppio::cpu {

// Of dW's columns, in one strip.
inline constexpr int64_t kStripBytes = 4 * kLineBytes;

// What one thread does: it overwrites these strips of `dw` with the sum of these terms.
struct FilterTask {
  const std::byte* x;
  const std::byte* dy;
  std::byte* dw;
  std::byte* scratch;
  Range terms;
  Range strips;
};

// One method of summing. Its costs are for all the terms, in multiply-adds.
struct FilterSum {
  int64_t terms = 0;
  int64_t strips = 1;
  double strip_cost = 0;
  double fixed_cost = 0;  // However few the strips.
  // A task's scratch memory, and how much more each of its strips takes.
  int64_t scratch_bytes = 0;
  int64_t strip_bytes = 0;
  std::function<void(const FilterTask&)> run{};
};

// The transpose of A times B. Both are packed in panels of up to `depth` terms.
class PanelProduct {
 public:
  // A has `rows` columns, and the result's rows are `pitch` apart.
  PanelProduct(DType dtype, int64_t depth, int64_t rows, int64_t pitch);

  // A panel has a line to spare, and an odd number of them, which spreads panels over the cache.
  int64_t panel_bytes() const { return panel_bytes_; }
  void Multiply(const std::byte* a, const std::byte* b, int64_t terms, int64_t rows,
                int64_t columns, std::byte* y, bool continues) const;

 private:
  StripKernel kernel_;
  int64_t element_;
  int64_t panel_bytes_;
  std::vector<Row> rows_;
};

// Each takes the geometry of the forward layer.
FilterSum DirectFilterSum(const Geometry& geometry, int64_t groups);
// Where FitsWinograd, with tiles of m x m.
FilterSum WinogradFilterSum(const Geometry& geometry, int64_t m);
FilterSum DepthwiseFilterSum(const Geometry& geometry);

Kernel PrepareFilterGradient(KernelSetup& setup);

}  // namespace doppio::cpu
