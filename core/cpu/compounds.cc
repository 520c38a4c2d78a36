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
VectorFunction FindBasic(Primitive primitive) {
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
  static void Run(const VectorOp& op, const Pass& pass) {
    Apply<uint16_t, float>(Op<kPrimitive>(), op, pass, Arg<uint16_t>(op, pass, 0),
                           Arg<uint16_t>(op, pass, 1));
  }

  template <Primitive kPrimitive>
  static constexpr VectorFunction kStep = Run<kPrimitive>;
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
  static constexpr VectorFunction kStep = Map<Op<kInner>, float, float, float, float>;
};

template <Primitive kOuter>
VectorFunction FindEitherChain(Primitive inner, bool inner_is_second) {
  return inner_is_second ? FindBasic<Chain<kOuter, true>>(inner)
                         : FindBasic<Chain<kOuter, false>>(inner);
}

template <Primitive kFirst, Primitive kSecond, Primitive kThird>
struct TripleOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b, V c, V e) const {
    return Binary<kThird>(Binary<kSecond>(Binary<kFirst>(a, b), c), e);
  }
};

template <Primitive kThird>
struct Scaled {
  template <Primitive kFirst>
  static constexpr VectorFunction kStep =
      Map<TripleOp<kFirst, kMul, kThird>, float, float, float, float, float>;
};

struct SumOfProductsOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b, V c, V e) const {
    return a * b + c * e;
  }
};

struct WeightedSumOp {
  hn::Vec<hn::ScalableTag<float>> first;
  hn::Vec<hn::ScalableTag<float>> second;

  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b) const {
    return a * first + b * second;
  }
};

// Factors that do not vary stay in registers.
void SumOfProducts(const VectorOp& op, const Pass& pass) {
  constexpr uint16_t kFactors = 0b1010;
  if ((op.uniform_args & kFactors) != kFactors)
    return Map<SumOfProductsOp, float, float, float, float, float>(op, pass);
  const hn::ScalableTag<float> d;
  Apply<float>(WeightedSumOp{Arg<float>(op, pass, 1).At(d, 0), Arg<float>(op, pass, 3).At(d, 0)},
               op, pass, Arg<float>(op, pass, 0), Arg<float>(op, pass, 2));
}

struct RunningProductOp {
  WeightedSumOp sum;

  template <class D, class V>
  HWY_INLINE V operator()(D d, V a, V b, V c) const {
    return sum(d, a, b * c);
  }
};

void RunningProduct(const VectorOp& op, const Pass& pass) {
  const hn::ScalableTag<float> d;
  Apply<float>(
      RunningProductOp{{Arg<float>(op, pass, 1).At(d, 0), Arg<float>(op, pass, 4).At(d, 0)}}, op,
      pass, Arg<float>(op, pass, 0), Arg<float>(op, pass, 2), Arg<float>(op, pass, 3));
}

struct OverRootOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b, V c) const {
    return a / (hn::Sqrt(b) + c);
  }
};

template <Primitive kPrimitive>
struct UpdateOverRootOp {
  template <class D, class V>
  HWY_INLINE V operator()(D d, V a, V b, V c, V k, V w) const {
    return Binary<kPrimitive>(w, k * OverRootOp()(d, a, b, c));
  }
};

template <Primitive kPrimitive>
constexpr VectorFunction kUpdateOverRoot =
    Map<UpdateOverRootOp<kPrimitive>, float, float, float, float, float, float>;

template <Primitive kComparison>
struct CompareAndSelectOp {
  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b, V if_true, V if_false) const {
    return hn::IfThenElse(Compare<kComparison>(a, b), if_true, if_false);
  }
};

template <Primitive kComparison>
constexpr VectorFunction kCompareAndSelect =
    Map<CompareAndSelectOp<kComparison>, float, float, float, float, float>;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Integers = hn::Vec<hn::ScalableTag<int32_t>>;

struct DequantizedSum {
  Floats a_scale;
  Integers a_zero;
  Floats b_scale;
  Integers b_zero;

  template <class V>
  HWY_INLINE Floats operator()(V a, V b) const {
    return Dequantize(a, a_scale, a_zero) + Dequantize(b, b_scale, b_zero);
  }
};

struct QuantizedAddOp {
  DequantizedSum sum;
  Floats inverse_scale;
  Floats zero;
  Floats floor;

  template <class D, class V>
  HWY_INLINE V operator()(D /*d*/, V a, V b) const {
    return Quantize<hn::TFromD<D>>(Binary<kMax>(sum(a, b), floor), inverse_scale, zero);
  }
};

// Where no NaN can arise and the scale is positive, the floor is only a tighter lower limit.
struct TameQuantizedAddOp {
  DequantizedSum sum;
  Floats inverse_scale;
  Floats lowest;
  Floats highest;
  uint8_t zero;

  template <class D, class V>
  HWY_INLINE V operator()(D d, V a, V b) const {
    const Floats steps = hn::Min(hn::Max(sum(a, b) * inverse_scale, lowest), highest);
    const auto rounded = Narrow<uint8_t>(steps + Splat(steps, kRounder));
    return hn::BitCast(d, rounded + Splat(rounded, zero));
  }
};

