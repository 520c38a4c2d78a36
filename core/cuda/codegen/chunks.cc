#include "doppio/core/cuda/codegen/chunks.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "doppio/core/cuda/codegen/primitives.h"
#include "doppio/core/loop/layout.h"

namespace doppio::cuda {
namespace {

int ElementBytes(const Access& access) { return static_cast<int>(SizeOf(access.dtype)); }

std::string DataOf(const LoopNest& nest, size_t input) {
  return StrCat("((const ", TypeName(nest.inputs[input].dtype), "*)inputs.at[", input, "])");
}

// Whether each skewed chunk is one aligned piece of this input.
bool FollowsLeader(const LoopNest& nest, const Access& access, const Chunking& chunking) {
  const auto is_alike = [&](int64_t stride, int64_t leading) {
    return stride >= 0 && (stride - leading) % chunking.width == 0;
  };
  return access.strides[chunking.dimension] == 1 &&
         access.alignment >= chunking.width * SizeOf(access.dtype) &&
         std::ranges::equal(access.strides, nest.inputs[*chunking.leader].strides, is_alike);
}

// Whether element j of chunk u is needed.
std::string Condition(const Need& need) {
  std::string any = "false";
  for (const MaskValues& values : need) {
    if (values.empty()) return "true";
    any += " || (true";
    for (const auto& [mask, value] : values) any += StrCat(" && ", value ? "" : "!", MaskAt(mask));
    any += ")";
  }
  return any;
}

}  // namespace

std::span<const Access> ReducedOutputs(const LoopNest& nest) {
  if (nest.reduction == Reduction::kNone) return {};
  const bool is_pair =
      nest.outputs.size() > 1 && std::ranges::count(nest.outputs.end()[-2].strides, 0) > 0;
  return std::span(nest.outputs).last(is_pair ? 2 : 1);
}

std::span<const Access> StoredOutputs(const LoopNest& nest) {
  return std::span(nest.outputs).first(nest.outputs.size() - ReducedOutputs(nest).size());
}

std::string InsideRow(LoopWriter& out, const Chunking& chunking) {
  if (!chunking.leader) return "true";
  const Coordinate column = out.CoordinateOf(chunking.dimension);
  return StrCat("Index(", column.name, " + j) < ",
                out.Parameter(column.name + "_size", column.size));
}

std::string MaskAt(uint64_t affine) { return StrCat("(Offset(affine", affine, "_at[u][j]) >= 0)"); }

int WidestElement(const LoopNest& nest, int dimension) {
  int widest = 1;
  for (const std::span<const Access> operands : {std::span(nest.inputs), StoredOutputs(nest)}) {
    for (const Access& access : operands) {
      if (access.strides[dimension] != 0) widest = std::max(widest, ElementBytes(access));
    }
  }
  return widest;
}

int PieceWidth(const LoopNest& nest, const Access& access, const Chunking& chunking) {
  if (chunking.leader) return FollowsLeader(nest, access, chunking) ? chunking.width : 1;
  const int aligned_bytes = static_cast<int>(std::min<size_t>(access.alignment, kVectorBytes));
  int width = std::clamp(aligned_bytes / ElementBytes(access), 1, chunking.width);
  if (chunking.is_flat && IsContiguous(nest.sizes, access.strides)) return width;
  if (access.strides[chunking.dimension] != 1) return 1;
  const int64_t row = nest.sizes[chunking.dimension];
  if (!chunking.is_flat && row % chunking.width != 0) return 1;
  width = static_cast<int>(std::gcd(row, width));
  for (int d = 0; d < std::ssize(access.strides); ++d) {
    while (d != chunking.dimension && access.strides[d] % width != 0) width /= 2;
  }
  return width;
}

int ChunksInFlight(const LoopNest& nest, const Chunking& chunking, int bytes, int most) {
  int64_t chunk_bytes = 0;
  for (const Access& input : nest.inputs) {
    if (input.strides[chunking.dimension] != 0) chunk_bytes += ElementBytes(input) * chunking.width;
  }
  const int64_t count = std::clamp<int64_t>(bytes / std::max<int64_t>(chunk_bytes, 1), 1, most);
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(count)));
}

