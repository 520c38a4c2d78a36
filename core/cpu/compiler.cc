#include "doppio/core/cpu/compiler.h"

#include <algorithm>
#include <map>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/selection.h"
#include "doppio/core/cpu/traffic.h"

namespace doppio::cpu {
namespace {

// Each one triples the routines.
constexpr size_t kMaxSpecializedMasks = 2;

// Hands out the slots, which all routines of a loop share.
class SlotTable {
 public:
  explicit SlotTable(CompiledLoop& loop) : loop_(loop) {}

  int32_t NewUniform() { return New(kGranule); }
  int32_t NewTile(int64_t size) {
    return New(RoundUp(loop_.tiling.capacity() * size, kGranule) + kGranule);
  }

  // One slot for each source, whichever routine asks, so that its buffer outlives a tile.
  int32_t ForSource(const Instruction& source, Variation variation) {
    const auto [entry, is_new] = sources_.try_emplace({source.primitive, source.immediate});
    int32_t& slot = entry->second;
    if (is_new) {
      slot = variation == Variation::kByElement ? NewTile(SizeOf(source.dtype)) : NewUniform();
    }
    return slot;
  }

  int32_t ForOutput(size_t output) {
    if (output >= outputs_.size()) outputs_.resize(output + 1, -1);
    if (outputs_[output] < 0) outputs_[output] = NewTile(loop_.outputs[output].size);
    return outputs_[output];
  }

  // A register serves one element size, so an op can overwrite its own argument.
  int32_t TakeRegister(int64_t size) {
    for (Register& held : registers_) {
      if (held.size == size && std::exchange(held.is_free, false)) return held.slot;
    }
    return registers_.emplace_back(Register{NewTile(size), size, false}).slot;
  }

  void Release(int32_t slot) {
    for (Register& held : registers_) held.is_free = held.is_free || held.slot == slot;
  }

 private:
  struct Register {
    int32_t slot;
    int64_t size;
    bool is_free;
  };

  int32_t New(int64_t bytes) {
    loop_.buffer_offsets.push_back(std::exchange(loop_.buffer_bytes, loop_.buffer_bytes + bytes));
    return static_cast<int32_t>(loop_.buffer_offsets.size() - 1);
  }

  CompiledLoop& loop_;
  std::map<std::pair<Primitive, uint64_t>, int32_t> sources_;
  std::vector<int32_t> outputs_;
  std::vector<Register> registers_;
};

std::vector<Variation> VariationsOf(const Program& program, const std::vector<Operand>& inputs) {
  std::vector<Variation> variations;
  variations.reserve(program.code.size());
  for (const Instruction& instruction : program.code) {
    Variation variation = Variation::kNever;
    if (instruction.primitive == Primitive::kLoad) {
      const Layout layout = inputs[instruction.immediate].layout;
      if (layout == Layout::kUniform) variation = Variation::kByTile;
      if (layout > Layout::kUniform) variation = Variation::kByElement;
    }
    if (instruction.primitive == Primitive::kIndex || instruction.primitive == Primitive::kMask) {
      variation = Variation::kByElement;
    }
    for (const int32_t arg : instruction.args) {
      if (arg >= 0) variation = std::max(variation, variations[arg]);
    }
    variations.push_back(variation);
  }
  return variations;
}

class RoutineBuilder {
 public:
  RoutineBuilder(const Program& program, Reduction reduction, CompiledLoop& loop, SlotTable& table)
      : program_(program),
        loop_(loop),
        table_(table),
        variations_(VariationsOf(program, loop.inputs)),
        operations_(SelectOperations(program, variations_)),
        values_(program.code.size()),
        stored_(program.results.size() - (reduction == Reduction::kNone ? 0 : 1)),
        reduction_(reduction) {}

