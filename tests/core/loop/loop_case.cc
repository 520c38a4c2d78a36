#include "doppio/tests/core/loop/loop_case.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <sstream>
#include <unordered_map>

#include "doppio/core/error.h"
#include "doppio/tests/core/loop/reference.h"

namespace doppio::test {
namespace {

constexpr std::byte kGuard{0xA5};
constexpr int64_t kGuardBytes = 2 * kAlignment;
// The longest chain of additions that a tree-shaped sum may have.
constexpr int kMaxSumDepth = 64;

int64_t Place(LoopCase& loop, std::vector<Access>& accesses, Access access, int misalignment) {
  const auto size = static_cast<int64_t>(SizeOf(access.dtype));
  int64_t before = 0;
  int64_t after = 1 + access.index_reach;
  for (size_t d = 0; d < access.strides.size(); ++d) {
    (access.strides[d] < 0 ? before : after) +=
        std::abs(access.strides[d]) * (loop.nest.sizes[d] - 1);
  }
  const int64_t free = std::ssize(loop.memory) + kGuardBytes + before * size;
  const int64_t offset = free - free % int64_t{kAlignment} + misalignment * size;
  loop.memory.resize(offset + after * size + kGuardBytes, kGuard);
  access.alignment = std::min<size_t>(kAlignment, offset & -offset);
  accesses.push_back(std::move(access));
  return offset;
}

std::vector<void*> Addresses(void* base, const std::vector<int64_t>& offsets) {
  std::vector<void*> addresses;
  addresses.reserve(offsets.size());
  for (const int64_t offset : offsets) addresses.push_back(static_cast<std::byte*>(base) + offset);
  return addresses;
}

std::vector<int64_t> AffineValues(const Shape& sizes, const Strides& steps, int64_t base) {
  std::vector<int64_t> values = {base};
  for (size_t d = 0; d < sizes.size(); ++d) {
    for (const int64_t outer : std::exchange(values, {})) {
      for (int64_t i = 0; i < sizes[d]; ++i) values.push_back(outer + i * steps[d]);
    }
  }
  return values;
}

uint64_t Read(std::span<const std::byte> memory, int64_t offset, DType dtype) {
  uint64_t bits = 0;
  std::memcpy(&bits, &memory[offset], SizeOf(dtype));
  return bits;
}

using Column = std::vector<uint64_t>;  // An instruction's value for each element.

Column SourceColumn(const LoopCase& loop, const Instruction& source) {
  const LoopNest& nest = loop.nest;
  Column column;
  if (source.primitive == Primitive::kConstant) {
    column.assign(NumElements(nest.sizes), source.immediate);
  } else if (source.primitive == Primitive::kLoad) {
    for (const int64_t offset : ElementOffsets(nest.sizes, nest.inputs[source.immediate])) {
      column.push_back(
          Read(loop.memory, loop.input_offsets[source.immediate] + offset, source.dtype));
    }
  } else {
    const Affine& affine = nest.affines[source.immediate];
    for (const int64_t value : AffineValues(nest.sizes, affine.steps, affine.base)) {
      column.push_back(source.primitive == Primitive::kMask ? value >= 0 : value);
    }
  }
  return column;
}

std::array<uint64_t, 3> ArgsAt(const std::vector<Column>& columns, const Instruction& instruction,
                               size_t element) {
  std::array<uint64_t, 3> args{};
  for (size_t k = 0; k < args.size() && instruction.args[k] >= 0; ++k) {
    args[k] = columns[instruction.args[k]][element];
  }
  return args;
}

// For each element, the number of its row.
std::vector<int64_t> RowsOf(const LoopNest& nest) {
  Shape kept = nest.sizes;
  for (size_t d = 0; d < kept.size(); ++d) kept[d] = (nest.row & AxisBit(d)) != 0 ? 1 : kept[d];
  Strides steps = ContiguousStrides(kept);
  for (size_t d = 0; d < kept.size(); ++d) steps[d] = kept[d] == 1 ? 0 : steps[d];
  return AffineValues(nest.sizes, steps, 0);
}

Column ReducedColumn(const LoopNest& nest, const Instruction& reduction, const Column& terms) {
  const DType dtype = reduction.dtype;
  const Primitive primitive = reduction.primitive == Primitive::kRowSum   ? Primitive::kAdd
                              : reduction.primitive == Primitive::kRowMax ? Primitive::kMax
                                                                          : Primitive::kMin;
  const std::vector<int64_t> numbers = RowsOf(nest);
  std::vector<Column> rows(numbers.back() + 1);
  for (size_t i = 0; i < terms.size(); ++i) rows[numbers[i]].push_back(terms[i]);
  for (Column& row : rows) {
    for (size_t step = 1; step < row.size(); step *= 2) {
      for (size_t i = 0; i + step < row.size(); i += 2 * step)
        row[i] = *ApplyPrimitive({primitive, dtype}, dtype, {row[i], row[i + step]});
    }
    if (primitive == Primitive::kAdd)
      row[0] = *ApplyPrimitive({primitive, dtype}, dtype, {row[0], 0});
  }
  Column column;
  for (const int64_t number : numbers) column.push_back(rows[number][0]);
  return column;
}

Column IndexedColumn(const LoopCase& loop, const Instruction& load,
                     const std::vector<Column>& columns) {
  const Access& access = loop.nest.inputs[load.immediate];
  Column column;
  for (int64_t offset : AffineValues(loop.nest.sizes, access.strides, 0)) {
    for (size_t k = 0; k < load.operands().size(); ++k)
      offset +=
          static_cast<int64_t>(columns[load.args[k]][column.size()]) * access.index_strides[k];
    column.push_back(
        Read(loop.memory,
             loop.input_offsets[load.immediate] + offset * static_cast<int64_t>(SizeOf(load.dtype)),
             load.dtype));
  }
  return column;
}

std::vector<Column> Evaluate(const LoopCase& loop, std::vector<int32_t>& faults) {
  const std::vector<Instruction>& code = loop.nest.program.code;
  std::vector<Column> columns;
  for (const Instruction& instruction : code) {
    if (instruction.args[0] < 0) {
      columns.push_back(SourceColumn(loop, instruction));
      continue;
    }
    if (instruction.reduces() || instruction.is_indexed()) {
      columns.push_back(instruction.reduces()
                            ? ReducedColumn(loop.nest, instruction, columns[instruction.args[0]])
                            : IndexedColumn(loop, instruction, columns));
      continue;
    }
    Column column(columns.front().size());
    for (size_t i = 0; i < column.size(); ++i) {
      const std::optional<uint64_t> value = ApplyPrimitive(
          instruction, code[instruction.args[0]].dtype, ArgsAt(columns, instruction, i));
      if (!value) faults.push_back(static_cast<int32_t>(instruction.immediate));
      column[i] = value.value_or(0);
    }
    columns.push_back(std::move(column));
  }
  return columns;
}

bool IsTranscendental(const Instruction& instruction) {
  return instruction.primitive > Primitive::kRound;
}

}  // namespace

void LoopCase::AddInput(DType dtype, const Strides& strides, int misalignment) {
  input_offsets.push_back(Place(*this, nest.inputs, {dtype, strides}, misalignment));
}

void LoopCase::AddInput(const Access& access, int misalignment) {
  input_offsets.push_back(Place(*this, nest.inputs, access, misalignment));
}

void LoopCase::AddOutput(DType dtype, const Strides& strides, int misalignment) {
  output_offsets.push_back(Place(*this, nest.outputs, {dtype, strides}, misalignment));
}

int32_t LoopCase::Emit(Primitive primitive, DType dtype, std::array<int32_t, 3> args,
                       uint64_t immediate) {
  nest.program.code.push_back({primitive, dtype, args, immediate});
  return static_cast<int32_t>(nest.program.code.size() - 1);
}

int32_t LoopCase::Reduce(Primitive primitive, int32_t term, const Strides& result) {
  for (size_t d = 0; d < result.size(); ++d) nest.row |= result[d] == 0 ? AxisBit(d) : 0;
  return Emit(primitive, nest.program.code[term].dtype, {term, -1, -1});
}

std::vector<void*> LoopCase::Inputs(void* base) const { return Addresses(base, input_offsets); }
std::vector<void*> LoopCase::Outputs(void* base) const { return Addresses(base, output_offsets); }

std::string Describe(const LoopNest& nest) {
  std::string text = StrCat("sizes ", nest.sizes, ", row ", nest.row);
  for (const Access& input : nest.inputs) text += StrCat("\ninput ", input.dtype, input.strides);
  for (size_t i = 0; i < nest.outputs.size(); ++i) {
    text += StrCat("\noutput ", nest.outputs[i].strides, " of %", nest.program.results[i]);
  }
  for (const Affine& affine : nest.affines) text += StrCat("\naffine ", affine.base, affine.steps);
  int number = 0;
  for (const auto& [primitive, dtype, args, immediate] : nest.program.code) {
    text += StrCat("\n%", number++, " = ", dtype, " primitive ", static_cast<int>(primitive), " ",
                   Shape(args.begin(), std::ranges::find(args, -1)), " ", immediate);
  }
  return text;
}

std::vector<int64_t> ElementOffsets(const Shape& sizes, const Access& access) {
  Strides steps = access.strides;
  for (int64_t& step : steps) step *= static_cast<int64_t>(SizeOf(access.dtype));
  return AffineValues(sizes, steps, 0);
}

ExpectedResult::ExpectedResult(const LoopCase& loop) : loop_(loop) {
  const LoopNest& nest = loop.nest;
  const std::vector<Column> columns = Evaluate(loop, faults_);
  for (size_t output = 0; output < nest.outputs.size(); ++output) {
    const Instruction& result = nest.program.code[nest.program.results[output]];
    const Column& column = columns[nest.program.results[output]];
    const std::vector<int64_t> offsets = ElementOffsets(nest.sizes, nest.outputs[output]);
    std::unordered_map<int64_t, size_t> totals;
    for (size_t i = 0; i < offsets.size(); ++i) {
      Element element = {loop.output_offsets[output] + offsets[i], output, column[i]};
      if (result.reduces()) {
        const auto [total, is_new] = totals.try_emplace(offsets[i], elements_.size());
        if (is_new) elements_.push_back(element);
        const long double term = ToNumber(result.dtype, columns[result.args[0]][i]);
        elements_[total->second].exact += term;
        elements_[total->second].magnitude += std::abs(term);
        continue;
      }
      if (IsTranscendental(result)) {
        const std::array<uint64_t, 3> args = ArgsAt(columns, result, i);
        element.exact = ApplyMath(result.primitive, ToNumber(result.dtype, args[0]),
                                  ToNumber(result.dtype, args[1]));
      }
      elements_.push_back(element);
    }
  }
}

bool ExpectedResult::Accepts(const Element& element, uint64_t bits, double max_ulps) const {
  const LoopNest& nest = loop_.nest;
  const Instruction& result = nest.program.code[nest.program.results[element.output]];
  const DType dtype = result.dtype;
  if (bits == element.bits) return true;
  if (!kFloatTypes.contains(dtype)) return false;
  const long double actual = ToNumber(dtype, bits);
  const long double expected = ToNumber(dtype, element.bits);
  if (std::isnan(actual) && std::isnan(expected)) return true;
  if (!result.reduces()) {
    return IsTranscendental(result) && UlpError(dtype, bits, element.exact) <= max_ulps;
  }
  // The order decides between zeros of either sign, and whether a partial sum overflows.
  if (result.primitive != Primitive::kRowSum) return actual == expected;
  if (std::has_single_bit(nest.row)) return false;
  if (!std::isfinite(ToNumber(dtype, FromNumber(dtype, 2 * element.magnitude)))) {
    return !std::isfinite(actual) || std::isfinite(element.exact);
  }
  const long double roundoff = dtype == DType::kFloat32 ? 0x1p-24 : 0x1p-53;
  return std::abs(actual - element.exact) <= kMaxSumDepth * roundoff * element.magnitude;
}

testing::AssertionResult ExpectedResult::Matches(std::span<const std::byte> memory, int32_t status,
                                                 double max_ulps) const {
  const auto failure = [&] { return testing::AssertionFailure() << Describe(loop_.nest) << '\n'; };
  if (faults_.empty() ? status != 0 : std::ranges::find(faults_, status) == faults_.end()) {
    return failure() << "the status is " << status << " after " << faults_.size() << " faults";
  }
  std::vector<std::byte> rest(memory.begin(), memory.end());
  for (const Element& element : elements_) {
    const DType dtype = loop_.nest.outputs[element.output].dtype;
    const uint64_t bits = Read(memory, element.offset, dtype);
    if (faults_.empty() && !Accepts(element, bits, max_ulps)) {
      return failure() << "output " << element.output << " at byte "
                       << element.offset - loop_.output_offsets[element.output] << " is "
                       << ToNumber(dtype, bits) << " (bits " << bits << "), not "
                       << ToNumber(dtype, element.bits) << " (bits " << element.bits << ")";
    }
    std::memcpy(&rest[element.offset], &loop_.memory[element.offset], SizeOf(dtype));
  }
  if (rest == loop_.memory) return testing::AssertionSuccess();
  return failure() << "stray write at byte "
                   << std::ranges::mismatch(rest, loop_.memory).in1 - rest.begin();
}

}  // namespace doppio::test
