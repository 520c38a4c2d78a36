#include "doppio/core/cpu/tiling.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/vector_op.h"
#include "doppio/core/error.h"

namespace doppio::cpu {
namespace {

// Most of the smallest first-level cache in use.
constexpr int64_t kTileBytes = 24 << 10;
constexpr int64_t kMinTile = 256;
constexpr int64_t kMaxTile = 4096;
constexpr int64_t kMaxPlainRow = 16 << 10;
// A loop of this many elements is likely to wait for memory.
constexpr int64_t kMinChunkedLoop = 1 << 20;
// Fewer are usually one step, with compounds.
constexpr int64_t kMinChunkedInstructions = 5;
// Rows this long get tiles of their own, so that they can be cut at a mask's edge.
constexpr int64_t kMinMaskedRow = 1024;
// Rows this long get tiles of their own if an input has one value a row, which is then not
// gathered.
constexpr int64_t kMinUniformRow = 512;
// How far a tile reaches along a transposed tensor's own rows.
constexpr int64_t kTransposedBlock = 32;

// The limits of a strip: its elements, its sums so far, and the tiles that feed one of those.
constexpr int64_t kMaxStrip = 64 << 10;
constexpr int64_t kMaxStripSums = 4096;
constexpr int64_t kMaxStripDepth = 4;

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

bool HasLongPlainRows(const PlainNest& nest) {
  const auto is_plain = [](const Access& access) {
    return access.strides.back() == 0 || access.strides.back() == 1;
  };
  return nest.sizes.back() > kMaxTile / 2 && std::ranges::all_of(nest.inputs, is_plain) &&
         std::ranges::all_of(nest.outputs, is_plain);
}

int64_t Computed(const Program& program) {
  return std::ranges::count_if(program.code, [](const Instruction& instruction) {
    return instruction.primitive > Primitive::kConstant;
  });
}

// Such a loop keeps nothing in the cache, and its reads should seldom pause.
bool OnlyFoldsWithinTiles(const PlainNest& nest) {
  return nest.reduction != Reduction::kNone && nest.outputs.size() == 1 &&
         nest.inputs.size() == 1 && IsContiguous(nest.sizes, nest.inputs[0].strides) &&
         Computed(nest.program) == 0 &&
         (nest.outputs[0].strides.back() == 0 || nest.sizes.back() <= kMaxTile / 2);
}

bool SuitsRows(const LoopNest& nest) {
  constexpr int64_t kShortestRow = 96;
  if (nest.sizes.size() < 2 || nest.sizes.back() < kShortestRow ||
      nest.sizes.back() > kMaxTile / 2 || !nest.affines.empty() ||
      nest.inputs.size() > Tiling::kMostInputsByRows || Computed(nest.program) == 0) {
    return false;
  }
  const auto is_plain = [](const Access& access) {
    return access.strides.back() == 0 || access.strides.back() == 1;
  };
  const auto is_gathered = [&](const Access& access) {
    return !IsScalar(access) &&
           (access.strides.back() == 0 || access.strides.end()[-2] != nest.sizes.back());
  };
  return std::ranges::all_of(nest.inputs, is_plain) &&
         std::ranges::all_of(nest.outputs, is_plain) &&
         std::ranges::any_of(nest.inputs, is_gathered);
}

int64_t TileLimit(const PlainNest& nest) {
  if (OnlyFoldsWithinTiles(nest)) return kMaxPlainRow;
  int64_t bytes = PeakTemporaryBytes(nest.program);
  // One pass over long rows, perhaps under a mask, keeps nothing in the cache.
  if (bytes <= 1 && nest.reduction == Reduction::kNone && nest.sizes.size() > 1 &&
      HasLongPlainRows(nest)) {
    return std::min(RoundUp(nest.sizes.back(), kGranule), kMaxPlainRow);
  }
  const bool goes_by_rows = SuitsRows(nest);
  for (const Access& input : nest.inputs) {
    const bool is_repeated =
        goes_by_rows && (input.strides.back() == 0 || input.strides.end()[-2] == 0);
    bytes += IsScalar(input) || is_repeated ? 0 : SizeOf(input.dtype);
  }
  for (const Access& output : nest.outputs) bytes += SizeOf(output.dtype);
  // A tile that has several rows, or whose rows are reduced, feeds few sums.
  const Access& last = nest.outputs.back();
  if (nest.reduction != Reduction::kNone &&
      (last.strides.back() == 0 || nest.sizes.back() <= kMinTile))
    bytes -= SizeOf(last.dtype);
  return std::clamp(kTileBytes / std::max<int64_t>(bytes, 1) / kGranule * kGranule, kMinTile,
                    kMaxTile);
}

// An outer dimension along which some tensor is contiguous, if it leaps along the last; else -1.
int TransposedDimension(const PlainNest& nest) {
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

bool SuitsChunks(const PlainNest& nest) {
  return nest.reduction == Reduction::kNone && NumElements(nest.sizes) >= kMinChunkedLoop &&
         HasLongPlainRows(nest) && !HasMask(nest.program) &&
         Computed(nest.program) >= kMinChunkedInstructions;
}

bool HasOneValueARow(const PlainNest& nest) {
  return nest.sizes.size() > 1 && nest.reduction == Reduction::kNone &&
         std::ranges::any_of(nest.inputs, [](const Access& input) {
           return input.strides.back() == 0 && input.strides.end()[-2] != 0;
         });
}

// At most `limit`. It cuts `size` evenly and, if it can, makes `inner` elements whole granules.
int64_t BlockFor(int64_t size, int64_t limit, int64_t inner) {
  if (limit <= 1) return 1;
  if (size <= limit) return size;
  int64_t unit = kGranule / std::gcd(inner, kGranule);
  // Whole granules of float32 are worth a larger tile.
  const int64_t float_unit = DivideUp(unit, sizeof(float));
  if (float_unit > limit && 2 * float_unit <= 5 * limit) return std::min(size, float_unit);
  while (unit > limit) unit /= 2;
  return RoundUp(DivideUp(size, DivideUp(size, limit / unit * unit)), unit);
}

}  // namespace

Tiling::Tiling(const PlainNest& nest)
    : rank_(static_cast<int>(nest.sizes.size())),
      has_chunks_(SuitsChunks(nest)),
      goes_by_rows_(SuitsRows(nest)) {
  Require(rank_ <= kMaxRank, "a loop has ", rank_, " dimensions; the most is ", kMaxRank);
  dimensions_.reserve(rank_);
  for (int d = 0; d < rank_; ++d) {
    const bool reduced = nest.reduction != Reduction::kNone && nest.outputs.back().strides[d] == 0;
    dimensions_.push_back({nest.sizes[d], 1, 1, reduced});
  }
  ChooseBlocks(nest);
  while (outermost_ < last() && dimensions_[outermost_].block == 1) ++outermost_;
  goes_by_rows_ = goes_by_rows_ && outermost_ == last() - 1 &&
                  dimensions_[last()].block == dimensions_[last()].size;
  ChooseSpans();
  int placed = 0;
  for (const bool reduced : {true, false}) {
    for (int d = last(); d >= 0; --d) {
      if (dimensions_[d].reduced == reduced) order_[placed++] = static_cast<uint8_t>(d);
    }
  }
  for (const auto& [size, block, span, reduced] : dimensions_) {
    capacity_ *= block;
    strip_capacity_ *= span;
    strips_ *= DivideUp(size, span);
    if (reduced) reduced_strips_ *= DivideUp(size, span);
  }
}

void Tiling::ChooseBlocks(const PlainNest& nest) {
  const int64_t limit = has_chunks_ ? kMaxTile : TileLimit(nest);
  const int transposed = TransposedDimension(nest);
  const bool has_row_values = transposed < 0 && !goes_by_rows_ && HasOneValueARow(nest);
  const bool wants_rows =
      (transposed < 0 && nest.sizes.back() >= kMinMaskedRow && HasMask(nest.program)) ||
      (has_row_values && nest.sizes.back() >= kMinUniformRow);
  const int64_t reserved = transposed < 0 ? 1 : std::min(nest.sizes[transposed], kTransposedBlock);
  int64_t inner = 1;
  bool is_cut = false;
  for (int d = last(); d >= 0; --d) {
    auto& [size, block, span, reduced] = dimensions_[d];
    if (is_cut && d != transposed) continue;
    const int64_t most = std::max<int64_t>(limit / inner / (d > transposed ? reserved : 1), 1);
    // A reduced dimension is cut only between whole branches of its tree.
    block = reduced && size > most ? static_cast<int64_t>(std::bit_floor<uint64_t>(most))
                                   : BlockFor(size, most, inner);
    // Uncut, what was gathered for one plane may serve the next.
    if (has_row_values && d == last() - 1 && size * inner <= 2 * limit) block = size;
    span = block;
    inner *= block;
    is_cut = is_cut || block < size || wants_rows || (goes_by_rows_ && d < last());
  }
}

// Summing columns one tile wide, or channels one at a time, would defeat the hardware's prefetcher.
void Tiling::ChooseSpans() {
  swept_ = last();
  int64_t elements = 1;
  int64_t sums = 1;
  int64_t depth = 1;
  int d = last();
  for (; d > 0 && (dimensions_[d].reduced || dimensions_[d].block == dimensions_[d].size); --d) {
    elements *= dimensions_[d].size;
    if (!dimensions_[d].reduced) sums *= dimensions_[d].block;
    depth *= DivideUp(dimensions_[d].size, dimensions_[d].block);
  }
  if (d == 0 || d > outermost_ || !dimensions_[d - 1].reduced || depth > kMaxStripDepth) return;
  Dimension& kept = dimensions_[d];
  const int64_t tiles = DivideUp(std::min(kMaxStrip / elements, kMaxStripSums / sums), kept.block);
  if (tiles < 2) return;
  kept.span = std::min(kept.size, tiles * kept.block);
  for (swept_ = d++; d < rank_; ++d) dimensions_[d].span = dimensions_[d].size;
}

int Tiling::fastest_for_strips() const {
  for (int i = 0; i < rank_; ++i) {
    if (dimensions_[order_[i]].span < dimensions_[order_[i]].size) return order_[i];
  }
  return last();
}

int Tiling::fastest() const {
  for (int d = last(); d >= 0; --d) {
    if (dimensions_[d].block < dimensions_[d].span) return d;
  }
  return fastest_for_strips();
}

void Tiling::Seek(Tile& strip, int64_t number) const {
  for (int i = 0; i < rank_; ++i) {
    const Dimension& dimension = dimensions_[order_[i]];
    strip.origin[order_[i]] = 0;
    if (number == 0) continue;
    const int64_t spans = DivideUp(dimension.size, dimension.span);
    strip.origin[order_[i]] = number % spans * dimension.span;
    number /= spans;
  }
  SetExtents(strip, &Dimension::span);
}

void Tiling::Advance(Tile& strip) const {
  for (int i = 0; i < rank_; ++i) {
    const int d = order_[i];
    strip.origin[d] += dimensions_[d].span;
    if (strip.origin[d] < dimensions_[d].size) break;
    strip.origin[d] = 0;
  }
  SetExtents(strip, &Dimension::span);
}

void Tiling::FirstTile(const Tile& strip, Tile& tile) const {
  std::copy_n(strip.origin.begin(), rank_, tile.origin.begin());
  SetExtents(tile, &Dimension::block);
}

bool Tiling::NextTile(const Tile& strip, Tile& tile) const {
  for (int d = last(); d >= swept_; --d) {
    tile.origin[d] += dimensions_[d].block;
    if (tile.origin[d] < strip.origin[d] + strip.extent[d]) {
      SetExtents(tile, &Dimension::block);
      return true;
    }
    tile.origin[d] = strip.origin[d];
  }
  return false;
}

void Tiling::SetExtents(Tile& box, int64_t Dimension::* step) const {
  box.count = 1;
  for (int d = 0; d < rank_; ++d) {
    box.extent[d] = std::min(dimensions_[d].*step, dimensions_[d].size - box.origin[d]);
    box.count *= box.extent[d];
  }
}

}  // namespace doppio::cpu