  Routine Build() && {
    FindUses();
    routine_.sinks.resize(stored_);
    for (int32_t i = 0; i < std::ssize(operations_); ++i) {
      if (operations_[i].is_needed) operations_[i].function ? AddStep(i) : AddSource(i);
    }
    for (size_t output = 0; output < program_.results.size(); ++output) Finish(output);
    return std::move(routine_);
  }

 private:
  struct Value {
    int32_t slot = 0;
    int32_t last_use = 0;
    int32_t uses = 0;
    int32_t output = -1;  // The output in whose slot it is computed.
  };

  bool Varies(int32_t value) const { return variations_[value] == Variation::kByElement; }
  // Whether its slot has all of a tile's elements once the ops have run.
  bool IsDense(int32_t value) const {
    return Varies(value) &&
           (operations_[value].function != nullptr || !loop_.tiling.goes_by_rows());
  }
  Routine& RoutineOf(int32_t value) {
    return variations_[value] == Variation::kNever ? loop_.prologue : routine_;
  }

  void FindUses() {
    for (int32_t i = 0; i < std::ssize(operations_); ++i) {
      for (int k = 0; k < operations_[i].arity; ++k) {
        values_[operations_[i].args[k]].last_use = i;
        ++values_[operations_[i].args[k]].uses;
      }
    }
    for (int32_t output = 0; output < std::ssize(program_.results); ++output) {
      const int32_t result = program_.results[output];
      Value& value = values_[result];
      value.last_use = static_cast<int32_t>(values_.size());
      ++value.uses;
      if (Varies(result) && operations_[result].function && value.output < 0) value.output = output;
    }
  }

  uint64_t InputsReadAfter(int32_t position) const {
    uint64_t inputs = 0;
    for (int32_t i = 0; i < std::ssize(operations_); ++i) {
      const Instruction& source = program_.code[i];
      if (source.primitive == Primitive::kLoad && Varies(i) && values_[i].last_use > position)
        inputs |= InputBit(source.immediate);
    }
    return inputs;
  }

  void AddCursor(int32_t slot, DType dtype) {
    std::vector<Cursor>& cursors = routine_.cursors;
    if (std::ranges::count(cursors, slot, &Cursor::slot) == 0)
      cursors.push_back({slot, static_cast<int32_t>(SizeOf(dtype))});
  }

  void AddSource(int32_t i) {
    const Instruction& source = program_.code[i];
    values_[i].slot = table_.ForSource(source, variations_[i]);
    RoutineOf(i).sources.push_back(
        {source.primitive, static_cast<int32_t>(source.immediate), values_[i].slot});
    if (Varies(i)) AddCursor(values_[i].slot, source.dtype);
  }

  void AddStep(int32_t i) {
    const Operation& operation = operations_[i];
    VectorOp op{.function = operation.function, .immediate = program_.code[i].immediate};
    for (int k = 0; k < operation.arity; ++k) {
      const Value& arg = values_[operation.args[k]];
      op.args[k] = arg.slot;
      if (!Varies(operation.args[k])) op.uniform_args |= 1U << k;
      if (arg.last_use == i) table_.Release(arg.slot);
    }
    const auto size = static_cast<int64_t>(SizeOf(program_.code[i].dtype));
    if (!Varies(i)) {
      op.uniform_count = static_cast<uint16_t>(kGranule / size);
      op.result = table_.NewUniform();
    } else {
      const int32_t output = values_[i].output;
      op.result = output < 0 ? table_.TakeRegister(size) : table_.ForOutput(output);
      if (output >= 0) AddCursor(op.result, program_.code[i].dtype);
    }
    values_[i].slot = op.result;
    RoutineOf(i).ops.push_back(op);
  }

