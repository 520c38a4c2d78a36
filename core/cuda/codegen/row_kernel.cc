#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/core/base/integers.h"
#include "doppio/core/cuda/codegen/chunks.h"
#include "doppio/core/cuda/codegen/kernels.h"
#include "doppio/core/cuda/codegen/primitives.h"
#include "doppio/core/cuda/codegen/row_layout.h"

namespace doppio::cuda {
namespace {

// The bits of the value that changes no result.
int64_t IdentityOf(const Instruction& reduction) {
  if (reduction.primitive == Primitive::kRowSum) return 0;
  const bool is_max = reduction.primitive == Primitive::kRowMax;
  const double infinity = is_max ? -INFINITY : INFINITY;
  switch (reduction.dtype) {
    case DType::kInt32: return is_max ? INT32_MIN : INT32_MAX;
    case DType::kInt64: return is_max ? INT64_MIN : INT64_MAX;
    case DType::kFloat32: return std::bit_cast<int32_t>(static_cast<float>(infinity));
    default: return std::bit_cast<int64_t>(infinity);
  }
}

// In the text, reduction i is the Folder "fold<i>".
class RowWriter {
 public:
  RowWriter(const LoopNest& nest, RowLayout layout)
      : nest_(nest), layout_(std::move(layout)), phases_(Phases(nest.program)), out_(nest) {}

  Function Write() && {
    DeclarePlace();
    DeclareFolders();
    LoadFixedInputs();
    layout_.is_resident ? WritePhases() : WriteRounds();
    WriteRowOutputs();
    if (is_cluster()) out_.Line("SyncCluster();");  // No block may end while another reads it.

    const int most = most_threads();
    const bool gathers = !is_cluster() && layout_.splits > 1;
    return std::move(out_).Finish(
        {.blocks = layout_.tiles * layout_.splits,
         .threads = layout_.threads(),
         .most_threads = most,
         .resident_blocks = kResidentThreads / most,
         .cluster = is_cluster() ? layout_.splits : 1,
         .scratch_bytes = static_cast<size_t>(gathers ? scratch_bytes_ : 0),
         .counters = static_cast<size_t>(gathers ? layout_.tiles : 0)});
  }

 private:
  bool is_cluster() const { return layout_.is_resident && layout_.splits > 1; }
  int most_threads() const {
    return layout_.is_resident ? static_cast<int>(MostResidentThreads(layout_.near_lanes))
                               : RowLayout::kThreads;
  }

  // The reductions whose terms are of these phases, and the outputs of them that take every
  // element.
  ChunkWriter::Work WorkOf(int first, int last) const {
    const auto is_among = [&](int phase) { return phase >= first && phase <= last; };
    ChunkWriter::Work work;
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      if (!nest_.IsOnePerRow(nest_.outputs[i]) && is_among(phases_[nest_.program.results[i]]))
        work.outputs.push_back(i);
    }
    for (int32_t i = 0; i < std::ssize(phases_); ++i) {
      if (nest_.program.code[i].reduces() && is_among(phases_[i] - 1)) work.reductions.push_back(i);
    }
    return work;
  }

  // One line for each reduction, with its number in place of each '#'.
  void ForEach(const ChunkWriter::Work& work, std::string_view line) {
    for (const int32_t i : work.reductions) {
      std::string text;
      for (const char c : line) text += c == '#' ? StrCat(i) : std::string(1, c);
      out_.Line(text);
    }
  }

  void UnflattenAxis(const RowLayout::Axis& axis, std::string_view chunk) {
    std::vector<Coordinate> coordinates;
    coordinates.reserve(axis.dimensions.size());
    for (const int d : axis.dimensions) coordinates.push_back(out_.CoordinateOf(d));
    out_.Unflatten(StrCat(chunk, " * ", axis.width), coordinates);
  }

