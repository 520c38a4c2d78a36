// Steps for arithmetic, comparisons, logic and selection.

#include <atomic>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/arithmetic.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using enum Primitive;

template <Primitive kPrimitive>
struct BinaryOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b) const {
    return Binary<kPrimitive>(a, b);
  }
};

template <Primitive kPrimitive>
struct CompareOp {
  template <class D, class V>
  HWY_INLINE auto operator()(D /*d*/, V a, V b) const {
    const Like<hwy::MakeUnsigned<hn::TFromV<V>>, V> bits;
    const auto holds = hn::RebindMask(bits, Compare<kPrimitive>(a, b));
    return Narrow<uint8_t>(hn::IfThenElseZero(holds, hn::Set(bits, 1)));
  }
};

struct SelectOp {
  template <class D, class B, class V>
  HWY_INLINE V operator()(D d, B condition, V if_true, V if_false) const {
    return hn::IfThenElse(hn::Eq(Widen(d, condition), hn::Zero(d)), if_false, if_true);
  }

  template <class D, class B>
  static HWY_INLINE auto Widen(D d, B bytes) {
    if constexpr (sizeof(hn::TFromD<D>) == 1) {
      return bytes;
    } else if constexpr (sizeof(hn::TFromD<D>) == 8) {
      return hn::PromoteTo(d, hn::PromoteTo(hn::Rebind<uint32_t, D>(), bytes));
    } else {
      return hn::PromoteTo(d, bytes);
    }
  }
};

// kLoad, and kNeg and kAbs on a float's bits.
template <Primitive kPrimitive>
struct BitsOp {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V x) const {
    const V sign = hn::Set(d, hn::TFromD<D>{1} << (8 * sizeof(hn::TFromD<D>) - 1));
    if constexpr (kPrimitive == kNeg) return hn::Xor(x, sign);
    if constexpr (kPrimitive == kAbs) return hn::AndNot(sign, x);
    return x;
  }
};

struct ShiftOp {
  int bits;
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V x) const {
    return hn::ShiftRightSame(x, bits);
  }
};

template <class T>
void ShiftRight(const VectorOp& op, const Pass& pass) {
  Apply<T>(ShiftOp{static_cast<int>(op.immediate)}, op, pass, Arg<T>(op, pass, 0));
}

template <class T>
void Constant(const VectorOp& op, const Pass& pass) {
  const hn::ScalableTag<T> d;
  const auto value = hn::Set(d, static_cast<T>(op.immediate));
  T* result = static_cast<T*>(pass.slots[op.result]);
  for (size_t i = 0; i < pass.count; i += hn::Lanes(d)) hn::StoreU(value, d, result + i);
}

void Report(const VectorOp& op, const Pass& pass) {
  std::atomic_ref(*pass.status)
      .store(static_cast<int32_t>(op.immediate), std::memory_order_relaxed);
}

// What lies past the count is padding, and raises no fault.
template <class T>
void ReportZeroDivisor(const VectorOp& op, const Pass& pass) {
  const hn::ScalableTag<T> d;
  const Arg<T> divisor(op, pass, 1);
  auto zeros = hn::FirstN(d, 0);
  size_t i = 0;
  for (; i + hn::Lanes(d) < pass.count; i += hn::Lanes(d)) {
    zeros = hn::Or(zeros, hn::Eq(divisor.At(d, i), hn::Zero(d)));
  }
  zeros =
      hn::Or(zeros, hn::And(hn::FirstN(d, pass.count - i), hn::Eq(divisor.At(d, i), hn::Zero(d))));
  if (!hn::AllFalse(d, zeros)) Report(op, pass);
}

void CheckIndex(const VectorOp& op, const Pass& pass) {
  const hn::ScalableTag<int64_t> d;
  const Arg<int64_t> indices(op, pass, 0);
  const auto size = Arg<int64_t>(op, pass, 1).At(d, 0);
  auto* result = static_cast<int64_t*>(pass.slots[op.result]);
  auto faults = hn::FirstN(d, 0);
  for (size_t i = 0; i < pass.count; i += hn::Lanes(d)) {
    const auto index = indices.At(d, i);
    const auto is_inside = hn::AndNot(hn::Lt(index, hn::Zero(d)), hn::Lt(index, size));
    faults = hn::Or(faults, i + hn::Lanes(d) <= pass.count
                                ? hn::Not(is_inside)
                                : hn::AndNot(is_inside, hn::FirstN(d, pass.count - i)));
    hn::StoreU(hn::IfThenElseZero(is_inside, index), d, result + i);
  }
  if (!hn::AllFalse(d, faults)) Report(op, pass);
}