ChunkWriter::ChunkWriter(LoopWriter& out, const Chunking& chunking)
    : out_(out),
      nest_(out.nest()),
      chunking_(chunking),
      stored_outputs_(StoredOutputs(nest_).size()),
      needs_(FindNeeds(nest_.program)),
      input_needs_(nest_.inputs.size()),
      is_defined_(nest_.inputs.size()) {
  for (size_t i = 0; i < needs_.size(); ++i) {
    const Instruction& instruction = nest_.program.code[i];
    if (instruction.primitive != Primitive::kLoad) continue;
    Need& need = input_needs_[instruction.immediate];
    need.insert(need.end(), needs_[i].begin(), needs_[i].end());
  }
  const auto add_operand = [&](const std::string& name, const Access& access) {
    walks_.push_back({.name = name,
                      .function = {.steps = access.strides},
                      .is_dense = chunking.is_flat && IsContiguous(nest_.sizes, access.strides)});
  };
  for (size_t i = 0; i < nest_.inputs.size(); ++i) {
    if (IsNeeded(i)) add_operand(StrCat("in", i), nest_.inputs[i]);
  }
  for (size_t i = 0; i < stored_outputs_; ++i) add_operand(StrCat("out", i), nest_.outputs[i]);
  for (size_t i = 0; i < nest_.affines.size(); ++i) {
    const std::string name = StrCat("affine", i);
    const Affine& affine = nest_.affines[i];
    walks_.push_back({name, affine, out_.Parameter(name + "_base", affine.base) + " + "});
  }

  out_.Line("constexpr int kChunks = ", chunking.count, ", kWidth = ", chunking.width, ";");
  out_.Line("bool live[kChunks], present[kChunks][kWidth];");
  for (const Walk& walk : walks_) out_.Line("Index ", walk.name, "_at[kChunks][kWidth];");
}

std::string ChunkWriter::First(const Walk& walk) {
  return walk.is_dense ? "position" : walk.base + out_.Value(walk.name, walk.function);
}

void ChunkWriter::Locate(const std::string& live) {
  out_.Line("live[u] = ", live, ";");
  if (chunking_.leader) {
    const Coordinate column = out_.CoordinateOf(chunking_.dimension);
    out_.Line("live[u] &= Offset(", column.name, ") < Offset(",
              out_.Parameter(column.name + "_size", column.size), ");");
  }
  out_.Line("FOR(j, kWidth) {");
  out_.Line("present[u][j] = live[u] && ", InsideRow(out_, chunking_), ";");
  for (const Walk& walk : walks_) {
    const std::string step = out_.Step(walk.name, walk.function, chunking_.dimension);
    out_.Line(walk.name, "_at[u][j] = ", First(walk), " + j * ", step, ";");
  }
  out_.Line("}");
}

void ChunkWriter::UnflattenNest(const std::string& position) {
  std::vector<Coordinate> coordinates(nest_.sizes.size());
  for (int d = 0; d < std::ssize(coordinates); ++d) coordinates[d] = out_.CoordinateOf(d);
  out_.Unflatten(position, coordinates);
}

// Corrects the elements that lie past the end of the chunk's first row, by a jump that depends on
// how far the step to the next row carries.
void ChunkWriter::LocateAcrossTwoRows() {
  const auto remaining = [&](int d) {
    const Coordinate coordinate = out_.CoordinateOf(d);
    return StrCat(out_.Parameter(coordinate.name + "_size", coordinate.size), " - ",
                  coordinate.name);
  };
  const int last = chunking_.dimension;
  out_.Line("const Index left = ", remaining(last), ";");
  // A row can only end at a multiple of this.
  const int64_t unit = std::gcd(nest_.sizes[last], chunking_.width);
  for (const Walk& walk : walks_) {
    if (walk.is_dense) continue;
    const Strides& steps = walk.function.steps;
    int64_t travelled = nest_.sizes[last] * steps[last];
    std::string jump;
    for (int d = last - 1; d >= 0; --d) {
      const std::string value = out_.Parameter(StrCat(walk.name, "_jump", d), steps[d] - travelled);
      jump += d == 0 ? value : StrCat(remaining(d), " > 1 ? ", value, " : ");
      travelled += (nest_.sizes[d] - 1) * steps[d];
    }
    out_.Line("const Index ", walk.name, "_jump = ", jump, ";");
    out_.Line("FOR(j, kWidth) if (j >= ", unit, " && j - j % ", unit, " >= left) ", walk.name,
              "_at[u][j] += ", walk.name, "_jump;");
  }
}

