#include "doppio/core/cuda/codegen/chunks.h"

#include <algorithm>
#include <bit>

#include "doppio/core/cuda/codegen/primitives.h"

namespace doppio::cuda {
namespace {

int ElementBytes(const Access& access) { return static_cast<int>(SizeOf(access.dtype)); }

// All but a reduced one.
std::span<const Access> StoredOutputs(const LoopNest& nest) {
  return std::span(nest.outputs).first(nest.outputs.size() - (nest.reduction != Reduction::kNone));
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
  const int aligned_bytes = static_cast<int>(std::min<size_t>(access.alignment, kVectorBytes));
  int width = std::clamp(aligned_bytes / ElementBytes(access), 1, chunking.width);
  if (chunking.is_flat && IsContiguous(nest.sizes, access.strides)) return width;
  if (access.strides[chunking.dimension] != 1) return 1;
  if (nest.sizes[chunking.dimension] % chunking.width != 0) return 1;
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
  out_.Line("bool live[kChunks];");
  for (const Walk& walk : walks_) out_.Line("Index ", walk.name, "_at[kChunks][kWidth];");
}

std::string ChunkWriter::First(const Walk& walk) {
  return walk.is_dense ? "position" : walk.base + out_.Value(walk.name, walk.function);
}

void ChunkWriter::Locate(const std::string& live) {
  out_.Line("live[u] = ", live, ";");
  out_.Line("FOR(j, kWidth) {");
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

// Corrects the elements that lie past the end of the chunk's first row.
void ChunkWriter::LocateAcrossTwoRows() {
  const Coordinate column = out_.CoordinateOf(chunking_.dimension);
  out_.Line("const Index left = ", out_.Parameter(column.name + "_size", column.size), " - ",
            column.name, ";");
  out_.Line("{");
  UnflattenNest("position + left");
  out_.Line("FOR(j, kWidth) {");
  for (const Walk& walk : walks_) {
    if (walk.is_dense) continue;
    const std::string step = out_.Step(walk.name, walk.function, chunking_.dimension);
    out_.Line("if (j > 0 && j >= left) ", walk.name, "_at[u][j] = ", First(walk),
              " + (j - left) * ", step, ";");
  }
  out_.Line("}");
  out_.Line("}");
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

// Where an input is broadcast along the chunk, the compiler merges its equal loads into one.
void ChunkWriter::Load(size_t input) {
  const Access& access = nest_.inputs[input];
  const std::string name = StrCat("in", input);
  const std::string data = StrCat("((const ", TypeName(access.dtype), "*)inputs.at[", input, "])");
  DeclareChunks(name, access);
  out_.Line("FOR(u, kChunks) {");
  std::string wanted = "live[u]";
  if (const std::string condition = Condition(input_needs_[input]); condition != "true") {
    out_.Line("bool needed = false;");
    out_.Line("FOR(j, kWidth) needed |= ", condition, ";");
    wanted += " && needed";
  }
  if (IsPacked(access)) {
    out_.Line("if (", wanted, ") ", name, "[u].Load(", data, " + Offset(", name, "_at[u][0]));");
  } else {
    out_.Line("if (", wanted, ") { FOR(j, kWidth) ", name, "[u][j] = ", data, "[Offset(", name,
              "_at[u][j])]; }");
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
    out_.Line("if (v", instruction.args[1], " == 0 && live[u] && (", Condition(needs_[index]),
              ")) fault = ", parameter("fault", "i32"), ";");
  }
}

void ChunkWriter::Store(size_t output) {
  const Access& access = nest_.outputs[output];
  const std::string name = StrCat("out", output);
  const std::string data = StrCat("((", TypeName(access.dtype), "*)outputs.at[", output, "])");
  out_.Line("FOR(u, kChunks) {");
  if (IsPacked(access)) {
    out_.Line("if (live[u]) ", name, "[u].Store(", data, " + Offset(", name, "_at[u][0]));");
  } else {
    out_.Line("if (live[u]) { FOR(j, kWidth) ", data, "[Offset(", name, "_at[u][j])] = ", name,
              "[u][j]; }");
  }
  out_.Line("}");
}

void ChunkWriter::Run(const std::string& reduce) {
  // A thread with one element loads each input as it comes to it, so any number fit its registers.
  if (chunking_.count * chunking_.width > 1) {
    for (size_t i = 0; i < nest_.inputs.size(); ++i) {
      if (IsNeeded(i) && !is_defined_[i]) Load(i);
    }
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
  if (!reduce.empty()) {
    out_.Line("const auto term = v", results.back(), ";");
    out_.Line(reduce);
  }
  out_.Line("}");
  for (size_t i = 0; i < stored_outputs_; ++i) Store(i);
  out_.Line("if (fault != 0) *status = fault;");
}

}  // namespace doppio::cuda
