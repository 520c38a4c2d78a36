#include "doppio/core/cuda/codegen/loop_writer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <utility>

namespace doppio::cuda {
namespace {

constexpr int64_t kInt32Max = std::numeric_limits<int32_t>::max();

bool FitsInt32(const Shape& sizes, const Strides& steps, int64_t base = 0) {
  double reach = std::abs(static_cast<double>(base));
  for (size_t d = 0; d < sizes.size(); ++d) {
    reach += std::abs(static_cast<double>(steps[d])) * static_cast<double>(sizes[d] - 1);
  }
  return reach <= kInt32Max;
}

int IndexBits(const LoopNest& nest) {
  const auto access_fits = [&](const Access& a) {
    return FitsInt32(nest.sizes, a.strides, a.index_reach);
  };
  const auto affine_fits = [&](const Affine& a) { return FitsInt32(nest.sizes, a.steps, a.base); };
  const bool fits = NumElements(nest.sizes) <= kInt32Max &&
                    std::ranges::all_of(nest.inputs, access_fits) &&
                    std::ranges::all_of(nest.outputs, access_fits) &&
                    std::ranges::all_of(nest.affines, affine_fits);
  return fits ? 32 : 64;
}

}  // namespace

LoopWriter::LoopWriter(const LoopNest& nest) : nest_(nest), index_bits_(IndexBits(nest)) {}

void LoopWriter::Append(std::string_view line) {
  if (line.starts_with('}')) --depth_;
  body_.append(2 * depth_, ' ').append(line).append("\n");
  if (line.ends_with('{')) ++depth_;
}

std::string LoopWriter::Parameter(const std::string& name, int64_t value, std::string_view type) {
  if (names_.insert(name).second) {
    fields_ += StrCat("  alignas(8) ", type, " ", name, ";\n");
    values_.push_back(static_cast<uint64_t>(value));
  }
  return "p." + name;
}

Coordinate LoopWriter::CoordinateOf(int dimension) const {
  return {StrCat("c", dimension), nest_.sizes[dimension]};
}

// Granlund and Montgomery's multiply and shift.
std::string LoopWriter::Quotient(std::string_view dividend, const Coordinate& divisor) {
  const auto size = static_cast<uint64_t>(divisor.size);
  const int shift = static_cast<int>(std::bit_width(size - 1));
  const __uint128_t excess = (__uint128_t{1} << shift) - size;
  const auto magic = static_cast<int64_t>((excess << index_bits_) / size + 1);
  const std::string magic_name = Parameter(divisor.name + "_magic", magic);
  return StrCat("Quotient(", dividend, ", ", magic_name, ", ",
                Parameter(divisor.name + "_shift", shift, "u32"), ")");
}

void LoopWriter::Unflatten(std::string_view position, std::span<const Coordinate> coordinates) {
  if (coordinates.empty()) return;
  std::string rest = StrCat("Index(", position, ")");
  for (size_t i = coordinates.size() - 1; i > 0; --i) {
    const Coordinate& coordinate = coordinates[i];
    const std::string outer = coordinate.name + "_outer";
    Line("const Index ", outer, " = ", Quotient(rest, coordinate), ";");
    Line("const Index ", coordinate.name, " = ", rest, " - ", outer, " * ",
         Parameter(coordinate.name + "_size", coordinate.size), ";");
    rest = outer;
  }
  Line("const Index ", coordinates.front().name, " = ", rest, ";");
}

std::string LoopWriter::Step(const std::string& name, const Affine& function, int dimension) {
  const int64_t step = function.steps[dimension];
  if (step == 0 || step == 1) return StrCat(step);
  return Parameter(StrCat(name, "_step", dimension), step);
}

std::string LoopWriter::Value(const std::string& name, const Affine& function) {
  std::string sum = "Index(0)";
  for (int d = 0; d < std::ssize(function.steps); ++d) {
    if (function.steps[d] != 0) sum += StrCat(" + c", d, " * ", Step(name, function, d));
  }
  return sum;
}

Function LoopWriter::Finish(const Launch& launch, std::string_view more_arguments) && {
  if (values_.empty()) Parameter("unused", 0);  // An empty struct would take a byte.
  return {StrCat("using Index = u", index_bits_, ";\nusing Offset = i", index_bits_, ";\n",
                 "struct Parameters {\n", fields_, "};\n",
                 "INLINE void Run(const void* const* inputs, void* const* outputs, "
                 "const Parameters& p,\n    ",
                 more_arguments, ") {\n", body_, "}\n"),
          std::move(values_), launch, nest_.row != 0};
}

}  // namespace doppio::cuda