void ChunkWriter::LocateFlat(const std::string& live) {
  UnflattenNest("position");
  Locate(live);
  const int64_t row = nest_.sizes.back();
  if (nest_.sizes.size() == 1 || row % chunking_.width == 0) return;
  if (row + 1 >= chunking_.width) return LocateAcrossTwoRows();
  out_.Line("FOR(j, kWidth) {");
  UnflattenNest("position + j");
  for (const Walk& walk : walks_) {
    if (!walk.is_dense) out_.Line(walk.name, "_at[u][j] = ", First(walk), ";");
  }
  out_.Line("}");
}

bool ChunkWriter::IsPacked(const Access& access) const {
  const int width = PieceWidth(nest_, access, chunking_);
  return width > 1 && width * ElementBytes(access) >= 4;
}

void ChunkWriter::DeclareChunks(const std::string& name, const Access& access) {
  if (IsPacked(access)) {
    out_.Line("Packed<", TypeName(access.dtype), ", kWidth, ",
              PieceWidth(nest_, access, chunking_) * ElementBytes(access), "> ", name,
              "[kChunks] = {};");
  } else {
    out_.Line(TypeName(access.dtype), " ", name, "[kChunks][kWidth] = {};");
  }
}

// The statement that loads or stores chunk u of a packed operand.
std::string ChunkWriter::Pieces(const std::string& name, const Access& access,
                                const std::string& verb, const std::string& data) const {
  const int width = PieceWidth(nest_, access, chunking_);
  return StrCat("{ FOR(i, kWidth / ", width, ") ", name, "[u].", verb, "(i, ", data, " + Offset(",
                name, "_at[u][i * ", width, "])); }");
}

// A skewed chunk may read a neighbouring row, but not past the end of the tensor. Returns whether
// chunk u would.
std::string ChunkWriter::IsCutShort(size_t input) {
  const int64_t extent = ExtentOf(nest_.sizes, nest_.inputs[input].strides).size();
  const std::string name = StrCat("in", input);
  out_.Parameter(name + "_rest", extent % chunking_.width);
  return StrCat(
      name, "_at[u][0] == ", out_.Parameter(name + "_whole", extent - extent % chunking_.width));
}

void ChunkWriter::LoadShortChunk(size_t input) {
  const std::string name = StrCat("in", input);
  out_.Line("bool ", name, "_ends = false;");
  out_.Line("FOR(u, kChunks) ", name, "_ends |= ", IsCutShort(input), ";");
  out_.Line("if (__builtin_expect(", name, "_ends, false)) {");
  DeclareChunks("rest", nest_.inputs[input]);
  out_.Line("FOR(j, kWidth - 1) if (j < p.", name, "_rest) rest[0].Set(j, ", DataOf(nest_, input),
            "[p.", name, "_whole + j]);");
  out_.Line("FOR(u, kChunks) if (", IsCutShort(input), ") ", name, "[u] = rest[0];");
  out_.Line("}");
}

// Where an input is broadcast along the chunk, the compiler merges its equal loads into one.
void ChunkWriter::Load(size_t input) {
  const Access& access = nest_.inputs[input];
  const std::string name = StrCat("in", input);
  const std::string data = DataOf(nest_, input);
  DeclareChunks(name, access);
  out_.Line("FOR(u, kChunks) {");
  std::string wanted = "live[u]";
  if (const std::string condition = Condition(input_needs_[input]); condition != "true") {
    out_.Line("bool needed = false;");
    out_.Line("FOR(j, kWidth) needed |= ", condition, ";");
    wanted += " && needed";
  }
  if (IsPacked(access)) {
    if (chunking_.leader) wanted += StrCat(" && !(", IsCutShort(input), ")");
    out_.Line("if (", wanted, ") ", Pieces(name, access, "Load", data));
  } else {
    const bool may_stick_out = chunking_.leader && access.strides[chunking_.dimension] != 0;
    out_.Line("if (", wanted, ") { FOR(j, kWidth) ", may_stick_out ? "if (present[u][j]) " : "",
              name, "[u][j] = ", data, "[Offset(", name, "_at[u][j])]; }");
  }
  out_.Line("}");
  is_defined_[input] = true;
}

