#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "doppio/core/cuda/codegen/kernels.h"
#include "doppio/core/cuda/codegen/primitives.h"
#include "doppio/core/cuda/codegen/reduce_layout.h"

namespace doppio::cuda {
namespace {

constexpr int kReduceThreads = ReduceLayout::kMostThreads;

// The bits of the value that changes no result.
template <class T>
int64_t Identity(Reduction reduction) {
  using Limits = std::numeric_limits<T>;
  const T highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const T lowest = Limits::has_infinity ? -highest : Limits::lowest();
  if (reduction == Reduction::kSum) return 0;
  using SameSize = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  return std::bit_cast<SameSize>(reduction == Reduction::kMax ? lowest : highest);
}

int64_t Identity(Reduction reduction, DType dtype) {
  switch (dtype) {
    case DType::kInt32: return Identity<int32_t>(reduction);
    case DType::kInt64: return Identity<int64_t>(reduction);
    case DType::kFloat32: return Identity<float>(reduction);
    default: return Identity<double>(reduction);
  }
}

void DeclareReducer(LoopWriter& out, const ReduceLayout& layout) {
  const Reduction reduction = out.nest().reduction;
  const DType dtype = out.nest().outputs.back().dtype;
  std::string type(TypeName(dtype));
  // Unsigned sums wrap.
  if (reduction == Reduction::kSum && kIntegerTypes.contains(dtype)) type.front() = 'u';
  const char* operation = reduction == Reduction::kSum   ? "SumOf"
                          : reduction == Reduction::kMax ? "MaxOf"
                                                         : "MinOf";
  out.Line("using Total = Reducer<", operation, "<", type, ">, ", ReducedOutputs(out.nest()).size(),
           ", ", layout.kept.width, ", ", kReduceThreads, ">;");
  out.Line("Total total(", out.Parameter("identity", Identity(reduction, dtype), type), ");");
}

void DeclareTile(LoopWriter& out, const ReduceLayout& layout) {
  if (layout.work_slope == 0)
    return out.Unflatten("blockIdx.x", {{{"split", layout.splits}, {"tile", layout.tiles}}});
  const bool grows = layout.work_slope > 0;
  out.Unflatten("blockIdx.x", {{{"turn", layout.tiles}, {"split", layout.splits}}});
  out.Line("const Index tile = ", out.Parameter("first_tile", grows ? layout.tiles - 1 : 0),
           " + turn * ", out.Parameter("tile_step", grows ? -1 : 1), ";");
}

void DeclarePlace(LoopWriter& out, const ReduceLayout& layout) {
  std::vector<Coordinate> lanes = {{"kept_lane", layout.kept.lanes},
                                   {"reduced_lane", layout.reduced.lanes}};
  if (layout.kept_lanes_are_adjacent) std::swap(lanes[0], lanes[1]);
  out.Unflatten("threadIdx.x", lanes);
  DeclareTile(out, layout);
  const std::string kept_lanes = out.Parameter("kept_lanes", layout.kept.lanes, "u32");
  const std::string reduced_lanes = out.Parameter("reduced_lanes", layout.reduced.lanes, "u32");
  out.Line("const Place at = {u32(kept_lane), ", kept_lanes, ", u32(reduced_lane), ", reduced_lanes,
           ", ", layout.kept_lanes_are_adjacent ? kept_lanes : "1", ", u32(tile), u32(split), ",
           out.Parameter("splits", layout.splits, "u32"), "};");
}

std::vector<Coordinate> CoordinatesOf(const LoopWriter& out, const ReduceLayout::Axis& axis) {
  std::vector<Coordinate> coordinates(axis.dimensions.size());
  std::ranges::transform(axis.dimensions, coordinates.begin(),
                         [&](int d) { return out.CoordinateOf(d); });
  return coordinates;
}

void UnflattenAxis(LoopWriter& out, const ReduceLayout::Axis& axis, std::string_view chunk) {
  out.Unflatten(StrCat(chunk, " * ", axis.width), CoordinatesOf(out, axis));
}

// Defines the coordinates of an axis whose rows have `row_parts` each, "part" for the innermost.
// Returns the leader's offset, as far as the dimensions that have a coordinate by then tell it.
std::string UnflattenRows(LoopWriter& out, const ReduceLayout& layout,
                          const ReduceLayout::Axis& axis, std::string_view position) {
  std::vector<Coordinate> coordinates = CoordinatesOf(out, axis);
  coordinates.back() = {"part", layout.row_parts};
  out.Unflatten(position, coordinates);
  const size_t leader = layout.chunking.leader.value();
  Affine offset = {.steps = out.nest().inputs[leader].strides};
  offset.steps.back() = 0;
  const std::string name = StrCat("in", leader);
  if (layout.has_skewed_rows()) return out.Value(name, offset);
  // All of a thread's rows are as skewed as the first that its lane takes.
  const int reduced = layout.reduced.dimensions.front();
  const std::string step = out.Step(name, offset, reduced);
  offset.steps[reduced] = 0;
  return StrCat(out.Value(name, offset), " + reduced_lane * ", step);
}

void LocateOutputs(LoopWriter& out, const ReduceLayout& layout) {
  if (!layout.has_skewed_columns()) {
    out.Line("const Index kept = tile * at.kept_lanes + kept_lane;");
    out.Line("const bool has_output = kept < ", out.Parameter("kept_chunks", layout.kept.chunks),
             ";");
    return UnflattenAxis(out, layout.kept, "kept");
  }
  const std::string row = UnflattenRows(out, layout, layout.kept, "tile");
  const int width = layout.chunking.width;
  out.Line("constexpr bool has_output = true;");
  out.Line("const Index start = part * ", out.Parameter("span", layout.span), ";");
  out.Line("const Index skew = (", row, " + start) % ", width, ";");
  out.Line("const Index c", layout.chunking.dimension, " = start + kept_lane * ", width,
           " - skew;");
}

void LocateTerms(LoopWriter& out, const ReduceLayout& layout) {
  if (!layout.has_skewed_rows()) {
    // Columns are read from their ends, where a kernel that wrote them has left them in the cache.
    const bool descends = layout.kept_lanes_are_adjacent && !layout.has_skewed_columns();
    return UnflattenAxis(out, layout.reduced,
                         descends ? "(p.reduced_chunks - 1 - reduced)" : "reduced");
  }
  const std::string row = UnflattenRows(out, layout, layout.reduced, "reduced");
  out.Line("const Index c", layout.chunking.dimension, " = part * kWidth - (", row, ") % kWidth;");
}

// Loads the inputs that are the same in every round, as "fixed<i>[j]", and returns their numbers.
std::vector<size_t> LoadFixedInputs(LoopWriter& out, const ReduceLayout& layout) {
  const LoopNest& nest = out.nest();
  std::vector<size_t> fixed;
  if (layout.chunking.count == 1) return fixed;  // Registers are short.
  const std::string inside = layout.has_skewed_columns() ? InsideRow(out, layout.chunking) : "true";
  for (size_t i = 0; i < nest.inputs.size(); ++i) {
    const Affine offset = {.steps = nest.inputs[i].strides};
    const auto moves = [&](int d) { return offset.steps[d] != 0; };
    if (std::ranges::any_of(layout.reduced.dimensions, moves)) continue;
    const std::string name = StrCat("in", i);
    const std::string_view type = TypeName(nest.inputs[i].dtype);
    const std::string first = out.Value(name, offset);
    out.Line(type, " fixed", i, "[", layout.chunking.width, "] = {};");
    out.Line("if (has_output) { FOR(j, ", layout.chunking.width, ") if (", inside, ") fixed", i,
             "[j] = ((const ", type, "*)inputs.at[", i, "])[Offset(", first, " + j * ",
             out.Step(name, offset, layout.chunking.dimension), ")]; }");
    fixed.push_back(i);
  }
  return fixed;
}

void WriteRounds(LoopWriter& out, const ReduceLayout& layout) {
  const std::vector<size_t> fixed = LoadFixedInputs(out, layout);
  const std::string round = out.Parameter("round", layout.round());
  out.Line("const Index end = has_output ? ",
           out.Parameter("reduced_chunks", layout.reduced.chunks), " : 0;");
  out.Line("#pragma unroll 1");
  out.Line("for (Index first = split * ", round, " + reduced_lane; first < end; first += ", round,
           " * at.splits) {");
  ChunkWriter chunks(out, layout.chunking);
  out.Line("FOR(u, kChunks) {");
  out.Line("const Index reduced = first + u * at.reduced_lanes;");
  LocateTerms(out, layout);
  chunks.Locate("u == 0 || reduced < end");
  out.Line("}");
  if (layout.mask) {
    out.Line("bool adds = false;");
    out.Line("FOR(u, kChunks) FOR(j, kWidth) adds |= ", MaskAt(*layout.mask), ";");
    out.Line("if (!adds) continue;");
  }
  for (const size_t i : fixed) chunks.Provide(i, StrCat("fixed", i, "[j]"));
  const int terms = layout.chunking.count * layout.reduced.width;
  out.Line("Total::Totals terms[", terms, "];");
  chunks.Run(StrCat(
      layout.kept.width > 1 ? "terms[u].lanes[r * kWidth + j]" : "terms[u * kWidth + j].lanes[r]",
      " = ", layout.has_skewed_rows() ? "present[u][j]" : "live[u]", " ? term : total.identity;"));
  out.Line("total.Add<", terms, ">(terms);");
  out.Line("}");
}

// Of the reduced output number `r`.
void WriteResult(LoopWriter& out, const ReduceLayout& layout, size_t r) {
  const LoopNest& nest = out.nest();
  const Access& result = ReducedOutputs(nest)[r];
  const Affine offset = {.steps = result.strides};
  const std::string name = StrCat("result", r);
  const int width = layout.kept.width;
  const std::string each = StrCat("FOR(j, ", width, ") ");
  const std::string total = StrCat("total.totals.lanes[", r * width, " + j]");
  const std::string step = out.Step(name, offset, layout.chunking.dimension);
  out.Line("Total::T* ", name, " = (Total::T*)outputs.at[", StoredOutputs(nest).size() + r,
           "] + Offset(", out.Value(name, offset), ");");
  if (layout.has_skewed_columns()) {
    const Coordinate column = out.CoordinateOf(layout.chunking.dimension);
    return out.Line(each, "if (kept_lane * ", width, " + j < min(p.span, ",
                    out.Parameter(column.name + "_size", column.size), " - start)) ", name,
                    "[Offset((j + skew) * ", step, ")] = ", total, ";");
  }
  const int piece = width == 1 ? 1 : PieceWidth(nest, result, layout.chunking);
  if (piece == width || piece * SizeOf(result.dtype) == kVectorBytes) {
    out.Line("Vector<Total::T, ", width, "> ", name, "_value;");
    out.Line(each, name, "_value.lanes[j] = ", total, ";");
    out.Line("*(decltype(", name, "_value)*)", name, " = ", name, "_value;");
  } else {
    out.Line(each, name, "[Offset(j * ", step, ")] = ", total, ";");
  }
}

void WriteResults(LoopWriter& out, const ReduceLayout& layout) {
  if (layout.has_skewed_columns()) out.Line("total.Unskew(skew);");
  out.Line("if (total.Finish(at, scratch, counters) && has_output) {");
  for (size_t r = 0; r < ReducedOutputs(out.nest()).size(); ++r) WriteResult(out, layout, r);
  out.Line("}");
}

}  // namespace

GeneratedKernel ReduceKernel(const LoopNest& nest, int multiprocessors) {
  const ReduceLayout layout = ChooseReduceLayout(nest, multiprocessors);
  LoopWriter out(nest);
  DeclarePlace(out, layout);
  LocateOutputs(out, layout);
  DeclareReducer(out, layout);
  WriteRounds(out, layout);
  WriteResults(out, layout);

  const int64_t blocks = layout.tiles * layout.splits;
  const int resident_blocks = layout.has_little_in_flight ? 0 : kResidentThreads / kReduceThreads;
  GeneratedKernel kernel = std::move(out).Finish(blocks, layout.kept.lanes * layout.reduced.lanes,
                                                 {kReduceThreads, resident_blocks});
  if (layout.splits > 1) {
    kernel.scratch_bytes = blocks * layout.kept.lanes * layout.kept.width *
                           ReducedOutputs(nest).size() * SizeOf(nest.outputs.back().dtype);
    kernel.counters = layout.tiles;
  }
  return kernel;
}

}  // namespace doppio::cuda