  void DeclarePlace() {
    out_.Line("constexpr u32 kNear = ", layout_.near_lanes, ";");
    out_.Unflatten("threadIdx.x / kNear",
                   {{{"far", layout_.far_lanes}, {"lane", layout_.kept_lanes}}});
    // The blocks of a cluster are adjacent. Otherwise those that share lines of memory are.
    std::array<Coordinate, 2> grid = {{{"split", layout_.splits}, {"tile", layout_.tiles}}};
    if (layout_.is_resident) std::swap(grid[0], grid[1]);
    out_.Unflatten("block", grid);
    out_.Line("const Place at = {threadIdx.x % kNear, u32(lane), u32(far), ",
              out_.Parameter("kept_lanes", layout_.kept_lanes, "u32"), ", ",
              out_.Parameter("far_lanes", layout_.far_lanes, "u32"), "};");
    out_.Line("const u32 splits = ", out_.Parameter("splits", layout_.splits, "u32"), ";");
    out_.Line("const bool is_owner = at.far == 0 && at.near == 0;");
    out_.Line("const Index kept = tile * at.kept_lanes + lane;");
    out_.Line("const bool has_row = kept < ", out_.Parameter("kept_chunks", layout_.kept.chunks),
              ";");
    out_.Line("const Index end = has_row ? ", out_.Parameter("row_chunks", layout_.row.chunks),
              " : 0;");
    UnflattenAxis(layout_.kept, "kept");
  }

  void DeclareFolders() {
    for (size_t i = 0; i < nest_.program.code.size(); ++i) {
      const Instruction& reduction = nest_.program.code[i];
      if (!reduction.reduces()) continue;
      std::string type(TypeName(reduction.dtype));
      // Unsigned sums wrap.
      if (reduction.primitive == Primitive::kRowSum && kIntegerTypes.contains(reduction.dtype))
        type.front() = 'u';
      const std::string operation =
          reduction.primitive == Primitive::kRowSum
              ? StrCat("SumOf<", type, ">")
              : StrCat("ExtremeOf<", type,
                       reduction.primitive == Primitive::kRowMax ? ", true>" : ", false>");
      out_.Line("using Fold", i, " = Folder<", operation, ", ", layout_.kept.width, ", kNear>;");
      out_.Line("Fold", i, " fold", i, " = {",
                out_.Parameter(StrCat("identity", i), IdentityOf(reduction), type), "};");
      out_.Line("__shared__ Fold", i, "::Totals handed", i, "[", layout_.is_resident ? 1 : 2, "][",
                most_threads(), " / kNear];");
    }
  }

  // Loads the inputs that are the same all along a row, as "fixed<i>[j]".
  void LoadFixedInputs() {
    if (nest_.inputs.size() > kMaxFusedOperands) return;  // Registers are short.
    for (const Instruction& load : nest_.program.code) {
      const size_t i = load.immediate;
      if (load.primitive != Primitive::kLoad || !nest_.IsOnePerRow(nest_.inputs[i]) ||
          std::ranges::count(fixed_, i) > 0)
        continue;
      const Affine offset = {.steps = nest_.inputs[i].strides};
      const std::string name = StrCat("in", i);
      const std::string_view type = TypeName(load.dtype);
      out_.Line(type, " fixed", i, "[", layout_.kept.width, "] = {};");
      const std::string first = out_.Value(name, offset);
      out_.Line("if (has_row) { FOR(j, ", layout_.kept.width, ") fixed", i, "[j] = ((const ", type,
                "*)inputs[", i, "])[Offset(", first, " + j * ",
                out_.Step(name, offset, layout_.chunking.dimension), ")]; }");
      fixed_.push_back(i);
    }
  }

  void ProvideFixedInputs(ChunkWriter& chunks) const {
    for (const size_t i : fixed_)
      chunks.Provide(i, StrCat("fixed", i, "[j % ", layout_.kept.width, "]"));
  }

  // Gives the thread its chunks of a row, in a round that is counted from the row's start.
  ChunkWriter Locate(std::string_view round) {
    ChunkWriter chunks(out_, layout_.chunking);
    out_.Line("FOR(u, kChunks) {");
    out_.Line("const Index chunk = ((", round,
              " * at.far_lanes + far) * kChunks + u) * kNear + at.near;");
    UnflattenAxis(layout_.row, "chunk");
    chunks.Locate("chunk < end");
    out_.Line("}");
    ProvideFixedInputs(chunks);
    return chunks;
  }

  void WritePhases() {
    out_.Line("{");
    ChunkWriter chunks = Locate("split");
    for (int phase = 0; phase <= LastPhase(nest_); ++phase) {
      const ChunkWriter::Work work = WorkOf(phase, phase);
      chunks.KeepFor(work, WorkOf(phase + 1, LastPhase(nest_)));
      chunks.Run(work);
      if (work.reductions.empty()) continue;
      ForEach(work, "fold#.Hand(terms#, at, handed#[0]);");
      out_.Line("if (at.far_lanes > 1) __syncthreads();");
      ForEach(work, "fold#.Collect(at, handed#[0]);");
      if (!is_cluster()) continue;
      ForEach(work, "__shared__ Fold#::Totals own#[32];");
      ForEach(work, "if (is_owner) own#[at.kept] = fold#.total;");
      out_.Line("SyncCluster();");
      ForEach(work, "fold#.CollectCluster(own# + at.kept, splits);");
    }
    out_.Line("}");
  }