template <class Q, bool kHasFloor>
void QuantizedAdd(const VectorOp& op, const Pass& pass) {
  const hn::ScalableTag<float> d;
  const Arg<Q> a(op, pass, 0);
  const Arg<Q> b(op, pass, 3);
  const DequantizedSum sum = {Arg<float>(op, pass, 1).At(d, 0), Arg<int32_t>(op, pass, 2).At(d, 0),
                              Arg<float>(op, pass, 4).At(d, 0), Arg<int32_t>(op, pass, 5).At(d, 0)};
  const Floats inverse_scale = Arg<float>(op, pass, 6).At(d, 0);
  const Integers zero_point = Arg<int32_t>(op, pass, 7).At(d, 0);
  const Floats zero = hn::ConvertTo(d, zero_point);
  const Floats floor = kHasFloor ? Arg<float>(op, pass, 8).At(d, 0) : hn::Neg(hn::Inf(d));

  const Floats scales = hn::Abs(sum.a_scale) + hn::Abs(sum.b_scale) + inverse_scale;
  if (hn::GetLane(scales) < 0x1p64F && hn::GetLane(inverse_scale) > 0 &&
      hn::AllTrue(d, IsNumber(floor))) {
    const Floats lowest = hn::Max(floor * inverse_scale, hn::Set(d, hwy::LimitsMin<Q>()) - zero);
    const Floats highest = hn::Set(d, hwy::LimitsMax<Q>()) - zero;
    const auto zero_byte = static_cast<uint8_t>(hn::GetLane(zero_point));
    Apply<Q, float>(TameQuantizedAddOp{sum, inverse_scale, lowest, highest, zero_byte}, op, pass, a,
                    b);
  } else {
    Apply<Q, float>(QuantizedAddOp{sum, inverse_scale, zero, floor}, op, pass, a, b);
  }
}

}  // namespace

VectorFunction HalfArithmeticStep(Primitive primitive, DType half) {
  return half == DType::kFloat16 ? FindBasic<HalfArithmetic<DType::kFloat16>>(primitive)
                                 : FindBasic<HalfArithmetic<DType::kBFloat16>>(primitive);
}

VectorFunction ChainStep(Primitive inner, Primitive outer, bool inner_is_second) {
  switch (outer) {
    case kAdd: return FindBasic<Chain<kAdd, false>>(inner);
    case kMul: return FindBasic<Chain<kMul, false>>(inner);
    case kSub: return FindEitherChain<kSub>(inner, inner_is_second);
    case kDiv: return FindEitherChain<kDiv>(inner, inner_is_second);
    case kMax: return inner_is_second ? nullptr : FindBasic<Chain<kMax, false>>(inner);
    default: return nullptr;
  }
}

VectorFunction ScaledChainStep(Primitive first, Primitive last) {
  return last == kAdd ? FindBasic<Scaled<kAdd>>(first) : FindBasic<Scaled<kMul>>(first);
}

VectorFunction SumOfProductsStep() { return SumOfProducts; }

VectorFunction OverRootStep() { return Map<OverRootOp, float, float, float, float>; }

VectorFunction RunningProductStep() { return RunningProduct; }

VectorFunction UpdateOverRootStep(Primitive add_or_sub) {
  return add_or_sub == kAdd ? kUpdateOverRoot<kAdd> : kUpdateOverRoot<kSub>;
}

VectorFunction CompareAndSelectStep(Primitive comparison) {
  switch (comparison) {
    case kEq: return kCompareAndSelect<kEq>;
    case kNe: return kCompareAndSelect<kNe>;
    case kLt: return kCompareAndSelect<kLt>;
    case kLe: return kCompareAndSelect<kLe>;
    default: return nullptr;
  }
}

VectorFunction QuantizedAddStep(DType dtype, bool has_floor) {
  if (dtype == DType::kInt8) {
    return has_floor ? QuantizedAdd<int8_t, true> : QuantizedAdd<int8_t, false>;
  }
  return has_floor ? QuantizedAdd<uint8_t, true> : QuantizedAdd<uint8_t, false>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

VectorFunction FindHalfArithmetic(Primitive primitive, DType half) {
  return DOPPIO_DISPATCH(HalfArithmeticStep)(primitive, half);
}

VectorFunction FindChain(Primitive inner, Primitive outer, bool inner_is_second) {
  return DOPPIO_DISPATCH(ChainStep)(inner, outer, inner_is_second);
}

VectorFunction FindScaledChain(Primitive first, Primitive add_or_mul) {
  return DOPPIO_DISPATCH(ScaledChainStep)(first, add_or_mul);
}
VectorFunction FindSumOfProducts() { return DOPPIO_DISPATCH(SumOfProductsStep)(); }

VectorFunction FindOverRoot() { return DOPPIO_DISPATCH(OverRootStep)(); }

VectorFunction FindRunningProduct() { return DOPPIO_DISPATCH(RunningProductStep)(); }

VectorFunction FindUpdateOverRoot(Primitive add_or_sub) {
  return DOPPIO_DISPATCH(UpdateOverRootStep)(add_or_sub);
}

VectorFunction FindCompareAndSelect(Primitive comparison) {
  return DOPPIO_DISPATCH(CompareAndSelectStep)(comparison);
}

VectorFunction FindQuantizedAdd(DType dtype, bool has_floor) {
  return DOPPIO_DISPATCH(QuantizedAddStep)(dtype, has_floor);
}

}  // namespace doppio::cpu
#endif
