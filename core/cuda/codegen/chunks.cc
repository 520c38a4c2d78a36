#include "doppio/core/cuda/codegen/chunks.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "doppio/core/cuda/codegen/primitives.h"
#include "doppio/core/loop/layout.h"

namespace doppio::cuda {
namespace {

int ElementBytes(const Access& access) { return static_cast<int>(SizeOf(access.dtype)); }

std::string DataOf(const LoopNest& nest, size_t input) {
  return StrCat("((const ", TypeName(nest.inputs[input].dtype), "*)inputs[", input, "])");
}

// The value of a mask at element j of chunk u.
std::string MaskAt(uint64_t affine) { return StrCat("(Offset(affine", affine, "_at[u][j]) >= 0)"); }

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

int WidestElement(const LoopNest& nest, int dimension) {
  int widest = 1;
  for (const auto* operands : {&nest.inputs, &nest.outputs}) {
    for (const Access& access : *operands) {
      if (access.strides[dimension] != 0 && !nest.IsOnePerRow(access))
        widest = std::max(widest, ElementBytes(access));
    }
  }
  return widest;
}

int PieceWidth(const LoopNest& nest, const Access& access, const Chunking& chunking) {
  const int aligned_bytes = static_cast<int>(std::min<size_t>(access.alignment, kVectorBytes));
  int width = std::clamp(aligned_bytes / ElementBytes(access), 1, chunking.width);
  for (const int64_t stride : access.index_strides)
    width = static_cast<int>(std::gcd(stride, width));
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
    if (input.strides[chunking.dimension] != 0 && !nest.IsOnePerRow(input))
      chunk_bytes += ElementBytes(input) * chunking.width;
  }
  const int64_t count = std::clamp<int64_t>(bytes / std::max<int64_t>(chunk_bytes, 1), 1, most);
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(count)));
}