  void Finish(size_t output) {
    const int32_t result = program_.results[output];
    const Value& value = values_[result];
    const Instruction& instruction = program_.code[result];
    if (output == stored_) {
      const bool is_zero = instruction.primitive == Primitive::kConstant &&
                           instruction.immediate == 0 && reduction_ == Reduction::kSum;
      if (!is_zero) routine_.reduced_slot = IsDense(result) ? value.slot : AddCopy(output);
    } else if (std::cmp_equal(value.output, output)) {
      routine_.sinks[output] = {value.slot, true, InputsReadAfter(result), value.uses > 1};
    } else if (IsDense(result) && stored_ == 1) {
      routine_.sinks[output] = {value.slot, false};
    } else {
      routine_.sinks[output] = {AddCopy(output), true,
                                InputsReadAfter(static_cast<int32_t>(values_.size()) - 1)};
    }
  }

  int32_t AddCopy(size_t output) {
    const int32_t result = program_.results[output];
    const DType dtype = program_.code[result].dtype;
    routine_.ops.push_back({.function = FindArithmetic(Primitive::kLoad, dtype, dtype),
                            .result = table_.ForOutput(output),
                            .uniform_args = !Varies(result),
                            .args = {values_[result].slot}});
    AddCursor(table_.ForOutput(output), dtype);
    return table_.ForOutput(output);
  }

  const Program& program_;
  CompiledLoop& loop_;
  SlotTable& table_;
  const std::vector<Variation> variations_;
  const std::vector<Operation> operations_;
  std::vector<Value> values_;
  const size_t stored_;
  const Reduction reduction_;
  Routine routine_;
};

Program WithMask(Program program, int32_t affine, bool value) {
  for (Instruction& instruction : program.code) {
    if (instruction.primitive == Primitive::kMask &&
        std::cmp_equal(instruction.immediate, affine)) {
      instruction = {.primitive = Primitive::kConstant, .dtype = DType::kBool, .immediate = value};
    }
  }
  return Simplify(program);
}

// The program for each routine, having chosen the masks that tell them apart.
std::vector<Program> Specialize(const Program& program, CompiledLoop& loop) {
  std::vector<Program> programs = {program};
  if (loop.tiling.strips() == 1) return programs;
  for (const Instruction& instruction : program.code) {
    if (instruction.primitive != Primitive::kMask) continue;
    if (loop.masks.size() == kMaxSpecializedMasks) break;
    const int32_t affine = loop.masks.emplace_back(static_cast<int32_t>(instruction.immediate));
    for (const Program& mixed : std::exchange(programs, {})) {
      programs.push_back(mixed);
      programs.push_back(WithMask(mixed, affine, true));
      programs.push_back(WithMask(mixed, affine, false));
    }
  }
  return programs;
}

int64_t CutUnit(const CompiledLoop& loop) {
  if (loop.folds != nullptr || loop.tiling.goes_by_rows()) return 0;
  int64_t unit = 1;
  for (const Operand& output : loop.outputs) {
    if (output.layout != Layout::kDense) return 0;
    unit = std::max(unit, kGranule / output.size);
  }
  return unit;
}

}  // namespace

CompiledLoop Compile(const PlainNest& nest, Traffic traffic) {
  CompiledLoop loop{.tiling = Tiling(nest), .moves = &FindMoves()};
  if (nest.reduction != Reduction::kNone) {
    loop.folds = &FindFolds(nest.reduction, nest.outputs.back().dtype);
  }
  for (const Access& input : nest.inputs) loop.inputs.push_back(MakeOperand(loop.tiling, input));
  for (Operand& input : loop.inputs) {
    if (loop.tiling.goes_by_rows() && input.layout == Layout::kStrided && input.strides.back() == 0)
      input.layout = Layout::kUniform;
  }
  for (const Access& output : nest.outputs)
    loop.outputs.push_back(MakeOperand(loop.tiling, output));
  for (const Affine& affine : nest.affines) loop.affines.push_back(MakeOperand(affine));

  loop.cut_unit = CutUnit(loop);

  SlotTable table(loop);
  for (const Program& program : Specialize(nest.program, loop)) {
    loop.routines.push_back(RoutineBuilder(program, nest.reduction, loop, table).Build());
  }
  PlanMemoryTraffic(nest, traffic, loop);
  return loop;
}

}  // namespace doppio::cpu