void ChunkWriter::Provide(size_t input, const std::string& element) {
  out_.Line(TypeName(nest_.inputs[input].dtype), " in", input, "[kChunks][kWidth];");
  out_.Line("FOR(u, kChunks) { FOR(j, kWidth) in", input, "[u][j] = ", element, "; }");
  is_defined_[input] = true;
}

void ChunkWriter::Compute(size_t index) {
  const Instruction& instruction = nest_.program.code[index];
  const uint64_t immediate = instruction.immediate;
  const std::string_view type = TypeName(instruction.dtype);
  const auto parameter = [&](std::string_view kind, std::string_view parameter_type) {
    return out_.Parameter(StrCat(kind, index), static_cast<int64_t>(immediate), parameter_type);
  };
  // An operand that a mask always throws away is not computed, but its kSelect names it.
  std::string value = "0";
  if (!needs_[index].empty()) {
    switch (instruction.primitive) {
      case Primitive::kLoad:
        if (!is_defined_[immediate]) Load(immediate);
        value = StrCat("in", immediate, "[u][j]");
        break;
      case Primitive::kConstant: value = parameter("constant", type); break;
      case Primitive::kIndex: value = StrCat("Offset(affine", immediate, "_at[u][j])"); break;
      case Primitive::kMask: value = MaskAt(immediate); break;
      default: value = Expression(nest_.program, instruction);
    }
  }
  out_.Line("const ", type, " v", index, " = ", value, ";");
  if (instruction.primitive == Primitive::kDiv && kIntegerTypes.contains(instruction.dtype)) {
    out_.Line("if (v", instruction.args[1], " == 0 && present[u][j] && (", Condition(needs_[index]),
              ")) fault = ", parameter("fault", "i32"), ";");
  }
}

void ChunkWriter::Store(size_t output) {
  const Access& access = nest_.outputs[output];
  const std::string name = StrCat("out", output);
  const std::string data = StrCat("((", TypeName(access.dtype), "*)outputs.at[", output, "])");
  out_.Line("FOR(u, kChunks) {");
  if (IsPacked(access)) {
    out_.Line("if (live[u]) ", Pieces(name, access, "Store", data));
  } else {
    out_.Line("if (live[u]) { FOR(j, kWidth) ", data, "[Offset(", name, "_at[u][j])] = ", name,
              "[u][j]; }");
  }
  out_.Line("}");
}

void ChunkWriter::Run(const std::string& reduce) {
  // A thread with one element loads each input as it comes to it, so any number fit its registers.
  if (chunking_.count * chunking_.width > 1) {
    std::vector<size_t> skewed;
    for (size_t i = 0; i < nest_.inputs.size(); ++i) {
      if (!IsNeeded(i) || is_defined_[i]) continue;
      Load(i);
      if (chunking_.leader && IsPacked(nest_.inputs[i])) skewed.push_back(i);
    }
    for (const size_t i : skewed) LoadShortChunk(i);
  }
  for (size_t i = 0; i < stored_outputs_; ++i) DeclareChunks(StrCat("out", i), nest_.outputs[i]);

  const std::vector<int32_t>& results = nest_.program.results;
  out_.Line("i32 fault = 0;");
  out_.Line("FOR(u, kChunks) FOR(j, kWidth) {");
  for (size_t i = 0; i < needs_.size(); ++i) Compute(i);
  for (size_t i = 0; i < stored_outputs_; ++i) {
    if (IsPacked(nest_.outputs[i])) {
      out_.Line("out", i, "[u].Set(j, v", results[i], ");");
    } else {
      out_.Line("out", i, "[u][j] = v", results[i], ";");
    }
  }
  for (size_t i = stored_outputs_; i < results.size(); ++i) {
    out_.Line("{ constexpr int r = ", i - stored_outputs_, "; const auto term = v", results[i],
              "; ", reduce, " }");
  }
  out_.Line("}");
  for (size_t i = 0; i < stored_outputs_; ++i) Store(i);
  out_.Line("if (fault != 0) *status = fault;");
}

}  // namespace doppio::cuda
