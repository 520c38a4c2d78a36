#include "doppio/tests/core/loop/signatures.h"

#include <cmath>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "doppio/tests/core/loop/reference.h"

namespace doppio::test {
namespace {

using enum DType;
using enum Primitive;

void AddConversions(std::vector<Signature>& all) {
  const std::pair<DType, DType> both_ways[] = {
      {kUInt8, kInt32},     {kInt8, kInt32},       {kUInt16, kInt32},   {kInt16, kInt32},
      {kInt32, kInt64},     {kInt32, kFloat32},    {kInt32, kFloat64},  {kInt64, kFloat64},
      {kFloat32, kFloat16}, {kFloat32, kBFloat16}, {kFloat32, kFloat64}};
  for (const auto& [a, b] : both_ways) {
    all.push_back({kCast, a, {b}});
    all.push_back({kCast, b, {a}});
  }
  all.push_back({kCast, kUInt8, {kBool}});
  all.push_back({kCastToOdd, kFloat64, {kInt64}});
  all.push_back({kCastToOdd, kFloat32, {kFloat64}});
  for (const DType byte : {kUInt8, kInt8}) {
    all.push_back({kQuantize, byte, {kFloat32, kFloat32, kInt32}});
    all.push_back({kDequantize, kFloat32, {byte, kFloat32, kInt32}});
  }
}

std::vector<Signature> ListSignatures() {
  std::vector<Signature> all;
  const auto add = [&](Primitive first, Primitive last, DTypeSet dtypes, size_t arity) {
    for (int i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
      for (const DType dtype : dtypes.members()) {
        all.push_back({static_cast<Primitive>(i), first == kEq ? kBool : dtype,
                       std::vector<DType>(arity, dtype)});
      }
    }
  };
  const DTypeSet floats = {kFloat32, kFloat64};
  const DTypeSet wide_integers = {kInt32, kInt64};
  add(kAdd, kMul, kIntegerTypes | floats, 2);
  add(kDiv, kDiv, wide_integers | floats, 2);
  add(kMin, kMax, kIntegerTypes | floats, 2);
  add(kNeg, kAbs, floats, 1);
  add(kEq, kLe, kIntegerTypes | floats, 2);
  add(kAnd, kXor, kIntegerTypes | kBoolType, 2);
  add(kShiftRight, kShiftRight, wide_integers, 1);
  add(kSqrt, kCbrt, floats, 1);
  add(kPow, kPow, floats, 2);
  for (const DType dtype : kPlainTypes.members()) {
    all.push_back({kSelect, dtype, {kBool, dtype, dtype}});
  }
  AddConversions(all);
  return all;
}

std::vector<uint64_t> ListSpecialValues(DType dtype) {
  using Float = std::numeric_limits<float>;
  using Double = std::numeric_limits<double>;
  const long double magnitudes[] = {
      // Ties, and what lies next to them.
      0, 0.5, 0.5 - 0x1p-25, 0.5 - 0x1p-54, 1, 1 + 0x1p-8, 1 + 0x1p-11, 1 + 0x3p-11, 1.5, 2, 2.5, 3,
      // The ends of the integer types.
      127, 128, 255, 256, 32767, 32768, 0x1p23 + 1, 0x1p24 + 1, 0x1p31 - 1, 0x1p31, 0x1p32,
      0x1p53L + 1, 0x1p54L + 2, 0x1p63L - 1, 0x1p63,
      // Where exp, sinh and cosh overflow and underflow.
      88.5, 89.25, 100, 709.5, 710.25, 740,
      // The ends of the float types.
      0x1p-25, 0x3p-25, 0x1p-14, 65504, 65519, 65520, Float::denorm_min(), Float::min(),
      Float::max(), Double::denorm_min(), Double::max(), INFINITY, NAN};
  std::set<uint64_t> values;
  for (const long double magnitude : magnitudes) {
    values.insert({FromNumber(dtype, magnitude), FromNumber(dtype, -magnitude)});
  }
  // A NaN whose payload a narrower float has no room for.
  if (dtype == kFloat32) values.insert(0x7F800001);
  return {values.begin(), values.end()};
}

}  // namespace

const std::vector<Signature>& Signatures() {
  static const std::vector<Signature> signatures = ListSignatures();
  return signatures;
}

const std::vector<uint64_t>& SpecialValues(DType dtype) {
  static std::map<DType, std::vector<uint64_t>> known;
  std::vector<uint64_t>& values = known[dtype];
  if (values.empty()) values = ListSpecialValues(dtype);
  return values;
}

}  // namespace doppio::test
