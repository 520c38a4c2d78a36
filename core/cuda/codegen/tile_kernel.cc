#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/cuda/codegen/chunks.h"
#include "doppio/core/cuda/codegen/kernels.h"
#include "doppio/core/cuda/codegen/primitives.h"

namespace doppio::cuda {
namespace {

constexpr int kMostSharedBytes = 32 << 10;  // Before padding.
// Below these sizes, the flat kernel's scattered loads share cache lines within a block.
constexpr int64_t kShortestRow = 16;
constexpr int64_t kSmallestMatrix = 1024;

// One of the two dimensions of a tile.
struct Side {
  std::string name;
  int dimension = 0;
  int length = 0;
};

struct Tiling {
  Side row;     // Along which the output is contiguous.
  Side column;  // Along which the staged inputs are.
  std::vector<size_t> staged{};
};

// The dimension along which a transposed input is contiguous, or -1.
int TransposedDimension(const Shape& sizes, const Access& input) {
  if (std::abs(input.strides.back()) <= 1 || sizes.back() < kShortestRow) return -1;
  for (int d = 0; d + 1 < std::ssize(sizes); ++d) {
    if (std::abs(input.strides[d]) == 1 && sizes[d] * sizes.back() >= kSmallestMatrix) return d;
  }
  return -1;
}

// Square, unless one side of the matrix is shorter than that.
void ShapeTile(const Shape& sizes, int edge, Tiling& tiling) {
  const bool row_is_shorter = sizes[tiling.row.dimension] < sizes[tiling.column.dimension];
  Side& shorter = row_is_shorter ? tiling.row : tiling.column;
  Side& longer = row_is_shorter ? tiling.column : tiling.row;
  const auto length = static_cast<unsigned>(std::min<int64_t>(sizes[shorter.dimension], edge));
  shorter.length = static_cast<int>(std::bit_ceil(length));
  longer.length = edge * edge / shorter.length;
}

Tiling ChooseTiling(const LoopNest& nest) {
  Tiling tiling = {.row = {"x", static_cast<int>(nest.sizes.size()) - 1}, .column = {"y", -1}};
  size_t input_bytes = 0;
  for (const Access& input : nest.inputs) input_bytes += SizeOf(input.dtype);
  const int edge = input_bytes <= 8 ? 64 : 32;
  size_t shared_bytes = 0;
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const int dimension = TransposedDimension(nest.sizes, nest.inputs[i]);
    if (tiling.staged.empty()) tiling.column.dimension = dimension;
    if (dimension < 0 || dimension != tiling.column.dimension) continue;
    shared_bytes += SizeOf(nest.inputs[i].dtype) * edge * edge;
    if (shared_bytes <= kMostSharedBytes) tiling.staged.push_back(i);
  }
  if (!tiling.staged.empty()) ShapeTile(nest.sizes, edge, tiling);
  return tiling;
}

std::string TileCoordinate(const Side& side) { return side.name + "_tile"; }

// Gives the block's threads the whole tile, in chunks along one side. Element (u, j) is then at
// "x[u]" and "y[u]" in the tile, with j added along that side.
ChunkWriter CoverTile(LoopWriter& out, const Side& along, const Side& across) {
  const LoopNest& nest = out.nest();
  const int elements = along.length * across.length / kPointwiseThreads;
  const int widest =
      std::min({kVectorBytes / WidestElement(nest, along.dimension), along.length, elements});
  const int width = static_cast<int>(std::gcd(nest.sizes[along.dimension], widest));
  ChunkWriter chunks(out,
                     {.dimension = along.dimension, .width = width, .count = elements / width});
  out.Line("u32 x[kChunks], y[kChunks];");
  out.Line("FOR(u, kChunks) {");
  out.Line("const u32 element = (u * ", kPointwiseThreads, " + threadIdx.x) * kWidth;");
  out.Line(along.name, "[u] = element % ", along.length, ";");
  out.Line(across.name, "[u] = element / ", along.length, ";");
  std::string live = "true";
  for (const Side& side : {along, across}) {
    const Coordinate coordinate = out.CoordinateOf(side.dimension);
    out.Line("const Index ", coordinate.name, " = ", TileCoordinate(side), " * ", side.length,
             " + ", side.name, "[u];");
    live += StrCat(" && ", coordinate.name, " < ",
                   out.Parameter(coordinate.name + "_size", coordinate.size));
  }
  chunks.Locate(live);
  out.Line("}");
  return chunks;
}

void WriteStaging(LoopWriter& out, const Tiling& tiling) {
  out.Line("{");
  ChunkWriter chunks = CoverTile(out, tiling.column, tiling.row);
  for (const size_t i : tiling.staged) {
    if (chunks.IsNeeded(i)) chunks.Load(i);
  }
  for (const size_t i : tiling.staged) {
    if (!chunks.IsNeeded(i)) continue;
    out.Line("FOR(u, kChunks) FOR(j, kWidth) tile", i, "[y[u] + j][x[u]] = in", i, "[u][j];");
  }
  out.Line("}");
}

// Defines which tile the block has, and returns how many there are.
int64_t LocateBlock(LoopWriter& out, const Tiling& tiling) {
  const Shape& sizes = out.nest().sizes;
  std::vector<Coordinate> grid;
  for (int d = 0; d < tiling.row.dimension; ++d) {
    if (d != tiling.column.dimension) grid.push_back(out.CoordinateOf(d));
  }
  for (const Side& side : {tiling.column, tiling.row}) {
    grid.push_back({TileCoordinate(side), DivideUp(sizes[side.dimension], side.length)});
  }
  out.Unflatten("block", grid);
  int64_t blocks = 1;
  for (const Coordinate& coordinate : grid) blocks *= coordinate.size;
  return blocks;
}

}  // namespace

std::optional<Function> TileKernel(const LoopNest& nest) {
  if (nest.inputs.size() + nest.outputs.size() > kMaxFusedOperands) return std::nullopt;
  const Tiling tiling = ChooseTiling(nest);
  if (tiling.staged.empty()) return std::nullopt;

  LoopWriter out(nest);
  const int64_t blocks = LocateBlock(out, tiling);
  // The loops of a bundle all use this one block of memory.
  out.Line("extern __shared__ Vector<u32, 4> tiles[];");
  int64_t bytes = 0;
  for (const size_t i : tiling.staged) {
    const DType dtype = nest.inputs[i].dtype;
    // A word of padding spreads a column over the banks.
    const int64_t pitch = tiling.row.length + DivideUp(4, static_cast<int64_t>(SizeOf(dtype)));
    out.Line("auto* const tile", i, " = (", TypeName(dtype), "(*)[", pitch, "])(tiles + ",
             bytes / kVectorBytes, ");");
    bytes +=
        RoundUp(tiling.column.length * pitch * static_cast<int64_t>(SizeOf(dtype)), kVectorBytes);
  }
  WriteStaging(out, tiling);
  out.Line("__syncthreads();");
  ChunkWriter chunks = CoverTile(out, tiling.row, tiling.column);
  for (const size_t i : tiling.staged) chunks.Provide(i, StrCat("tile", i, "[y[u]][x[u] + j]"));
  chunks.Run();
  return std::move(out).Finish({.blocks = blocks,
                                .threads = kPointwiseThreads,
                                .resident_blocks = kResidentThreads / kPointwiseThreads,
                                .shared_bytes = static_cast<size_t>(bytes)});
}

}  // namespace doppio::cuda