  void BeginRounds(const std::string& count) {
    out_.Line("#pragma unroll 1");
    out_.Line("for (u32 round = 0, rounds = ", count, "; round < rounds; ++round) {");
  }

  // The two halves of the shared memory take turns, so one barrier a round is enough.
  void EndRounds(const ChunkWriter::Work& work) {
    out_.Line("if (at.far_lanes > 1) __syncthreads();");
    out_.Line("if (is_owner) {");
    ForEach(work, "fold#.Collect(at, handed#[round % 2]);");
    ForEach(work, "fold#.EndRound(round, round + 1 == rounds, earlier#);");
    out_.Line("}");
    out_.Line("}");
  }

  // A block reduces one split of a tile of rows, and the last to finish combines the splits.
  void WriteRounds() {
    const ChunkWriter::Work work = WorkOf(0, 0);
    const int64_t all_rounds = DivideUp(layout_.row.chunks, layout_.span() * layout_.far_lanes);
    ForEach(work, "Fold#::Totals earlier#[Fold#::kLevels];");
    const std::string each = out_.Parameter("rounds", layout_.rounds);
    BeginRounds(StrCat("min(", each, ", ", out_.Parameter("all_rounds", all_rounds), " - split * ",
                       each, ")"));
    Locate("(split * p.rounds + round)").Run(work);
    ForEach(work, "fold#.Hand(terms#, at, handed#[round % 2]);");
    EndRounds(work);

    out_.Line("if (splits > 1) {");
    for (const int32_t i : work.reductions) {
      out_.Line("auto* partials", i, " = (Fold", i, "::Totals*)((u8*)scratch + ",
                out_.Parameter(StrCat("partials", i), scratch_bytes_, "u64"),
                ") + u64(tile) * splits * at.kept_lanes + at.kept;");
      scratch_bytes_ +=
          RoundUp(layout_.tiles * layout_.splits * layout_.kept_lanes * layout_.kept.width *
                      static_cast<int64_t>(SizeOf(nest_.program.code[i].dtype)),
                  kVectorBytes);
    }
    ForEach(work, "if (is_owner) partials#[u64(split) * at.kept_lanes] = fold#.total;");
    out_.Line("if (!IsLastToFinish(counters + tile, splits)) return;");
    out_.Line("constexpr u32 kEach = ", RowLayout::kSplitsAtOnce, ";");
    BeginRounds("(splits - 1) / (kEach * kNear * at.far_lanes) + 1");
    out_.Line("const u32 first = ((round * at.far_lanes + at.far) * kNear + at.near) * kEach;");
    ForEach(work, "fold#.HandSplits<kEach>(partials#, first, splits, at, handed#[round % 2]);");
    EndRounds(work);
    out_.Line("}");
  }

  void WriteRowOutputs() {
    ChunkWriter::Work work;
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      if (nest_.IsOnePerRow(nest_.outputs[i])) work.outputs.push_back(i);
    }
    if (work.outputs.empty()) return;
    out_.Line("if (is_owner && has_row", is_cluster() ? " && split == 0" : "", ") {");
    UnflattenAxis(layout_.row, "0");
    ChunkWriter chunks(out_,
                       {.dimension = layout_.chunking.dimension, .width = layout_.kept.width});
    out_.Line("FOR(u, kChunks) {");
    chunks.Locate("true");
    out_.Line("}");
    ProvideFixedInputs(chunks);
    chunks.Run(work);
    out_.Line("}");
  }

  const LoopNest& nest_;
  const RowLayout layout_;
  const std::vector<int> phases_;
  LoopWriter out_;
  std::vector<size_t> fixed_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

std::optional<Function> RowKernel(const LoopNest& nest, const Target& target) {
  std::optional<RowLayout> layout = ChooseRowLayout(nest, target);
  if (!layout) return std::nullopt;
  return RowWriter(nest, *std::move(layout)).Write();
}

std::optional<Function> GeneratePrologue(const LoopNest& nest, int threads) {
  LoopNest rows = nest;
  rows.row = AxisBit(1);
  std::optional<RowLayout> layout = LayoutInOneBlock(rows, threads);
  if (!layout) return std::nullopt;
  return RowWriter(rows, *std::move(layout)).Write();
}

}  // namespace doppio::cuda
