#include "doppio/core/cpu/box_runner.h"

#include <algorithm>

#include "doppio/core/cpu/worker.h"

namespace doppio::cpu {

BoxRunner::BoxRunner(const LoopNest& nest)
    : dense_(Compile({nest}, Traffic::kCached)), gathering_(dense_) {
  gathering_.cut_unit = 0;
  for (auto* operands : {&gathering_.inputs, &gathering_.outputs}) {
    for (Operand& operand : *operands) {
      if (operand.layout == Layout::kDense) operand.layout = Layout::kStrided;
    }
  }
}

int64_t BoxRunner::scratch_bytes() const { return Worker::ScratchBytes(dense_); }

void BoxRunner::Run(const KernelCall& call, int64_t row, int64_t rows, int64_t column,
                    int64_t columns) const {
  constexpr int64_t kWorthAPiece = 256;
  const Tiling& tiling = dense_.tiling;
  const int64_t width = std::min(columns, tiling[1].block);
  const bool is_partial = columns < tiling[1].size && tiling[0].block > 1;
  const bool gathers = is_partial && (width < kWorthAPiece || tiling.goes_by_rows());
  const int64_t height = gathers ? tiling.capacity() / width : is_partial ? 1 : tiling[0].block;
  Worker worker(gathers ? gathering_ : dense_, call, static_cast<std::byte*>(call.scratch), nullptr,
                nullptr);
  Tile tile;
  for (tile.origin[0] = row; tile.origin[0] < row + rows; tile.origin[0] += height) {
    for (tile.origin[1] = column; tile.origin[1] < column + columns; tile.origin[1] += width) {
      tile.extent[0] = std::min(height, row + rows - tile.origin[0]);
      tile.extent[1] = std::min(width, column + columns - tile.origin[1]);
      tile.count = tile.extent[0] * tile.extent[1];
      worker.RunTile(tile);
    }
  }
}

}  // namespace doppio::cpu
