#include "doppio/core/cpu/tiling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "doppio/core/cpu/step.h"
#include "doppio/core/error.h"

namespace doppio::cpu {
namespace {

// Most of the smallest first-level cache in use.
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kMinTile = 256;
constexpr int64_t kMaxTile = 4096;
// Rows this long get tiles of their own, so that they can be cut at a mask's edge.
constexpr int64_t kMinMaskedRow = 1024;
// How far a tile reaches along a transposed tensor's own rows.
constexpr int64_t kTransposedBlock = 32;

bool IsScalar(const Access& access) {
  return std::ranges::all_of(access.strides, [](int64_t stride) { return stride == 0; });
}

// The most bytes an element that intermediate values take at one time.
int64_t PeakTemporaryBytes(const Program& program) {
  const auto& code = program.code;
  std::vector<int64_t> bytes(code.size());
  std::vector<bool> is_live(code.size());
  for (size_t i = 0; i < code.size(); ++i) {
    const bool is_held = code[i].primitive > Primitive::kConstant;
    bytes[i] = is_held ? static_cast<int64_t>(SizeOf(code[i].dtype)) : 0;
  }
  for (const int32_t result : program.results) bytes[result] = 0;
  int64_t live = 0;
  int64_t peak = 0;
  for (size_t i = code.size(); i-- > 0;) {
    if (is_live[i]) live -= bytes[i];
    for (const int32_t arg : code[i].args) {
      if (arg < 0 || is_live[arg]) continue;
      is_live[arg] = true;
      live += bytes[arg];
    }
    peak = std::max(peak, live);
  }
  return peak;
}

int64_t TileLimit(const LoopNest& nest) {
  int64_t bytes = PeakTemporaryBytes(nest.program);
  for (const Access& input : nest.inputs) bytes += IsScalar(input) ? 0 : SizeOf(input.dtype);
  for (const Access& output : nest.outputs) bytes += SizeOf(output.dtype);
  return std::clamp(kTileBytes / bytes / kGranule * kGranule, kMinTile, kMaxTile);
}

// An outer dimension along which some tensor is contiguous, if it leaps along the last; else -1.
int TransposedDimension(const LoopNest& nest) {
  for (const auto* accesses : {&nest.inputs, &nest.outputs}) {
    for (const Access& access : *accesses) {
      if (std::abs(access.strides.back()) <= 1) continue;
      const auto unit = std::ranges::find(access.strides, 1);
      if (unit != access.strides.end()) return static_cast<int>(unit - access.strides.begin());
    }
  }
  return -1;
}

bool HasMask(const Program& program) {
  return std::ranges::find(program.code, Primitive::kMask, &Instruction::primitive) !=
         program.code.end();
}

// At most `limit`. It cuts `size` evenly and, if it can, makes `inner` elements whole granules.
int64_t BlockFor(int64_t size, int64_t limit, int64_t inner) {
  if (size <= limit) return size;
  int64_t unit = kGranule / std::gcd(inner, kGranule);
  while (unit > limit) unit /= 2;
  return RoundUp(DivideUp(size, DivideUp(size, limit / unit * unit)), unit);
}

}  // namespace

Tiling::Tiling(const LoopNest& nest) : rank_(static_cast<int>(nest.sizes.size())) {
  Require(rank_ <= kMaxRank, "a loop has ", rank_, " dimensions; the most is ", kMaxRank);
  dimensions_.reserve(rank_);
  for (int d = 0; d < rank_; ++d) {
    const bool reduced = nest.reduction != Reduction::kNone && nest.outputs.back().strides[d] == 0;
    dimensions_.push_back({nest.sizes[d], 1, reduced});
  }
  ChooseBlocks(nest);

  int placed = 0;
  for (const bool reduced : {true, false}) {
    for (int d = last(); d >= 0; --d) {
      if (dimensions_[d].reduced == reduced) order_[placed++] = static_cast<uint8_t>(d);
    }
  }
  for (const auto& [size, block, reduced] : dimensions_) {
    capacity_ *= block;
    tiles_ *= DivideUp(size, block);
    if (reduced) reduced_tiles_ *= DivideUp(size, block);
  }
  while (outermost_ < last() && dimensions_[outermost_].block == 1) ++outermost_;
}

void Tiling::ChooseBlocks(const LoopNest& nest) {
  const int64_t limit = TileLimit(nest);
  const int transposed = TransposedDimension(nest);
  const bool wants_rows =
      transposed < 0 && nest.sizes.back() >= kMinMaskedRow && HasMask(nest.program);
  const int64_t reserved = transposed < 0 ? 1 : std::min(nest.sizes[transposed], kTransposedBlock);
  int64_t inner = 1;
  bool is_cut = false;
  for (int d = last(); d >= 0; --d) {
    auto& [size, block, reduced] = dimensions_[d];
    if (is_cut && d != transposed) continue;
    block = BlockFor(size, limit / inner / (d > transposed ? reserved : 1), inner);
    // A short tile must fill the start of the accumulator, with no gaps.
    if (reduced && d > transposed && transposed >= 0 && d != last() && size % block != 0) block = 1;
    inner *= block;
    is_cut = is_cut || block < size || wants_rows;
  }
}

int Tiling::fastest() const {
  for (int i = 0; i < rank_; ++i) {
    if (dimensions_[order_[i]].block < dimensions_[order_[i]].size) return order_[i];
  }
  return last();
}

void Tiling::Seek(Tile& tile, int64_t number) const {
  for (int i = 0; i < rank_; ++i) {
    const Dimension& dimension = dimensions_[order_[i]];
    tile.origin[order_[i]] = 0;
    if (number == 0) continue;
    const int64_t blocks = DivideUp(dimension.size, dimension.block);
    tile.origin[order_[i]] = number % blocks * dimension.block;
    number /= blocks;
  }
  SetExtents(tile);
}

void Tiling::Advance(Tile& tile) const {
  for (int i = 0; i < rank_; ++i) {
    const int d = order_[i];
    tile.origin[d] += dimensions_[d].block;
    if (tile.origin[d] < dimensions_[d].size) break;
    tile.origin[d] = 0;
  }
  SetExtents(tile);
}

void Tiling::SetExtents(Tile& tile) const {
  tile.count = 1;
  for (int d = 0; d < rank_; ++d) {
    tile.extent[d] = std::min(dimensions_[d].block, dimensions_[d].size - tile.origin[d]);
    tile.count *= tile.extent[d];
  }
}

}  // namespace doppio::cpu