ChunkWriter::ChunkWriter(LoopWriter& out, const Chunking& chunking)
    : out_(out),
      nest_(out.nest()),
      chunking_(chunking),
      extents_(Extents(nest_)),
      needs_(FindNeeds(nest_.program)),
      input_needs_(nest_.inputs.size()),
      is_defined_(nest_.inputs.size()),
      is_taken_(needs_.size()),
      is_kept_(needs_.size()) {
  std::vector<bool> is_indexed(nest_.inputs.size());
  for (size_t i = 0; i < needs_.size(); ++i) {
    const Instruction& instruction = nest_.program.code[i];
    if (instruction.is_indexed()) is_indexed[instruction.immediate] = true;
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
    if (IsNeeded(i) || is_indexed[i]) add_operand(StrCat("in", i), nest_.inputs[i]);
  }
  for (size_t i = 0; i < nest_.outputs.size(); ++i) add_operand(StrCat("out", i), nest_.outputs[i]);
  for (size_t i = 0; i < nest_.affines.size(); ++i) {
    const std::string name = StrCat("affine", i);
    const Affine& affine = nest_.affines[i];
    walks_.push_back({name, affine, out_.Parameter(name + "_base", affine.base) + " + "});
  }

  out_.Line("constexpr int kChunks = ", chunking.count, ", kWidth = ", chunking.width, ";");
  out_.Line("bool live[kChunks];");
  out_.Line("i32 fault = 0;");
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

void ChunkWriter::DeclareChunks(const std::string& name, const Access& access, bool is_packed) {
  if (is_packed) {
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

// Where an input is broadcast along the chunk, the compiler merges its equal loads into one.
void ChunkWriter::Load(size_t input) {
  const Access& access = nest_.inputs[input];
  const std::string name = StrCat("in", input);
  const std::string data = DataOf(nest_, input);
  DeclareChunks(name, access, IsPacked(access));
  out_.Line("FOR(u, kChunks) {");
  std::string wanted = "live[u]";
  if (const std::string condition = Condition(input_needs_[input]); condition != "true") {
    out_.Line("bool needed = false;");
    out_.Line("FOR(j, kWidth) needed |= ", condition, ";");
    wanted += " && needed";
  }
  if (IsPacked(access)) {
    out_.Line("if (", wanted, ") ", Pieces(name, access, "Load", data));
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

// Whether an indexed load's indices are the same all over a chunk, which is then packed.
bool ChunkWriter::LoadsWholeChunks(size_t index) const {
  const Instruction& load = nest_.program.code[index];
  const auto is_steady = [&](int32_t i) {
    return (extents_[i] & AxisBit(chunking_.dimension)) == 0;
  };
  return IsPacked(nest_.inputs[load.immediate]) &&
         std::ranges::all_of(load.operands(), is_steady) &&
         nest_.sizes[chunking_.dimension] % chunking_.width == 0 &&
         Condition(needs_[index]) == "true";
}

// Fills "taken<index>[u][j]".
void ChunkWriter::LoadAt(size_t index) {
  const Instruction& load = nest_.program.code[index];
  const Access& access = nest_.inputs[load.immediate];
  const std::string input = StrCat("in", load.immediate);
  std::string shift;
  for (size_t k = 0; k < load.operands().size(); ++k) {
    const int64_t stride = access.index_strides.at(k);
    shift += StrCat(" + Index(v", load.args.at(k), ") * ",
                    stride == 1 ? "1" : out_.Parameter(StrCat(input, "_index", k), stride));
  }
  const std::string data = DataOf(nest_, load.immediate);
  if (LoadsWholeChunks(index)) {
    const int width = PieceWidth(nest_, access, chunking_);
    out_.Line("if (j == 0 && live[u]) { FOR(i, kWidth / ", width, ") taken", index, "[u].Load(i, ",
              data, " + Offset(", input, "_at[u][i * ", width, "]", shift, ")); }");
  } else {
    out_.Line("if (live[u] && (", Condition(needs_[index]), ")) taken", index, "[u][j] = ", data,
              "[Offset(", input, "_at[u][j]", shift, ")];");
  }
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
  if (is_kept_[index]) {
    value = StrCat("kept", index, "[u][j]");
  } else if (!needs_[index].empty()) {
    switch (instruction.primitive) {
      case Primitive::kLoad:
        if (!is_defined_[immediate]) Load(immediate);
        value = StrCat("in", immediate, "[u][j]");
        break;
      case Primitive::kLoadAt:
        if (!is_taken_[index]) LoadAt(index);
        value = StrCat("taken", index, "[u][j]");
        break;
      case Primitive::kRowSum:
      case Primitive::kRowMax:
      case Primitive::kRowMin: value = StrCat("fold", index, "[j]"); break;
      case Primitive::kConstant: value = parameter("constant", type); break;
      case Primitive::kIndex: value = StrCat("Offset(affine", immediate, "_at[u][j])"); break;
      case Primitive::kMask: value = MaskAt(immediate); break;
      default: {
        const auto [a, b, none] = instruction.args;
        const bool shares_divisor = instruction.primitive == Primitive::kDiv &&
                                    instruction.dtype == DType::kFloat32 && VariesAlongTheRow(a) &&
                                    !VariesAlongTheRow(b);
        value = shares_divisor ? StrCat("DivideByShared(v", a, ", v", b, ")")
                               : Expression(nest_.program, instruction);
      }
    }
  }
  out_.Line("const ", type, " v", index, " = ", value, ";");
  if (index == to_keep_) out_.Line("kept", index, "[u][j] = v", index, ";");
  if (instruction.has_fault_code() && !needs_[index].empty()) {
    const auto [a, b, none] = instruction.args;
    out_.Line("if (",
              instruction.primitive == Primitive::kDiv ? StrCat("v", b, " == 0")
                                                       : StrCat("u64(v", a, ") >= u64(v", b, ")"),
              " && live[u] && (", Condition(needs_[index]),
              ")) fault = ", parameter("fault", "i32"), ";");
  }
}

void ChunkWriter::Store(size_t output) {
  const Access& access = nest_.outputs[output];
  const std::string name = StrCat("out", output);
  const std::string data = StrCat("((", TypeName(access.dtype), "*)outputs[", output, "])");
  out_.Line("FOR(u, kChunks) {");
  if (IsPacked(access)) {
    out_.Line("if (live[u]) ", Pieces(name, access, "Store", data));
  } else {
    out_.Line("if (live[u]) { FOR(j, kWidth) ", data, "[Offset(", name, "_at[u][j])] = ", name,
              "[u][j]; }");
  }
  out_.Line("}");
}

// It stops at the results of reductions, and at what is at hand.
std::vector<bool> ChunkWriter::InstructionsFor(const Work& work,
                                               const std::vector<bool>& at_hand) const {
  const std::vector<Instruction>& code = nest_.program.code;
  std::vector<bool> wanted(code.size());
  for (const size_t output : work.outputs) wanted[nest_.program.results[output]] = true;
  for (const int32_t reduction : work.reductions) wanted[code[reduction].args[0]] = true;
  for (size_t i = code.size(); i-- > 0;) {
    if (!wanted[i] || code[i].reduces() || at_hand[i]) continue;
    for (const int32_t operand : code[i].operands()) wanted[operand] = true;
  }
  return wanted;
}

void ChunkWriter::KeepFor(const Work& now, const Work& later) {
  std::vector<bool> at_hand = InstructionsFor(now, is_kept_);
  for (size_t i = 0; i < at_hand.size(); ++i) at_hand[i] = at_hand[i] && VariesAlongTheRow(i);
  const std::vector<bool> wanted = InstructionsFor(later, at_hand);
  std::vector<size_t> taken;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (wanted[i] && at_hand[i]) taken.push_back(i);
  }
  if (taken.size() != 1 || is_kept_[taken[0]]) return;
  const Instruction& instruction = nest_.program.code[taken[0]];
  if (instruction.primitive < Primitive::kExp) return;
  to_keep_ = taken[0];
  out_.Line(TypeName(instruction.dtype), " kept", taken[0], "[kChunks][kWidth];");
}

void ChunkWriter::Run(const Work& work) {
  const std::vector<Instruction>& code = nest_.program.code;
  const std::vector<bool> wanted = InstructionsFor(work, is_kept_);
  // A thread with one element loads each input as it comes to it, so any number fit its registers.
  const bool loads_first = chunking_.count * chunking_.width > 1;
  for (size_t i = 0; i < code.size(); ++i) {
    if (!wanted[i] || needs_[i].empty() || !code[i].reads_input()) continue;
    const size_t input = code[i].immediate;
    if (!code[i].is_indexed() && loads_first && !is_defined_[input]) Load(input);
    if (code[i].is_indexed() && !is_taken_[i])
      DeclareChunks(StrCat("taken", i), nest_.inputs[input], LoadsWholeChunks(i));
  }
  for (const size_t i : work.outputs)
    DeclareChunks(StrCat("out", i), nest_.outputs[i], IsPacked(nest_.outputs[i]));
  for (const int32_t i : work.reductions)
    out_.Line("Fold", i, "::T terms", i, "[kChunks][kWidth];");

  const std::vector<bool> defined_outside = is_defined_;
  out_.Line("FOR(u, kChunks) FOR(j, kWidth) {");
  for (size_t i = 0; i < code.size(); ++i) {
    if (!wanted[i]) continue;
    Compute(i);
    is_taken_[i] = true;
  }
  for (const size_t i : work.outputs) {
    const int32_t result = nest_.program.results[i];
    out_.Line("out", i,
              IsPacked(nest_.outputs[i]) ? StrCat("[u].Set(j, v", result, ");")
                                         : StrCat("[u][j] = v", result, ";"));
  }
  for (const int32_t i : work.reductions)
    out_.Line("terms", i, "[u][j] = live[u] ? v", code[i].args[0], " : fold", i, ".identity;");
  out_.Line("}");
  is_defined_ = defined_outside;
  if (const std::optional<size_t> kept = std::exchange(to_keep_, std::nullopt))
    is_kept_[*kept] = true;
  for (const size_t i : work.outputs) Store(i);
  if (std::ranges::any_of(code, &Instruction::has_fault_code))
    out_.Line("if (fault != 0) *status = fault;");
}

void ChunkWriter::Run() {
  Work work = {.outputs = std::vector<size_t>(nest_.outputs.size())};
  std::iota(work.outputs.begin(), work.outputs.end(), 0);
  Run(work);
}

}  // namespace doppio::cuda
