#include "doppio/core/cpu/box.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "doppio/core/cpu/vector_op.h"

namespace doppio::cpu {
namespace {

Layout LayoutOf(const Tiling& tiling, const Strides& strides) {
  bool is_uniform = true;
  bool is_dense = true;
  int64_t inner = 1;
  for (int d = tiling.last(); d >= tiling.outermost(); --d) {
    if (tiling[d].block == 1) continue;
    is_uniform = is_uniform && strides[d] == 0;
    is_dense = is_dense && strides[d] == inner &&
               (d == tiling.outermost() || tiling[d].block == tiling[d].size);
    inner *= tiling[d].block;
  }
  if (!is_uniform) return is_dense ? Layout::kDense : Layout::kStrided;
  const bool is_scalar = std::ranges::all_of(strides, [](int64_t stride) { return stride == 0; });
  return is_scalar ? Layout::kScalar : Layout::kUniform;
}

// A copy between a tensor and a buffer, as a stack of planes.
class BoxCopy {
 public:
  BoxCopy(const Moves& moves, const Operand& operand, const Coordinates& extent, bool to_tensor)
      : moves_(moves), size_(operand.size) {
    int64_t inner = 1;
    for (size_t d = operand.strides.size(); d-- > 0; inner *= extent[d]) {
      if (extent[d] == 1) continue;
      const int64_t stride = operand.strides[d];
      Append(to_tensor ? CopyAxis{extent[d], stride, inner} : CopyAxis{extent[d], inner, stride});
    }
    while (rank_ < 2) axes_[rank_++] = {1, 1, 1};
    // A plane should hold the axis along which the tensor is contiguous.
    if (axes_[0].to == 1 && axes_[0].from == 1) return;
    for (int i = 2; i < rank_; ++i) {
      if ((to_tensor ? axes_[i].to : axes_[i].from) == 1) std::swap(axes_[1], axes_[i]);
    }
  }

  void Run(std::byte* to, const std::byte* from, bool streams) const {
    // Short rows gain from streaming only if they are whole cache lines.
    const int64_t starts = reinterpret_cast<intptr_t>(to) | axes_[1].to * size_;
    streams = streams && axes_[0].to == 1 && (starts | axes_[0].size * size_) % kGranule == 0;
    RunAxis(rank_ - 1, to, from, streams);
  }

 private:
  void Append(const CopyAxis& axis) {
    if (rank_ > 0) {
      CopyAxis& inner = axes_[rank_ - 1];
      if (axis.to == inner.to * inner.size && axis.from == inner.from * inner.size) {
        inner.size *= axis.size;
        return;
      }
    }
    axes_[rank_++] = axis;
  }

  void RunAxis(int axis, std::byte* to, const std::byte* from, bool streams) const {
    if (axis == 0) return moves_.stream(to, from, axes_[0].size * size_);
    if (axis == 1 && !streams) {
      const int width = std::countr_zero(static_cast<uint64_t>(size_));
      return moves_.copy_plane[width](to, from, axes_[1], axes_[0]);
    }
    const auto [count, to_stride, from_stride] = axes_[axis];
    for (int64_t i = 0; i < count; ++i) {
      RunAxis(axis - 1, to + i * to_stride * size_, from + i * from_stride * size_, streams);
    }
  }

  const Moves& moves_;
  int64_t size_;
  int rank_ = 0;
  std::array<CopyAxis, kMaxRank> axes_;  // From the innermost.
};

// Calls `fill(row, first value)` for each row of a tile, and returns the end of the last.
template <class T, class Fill>
T* FillRows(std::span<const int64_t> steps, const int64_t* extent, int64_t first, T* row,
            const Fill& fill) {
  if (steps.size() == 1) {
    fill(row, first);
    return row + *extent;
  }
  T* end = FillRows(steps.subspan(1), extent + 1, first, row, fill);
  const int64_t length = end - row;
  for (int64_t i = 1; i < *extent; ++i) {
    end = steps.front() == 0
              ? std::copy_n(row, length, end)
              : FillRows(steps.subspan(1), extent + 1, first + i * steps.front(), end, fill);
  }
  return end;
}

}  // namespace

Operand MakeOperand(const Tiling& tiling, const Access& access) {
  int64_t end = 1;
  for (int d = 0; d < tiling.rank(); ++d) {
    end += std::max<int64_t>(access.strides[d], 0) * (tiling[d].size - 1);
  }
  return {.strides = access.strides,
          .end = end,
          .size = static_cast<int32_t>(SizeOf(access.dtype)),
          .layout = LayoutOf(tiling, access.strides)};
}

Operand MakeOperand(const Affine& affine) { return {.strides = affine.steps, .base = affine.base}; }

void Gather(const Moves& moves, const Operand& operand, const Coordinates& extent,
            const std::byte* first, std::byte* buffer) {
  BoxCopy(moves, operand, extent, /*to_tensor=*/false).Run(buffer, first, /*streams=*/false);
}

void Scatter(const Moves& moves, const Operand& operand, const Coordinates& extent,
             const std::byte* buffer, std::byte* first, bool streams) {
  BoxCopy(moves, operand, extent, /*to_tensor=*/true).Run(first, buffer, streams);
}

void FillIndex(const Moves& moves, const Operand& affine, const Tile& tile, int64_t first,
               int64_t* buffer) {
  const int64_t columns = tile.extent[affine.strides.size() - 1];
  FillRows(affine.strides, tile.extent.data(), first, buffer, [&](int64_t* row, int64_t value) {
    moves.ramp(row, columns, value, affine.strides.back());
  });
}

void FillMask(const Operand& affine, const Tile& tile, int64_t first, uint8_t* buffer) {
  const int64_t columns = tile.extent[affine.strides.size() - 1];
  FillRows(affine.strides, tile.extent.data(), first, buffer, [&](uint8_t* row, int64_t value) {
    const int64_t run = SameSignRun(value, affine.strides.back(), columns);
    std::memset(row, value >= 0 ? 1 : 0, run);
    std::memset(row + run, value >= 0 ? 0 : 1, columns - run);
  });
}

std::pair<int64_t, int64_t> RangeOf(const Operand& affine, const Tile& tile) {
  int64_t least = affine.OffsetOf(tile);
  int64_t greatest = least;
  for (size_t d = 0; d < affine.strides.size(); ++d) {
    (affine.strides[d] < 0 ? least : greatest) += affine.strides[d] * (tile.extent[d] - 1);
  }
  return {least, greatest};
}

int64_t SameSignRun(int64_t first, int64_t step, int64_t count) {
  if (step == 0 || (first >= 0) == (step > 0)) return count;
  const int64_t steps_before_edge = first >= 0 ? first / -step : -(first + 1) / step;
  return std::min(steps_before_edge, count - 1) + 1;
}

}  // namespace doppio::cpu