// A float64 quotient of two int32 is close enough to truncate exactly.
struct DivideInt32Op {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b) const {
    const Like<double, V> wide;
    const V divisor = hn::IfThenElse(hn::Eq(b, Splat(b, 0)), Splat(b, 1), b);
    const auto quotient = hn::Div(hn::PromoteTo(wide, a), hn::PromoteTo(wide, divisor));
    const V negated = As<int32_t>(hn::Zero(Like<uint32_t, V>()) - As<uint32_t>(a));
    return hn::IfThenElse(hn::Eq(b, Splat(b, -1)), negated, Float64ToInt32(quotient));
  }
};

void DivideInt32(const VectorOp& op, const Pass& pass) {
  ReportZeroDivisor<int32_t>(op, pass);
  Apply<int32_t, double>(DivideInt32Op(), op, pass, Arg<int32_t>(op, pass, 0),
                         Arg<int32_t>(op, pass, 1));
}

// No instruction set divides vectors of int64.
void DivideInt64(const VectorOp& op, const Pass& pass) {
  ReportZeroDivisor<int64_t>(op, pass);
  const hn::CappedTag<int64_t, 1> d;
  const Arg<int64_t> dividends(op, pass, 0);
  const Arg<int64_t> divisors(op, pass, 1);
  auto* result = static_cast<int64_t*>(pass.slots[op.result]);
  for (size_t i = 0; i < pass.count; ++i) {
    const int64_t a = hn::GetLane(dividends.At(d, i));
    const int64_t b = hn::GetLane(divisors.At(d, i));
    result[i] = b == 0 || b == -1 ? static_cast<int64_t>(-static_cast<uint64_t>(a)) : a / b;
  }
}

template <Primitive kPrimitive, class T>
constexpr VectorFunction kBinary = Map<BinaryOp<kPrimitive>, T, T, T>;
template <Primitive kPrimitive, class T>
constexpr VectorFunction kComparison = Map<CompareOp<kPrimitive>, uint8_t, T, T>;

// The primitives to which an element is only bits.
template <class T>
VectorFunction FindForWidth(Primitive primitive) {
  if constexpr (sizeof(T) >= 4) {
    if (primitive == kNeg) return Map<BitsOp<kNeg>, T, T>;
    if (primitive == kAbs) return Map<BitsOp<kAbs>, T, T>;
    if (primitive == kShiftRight) return ShiftRight<T>;
  }
  switch (primitive) {
    case kLoad: return Map<BitsOp<kLoad>, T, T>;
    case kConstant: return Constant<T>;
    case kSelect: return Map<SelectOp, T, uint8_t, T, T>;
    case kAnd: return kBinary<kAnd, T>;
    case kOr: return kBinary<kOr, T>;
    case kXor: return kBinary<kXor, T>;
    default: return nullptr;
  }
}

template <class T>
VectorFunction FindForNumber(Primitive primitive) {
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  using Wrapping = std::conditional_t<kIsFloat, T, hwy::MakeUnsigned<T>>;
  switch (primitive) {
    case kAdd: return kBinary<kAdd, Wrapping>;
    case kSub: return kBinary<kSub, Wrapping>;
    case kMul: return kBinary<kMul, Wrapping>;
    case kMin: return kBinary<kMin, T>;
    case kMax: return kBinary<kMax, T>;
    case kEq: return kComparison<kEq, Wrapping>;
    case kNe: return kComparison<kNe, Wrapping>;
    case kLt: return kComparison<kLt, T>;
    case kLe: return kComparison<kLe, T>;
    case kDiv:
      if constexpr (kIsFloat) return kBinary<kDiv, T>;
      if constexpr (std::is_same_v<T, int32_t>) return DivideInt32;
      if constexpr (std::is_same_v<T, int64_t>) return DivideInt64;
      return nullptr;
    default: return FindForWidth<hwy::MakeUnsigned<T>>(primitive);
  }
}

}  // namespace

VectorFunction ArithmeticStep(Primitive primitive, DType operand, DType result) {
  if (primitive == kCheckIndex) return CheckIndex;
  switch (primitive == kSelect ? result : operand) {
    case DType::kBool:
    case DType::kUInt8: return FindForNumber<uint8_t>(primitive);
    case DType::kInt8: return FindForNumber<int8_t>(primitive);
    case DType::kUInt16: return FindForNumber<uint16_t>(primitive);
    case DType::kInt16: return FindForNumber<int16_t>(primitive);
    case DType::kInt32: return FindForNumber<int32_t>(primitive);
    case DType::kInt64: return FindForNumber<int64_t>(primitive);
    case DType::kFloat32: return FindForNumber<float>(primitive);
    case DType::kFloat64: return FindForNumber<double>(primitive);
    default: return FindForWidth<uint16_t>(primitive);
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

VectorFunction FindArithmetic(Primitive primitive, DType operand, DType result) {
  return DOPPIO_DISPATCH(ArithmeticStep)(primitive, operand, result);
}

}  // namespace doppio::cpu
#endif
