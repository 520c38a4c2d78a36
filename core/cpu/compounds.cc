// Steps that do several primitives in one pass.

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/compounds.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

using enum Primitive;

// Picks Family::kStep<primitive> from among the four basic operations.
template <class Family>
StepFunction FindBasic(Primitive primitive) {
  switch (primitive) {
    case kAdd: return Family::template kStep<kAdd>;
    case kSub: return Family::template kStep<kSub>;
    case kMul: return Family::template kStep<kMul>;
    case kDiv: return Family::template kStep<kDiv>;
    default: return nullptr;
  }
}

template <DType kHalf>
struct HalfArithmetic {
  template <Primitive kPrimitive>
  struct Op {
    template <class D, class V>
    HWY_INLINE V operator()(D /*d*/, V a, V b) const {
      return FloatToHalf<kHalf>(Binary<kPrimitive>(HalfToFloat<kHalf>(a), HalfToFloat<kHalf>(b)));
    }
  };

  template <Primitive kPrimitive>
  static void Run(const Step& step, void* const* slots, size_t count) {
    Apply<uint16_t, float>(Op<kPrimitive>(), slots[step.result], count,
                           Arg<uint16_t>(step, slots, 0), Arg<uint16_t>(step, slots, 1));
  }

  template <Primitive kPrimitive>
  static constexpr StepFunction kStep = Run<kPrimitive>;
};

template <Primitive kOuter, bool kInnerIsSecond>
struct Chain {
  template <Primitive kInner>
  struct Op {
    template <class D, class V>
    HWY_INLINE V operator()(D /*d*/, V a, V b, V c) const {
      const V inner = Binary<kInner>(a, b);
      return kInnerIsSecond ? Binary<kOuter>(c, inner) : Binary<kOuter>(inner, c);
    }
  };

  template <Primitive kInner>
  static constexpr StepFunction kStep = Map<Op<kInner>, float, float, float, float>;
};

template <Primitive kOuter>
StepFunction FindEitherChain(Primitive inner, bool inner_is_second) {
  return inner_is_second ? FindBasic<Chain<kOuter, true>>(inner)
                         : FindBasic<Chain<kOuter, false>>(inner);
}

template <Primitive kComparison>
struct CompareAndSelectOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b, V if_true, V if_false) const {
    return hn::IfThenElse(Compare<kComparison>(a, b), if_true, if_false);
  }
};

template <Primitive kComparison>
constexpr StepFunction kCompareAndSelect =
    Map<CompareAndSelectOp<kComparison>, float, float, float, float, float>;

template <class Q, bool kHasFloor>
void QuantizedAdd(const Step& step, void* const* slots, size_t count) {
  const hn::ScalableTag<float> d;
  const Arg<Q> a(step, slots, 0);
  const auto a_scale = Arg<float>(step, slots, 1).At(d, 0);
  const auto a_zero = Arg<int32_t>(step, slots, 2).At(d, 0);
  const Arg<Q> b(step, slots, 3);
  const auto b_scale = Arg<float>(step, slots, 4).At(d, 0);
  const auto b_zero = Arg<int32_t>(step, slots, 5).At(d, 0);
  const auto inverse_scale = Arg<float>(step, slots, 6).At(d, 0);
  const auto zero = hn::ConvertTo(d, Arg<int32_t>(step, slots, 7).At(d, 0));
  const auto floor = kHasFloor ? Arg<float>(step, slots, 8).At(d, 0) : hn::Zero(d);
  Q* result = static_cast<Q*>(slots[step.result]);
  for (size_t i = 0; i < count; i += hn::Lanes(d)) {
    auto sum = Dequantize(a.At(d, i), a_scale, a_zero) + Dequantize(b.At(d, i), b_scale, b_zero);
    if constexpr (kHasFloor) sum = Binary<kMax>(sum, floor);
    hn::StoreU(Quantize<Q>(sum, inverse_scale, zero), hn::Rebind<Q, decltype(d)>(), result + i);
  }
}

}  // namespace

StepFunction HalfArithmeticStep(Primitive primitive, DType half) {
  return half == DType::kFloat16 ? FindBasic<HalfArithmetic<DType::kFloat16>>(primitive)
                                 : FindBasic<HalfArithmetic<DType::kBFloat16>>(primitive);
}

StepFunction ChainStep(Primitive inner, Primitive outer, bool inner_is_second) {
  switch (outer) {
    case kAdd: return FindBasic<Chain<kAdd, false>>(inner);
    case kMul: return FindBasic<Chain<kMul, false>>(inner);
    case kSub: return FindEitherChain<kSub>(inner, inner_is_second);
    case kDiv: return FindEitherChain<kDiv>(inner, inner_is_second);
    case kMax: return inner_is_second ? nullptr : FindBasic<Chain<kMax, false>>(inner);
    default: return nullptr;
  }
}

StepFunction CompareAndSelectStep(Primitive comparison) {
  switch (comparison) {
    case kEq: return kCompareAndSelect<kEq>;
    case kNe: return kCompareAndSelect<kNe>;
    case kLt: return kCompareAndSelect<kLt>;
    case kLe: return kCompareAndSelect<kLe>;
    default: return nullptr;
  }
}

StepFunction QuantizedAddStep(DType dtype, bool has_floor) {
  if (dtype == DType::kInt8) {
    return has_floor ? QuantizedAdd<int8_t, true> : QuantizedAdd<int8_t, false>;
  }
  return has_floor ? QuantizedAdd<uint8_t, true> : QuantizedAdd<uint8_t, false>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

HWY_EXPORT(HalfArithmeticStep);
HWY_EXPORT(ChainStep);
HWY_EXPORT(CompareAndSelectStep);
HWY_EXPORT(QuantizedAddStep);

StepFunction FindHalfArithmetic(Primitive primitive, DType half) {
  return DOPPIO_DISPATCH(HalfArithmeticStep)(primitive, half);
}

StepFunction FindChain(Primitive inner, Primitive outer, bool inner_is_second) {
  return DOPPIO_DISPATCH(ChainStep)(inner, outer, inner_is_second);
}

StepFunction FindCompareAndSelect(Primitive comparison) {
  return DOPPIO_DISPATCH(CompareAndSelectStep)(comparison);
}

StepFunction FindQuantizedAdd(DType dtype, bool has_floor) {
  return DOPPIO_DISPATCH(QuantizedAddStep)(dtype, has_floor);
}

}  // namespace doppio::cpu
#endif
