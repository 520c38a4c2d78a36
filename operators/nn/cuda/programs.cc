#include "doppio/operators/nn/cuda/programs.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"

namespace doppio::cuda {
namespace {

Shape AsMatrix(const TensorSpec& spec) {
  return {spec.size() / spec.shape.back(), spec.shape.back()};
}

// Only the inputs in [begin, end) are matrices. The nest does not read the others.
LoopNest NestOver(const KernelSetup& setup, const TensorSpec& spec, Program program, int begin,
                  int end) {
  LoopNest nest = {AsMatrix(spec), std::move(program)};
  for (int i = 0; i < end; ++i) {
    nest.inputs.push_back({StorageOf(setup.input(i).dtype),
                           i >= begin ? setup.input_strides(i) : Strides{0, 0}, setup.alignment()});
  }
  return nest;
}

}  // namespace

Programs ProgramsOf(const KernelSetup& setup) {
  Programs programs = {.has_epilogue = setup.has_arg(kEpilogue)};
  int end = setup.num_inputs();
  if (setup.has_arg(kPrologue)) {
    const Program program = DecodeProgram(setup.arg<Ints>(kPrologue));
    for (const Instruction& instruction : program.code) {
      if (instruction.reads_input()) end = std::min(end, static_cast<int>(instruction.immediate));
    }
    LoopNest nest = NestOver(setup, setup.input(0), program, end, setup.num_inputs());
    nest.outputs = {{setup.input(0).dtype, {nest.sizes[1], 1}}};
    if (std::ranges::any_of(program.code, &Instruction::reduces)) nest.row = AxisBit(1);
    programs.prologue = std::move(nest);
  }

  const TensorSpec& y = setup.output(0);
  Program program = programs.has_epilogue ? DecodeProgram(setup.arg<Ints>(kEpilogue))
                                          : Program{{{Primitive::kLoad, y.dtype}}, {0}};
  uint64_t operands = 0;
  for (const Instruction& instruction : program.code) {
    if (instruction.reads_input()) operands = std::max(operands, instruction.immediate);
  }
  const int begin = end - static_cast<int>(operands);
  for (Instruction& instruction : program.code) {
    if (instruction.reads_input() && instruction.immediate > 0) instruction.immediate += begin - 1;
  }
  const auto output = [&](size_t index, DType dtype) -> Access {
    const auto i = static_cast<int>(index);
    return {dtype, {RowPitch(y.shape, setup.output_strides(i)).value(), 1}, setup.alignment()};
  };
  LoopNest& nest = programs.epilogue = NestOver(setup, y, program, begin, end);
  nest.inputs[0] = output(0, y.dtype);
  programs.first_output = setup.num_outputs() - program.results.size();
  for (const int32_t result : program.results)
    nest.outputs.push_back(
        output(programs.first_output + nest.outputs.size(), program.code[result].dtype));
  return programs;
}

LoopNest FromSums(const Programs& programs, const Epilogue& own) {
  using enum Primitive;
  constexpr DType kWide = DType::kFloat32;
  LoopNest nest = programs.epilogue;
  const DType dtype = std::exchange(nest.inputs[0].dtype, kWide);
  std::vector<Instruction> code;
  const auto add = [&](Primitive primitive, DType of, std::array<int32_t, 3> args,
                       uint64_t bits = 0) {
    code.push_back({primitive, of, args, bits});
    return static_cast<int32_t>(code.size()) - 1;
  };
  const auto leaf = [&](Primitive primitive, DType of, uint64_t bits) {
    return add(primitive, of, {-1, -1, -1}, bits);
  };
  const auto cast = [&](int32_t value, DType to) {
    return dtype == kWide ? value : add(kCast, to, {value, -1, -1});
  };
  int32_t y = leaf(kLoad, kWide, 0);
  const auto add_input = [&](size_t input, int64_t pitch) {
    nest.inputs[input].strides = {pitch, 1};
    y = add(kAdd, kWide, {y, cast(leaf(kLoad, dtype, input), kWide), -1});
  };
  if (own.bias) add_input(2, 0);
  if (own.has_residual()) add_input(3, own.residual_pitch);
  if (own.relu) y = add(kMax, kWide, {y, leaf(kConstant, kWide, 0), -1});
  if (own.relu && std::isfinite(own.ceiling))
    y = add(kMin, kWide, {y, leaf(kConstant, kWide, std::bit_cast<uint32_t>(own.ceiling)), -1});
  y = cast(y, dtype);

  std::vector<int32_t> renamed;
  for (Instruction instruction : nest.program.code) {
    for (int32_t& operand : instruction.operands()) operand = renamed[operand];
    const auto& [primitive, of, args, immediate] = instruction;
    renamed.push_back(primitive == kLoad && immediate == 0 ? y
                                                           : add(primitive, of, args, immediate));
  }
  for (int32_t& result : nest.program.results) result = renamed[result];
  nest.program.code = std::move(code);
  return nest;
}

}  // namespace doppio::cuda
