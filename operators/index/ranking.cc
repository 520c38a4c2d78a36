// Operators that tell where the largest and smallest elements are.

#include "doppio/operators/index/ranking.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/index/ranking.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// The first place from `i` on that is above `bar`, or NaN, or past the last whole vector.
template <class T>
HWY_INLINE int64_t NextCandidate(const T* x, int64_t i, int64_t columns, T bar) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (; i + lanes <= columns; i += lanes) {
    const auto loses = Compare<Primitive::kLe>(hn::LoadU(d, x + i), hn::Set(d, bar));
    if (!hn::AllTrue(d, loses)) return i + hn::FindFirstTrue(d, hn::Not(loses));
  }
  return i;
}

// Collects the elements that beat the k-th best so far, and thins them to k whenever `capacity` is
// reached. Soon, one comparison passes over most vectors.
template <class T>
void TopOfRow(const void* row, int64_t columns, int64_t k, Ranked* best, int64_t capacity) {
  const auto is_above = [](const Ranked& a, const Ranked& b) { return a.IsAbove(b); };
  const T* x = static_cast<const T*>(row);
  int64_t count = 0;
  for (; count < capacity; ++count) best[count] = {RankKey(x[count]), count};
  for (int64_t i = count; i < columns;) {
    std::nth_element(best, best + k - 1, best + count, is_above);
    const Ranked last = best[k - 1];
    for (count = k; count < capacity; ++i) {
      i = NextCandidate(x, i, columns, x[last.index]);
      if (i >= columns) break;
      best[count] = {RankKey(x[i]), i};
      count += best[count].key > last.key ? 1 : 0;
    }
  }
  std::nth_element(best, best + k - 1, best + count, is_above);
  std::sort(best, best + k, is_above);
}

}  // namespace

auto TargetTop(DType dtype) {
  if (dtype == DType::kFloat32) return &TopOfRow<float>;
  return dtype == DType::kFloat64 ? &TopOfRow<double> : &TopOfRow<int64_t>;
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

Kernel PrepareTopIndices(KernelSetup& setup) {
  const TensorSpec& x = setup.input(0);
  const int64_t columns = x.shape[1];
  const int64_t row_bytes = columns * static_cast<int64_t>(SizeOf(x.dtype));
  const int64_t k = setup.arg<int64_t>("k");
  const int64_t capacity = std::min(2 * k, columns);
  const int64_t rows = x.shape[0];
  const int threads = ThreadsForElements(x.size(), setup);
  setup.ReserveScratch(BusyThreads(threads, rows) * capacity * sizeof(Ranked));
  return [=, top = DOPPIO_DISPATCH(TargetTop)(x.dtype)](const KernelCall& call) {
    Share(threads, rows, [&](int thread, int64_t begin, int64_t end) {
      Ranked* best = static_cast<Ranked*>(call.scratch) + thread * capacity;
      for (int64_t row = begin; row < end; ++row) {
        top(call.input<std::byte>(0) + row * row_bytes, columns, k, best, capacity);
        std::ranges::transform(best, best + k, call.output<int64_t>(0) + row * k, &Ranked::index);
      }
    });
  };
}

}  // namespace
}  // namespace cpu

namespace {

constexpr DTypeSet kRankedTypes = {DType::kInt64, DType::kFloat32, DType::kFloat64};

Expr IsNaN(const Expr& x) { return !(x <= std::numeric_limits<double>::infinity()); }

Schema ArgExtreme(std::string type, const std::string& what,
                  Expr (*reduce)(const Expr&, const Ints&)) {
  return Schema(std::move(type))
      .Doc(StrCat("The place of the first ", what,
                  " element along a dimension, or of the first NaN."))
      .Input("X", kNumberTypes)
      .Output("indices", "int64.")
      .Arg("axis", -1, "The dimension.")
      .Arg("keepdims", true, "Keep it, with size 1.")
      .Arg("last", false, "The last such element, and not the first.")
      .Expression([reduce](const OpContext& op, const Exprs& in) {
        const Expr x = Widen(in[0]);
        const int axis = CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
        const int64_t size = x.shape()[axis];
        Expr found = x == reduce(x, {axis});
        if (kFloatTypes.contains(x.dtype())) found = found | IsNaN(x);
        const Expr place = Cast(PlaceAlong(x.shape(), axis),
                                std::in_range<int32_t>(size) ? DType::kInt32 : DType::kInt64);
        const Expr chosen = op.arg<bool>("last") ? ReduceMax(Where(found, place, -1), {axis})
                                                 : ReduceMin(Where(found, place, size), {axis});
        Shape shape = chosen.shape();
        if (!op.arg<bool>("keepdims")) shape.erase(shape.begin() + axis);
        return Exprs{Reshape(Cast(chosen, DType::kInt64), shape)};
      })
      .Gradient(ZeroGradient);
}

// The values and indices of the best k of each row. Past a row's end they are 0 and -1.
Parts TopOfRows(Composer& op, const Part& x, int64_t k) {
  const int64_t found = std::min(k, x.shape()[1]);
  const DType exact = kFloatTypes.contains(x.dtype()) ? Widened(x.dtype()) : DType::kInt64;
  Require(found == k || op.arg<bool>("pad"), "`k` is ", k, ", and the dimension has only ", found,
          " elements");
  Part keys = CastPart(op, x, exact);
  if (x.dtype() == DType::kUInt64)
    keys = op.Compute({keys}, [](const Exprs& in) { return in[0] ^ INT64_MIN; });
  if (!op.arg<bool>("largest"))
    keys = op.Add(exact == DType::kInt64 ? "BitwiseNot" : "Negative", {keys});
  const Part indices = op.Add("_TopIndices", {keys}, {{"k", found}});
  const Part values = op.Add("Gather", {x, indices}, {{"axis", 1}, {"match_outer", true}});
  const auto padded = [&](const Part& part, int filler) {
    if (found == k) return part;
    const Part element = op.Compute({}, [&](const Exprs&) { return Cast(filler, part.dtype()); });
    return op.Concat({part, op.Expand(element, {x.shape()[0], k - found})}, 1);
  };
  return {padded(values, 0), padded(indices, -1)};
}

Part FlatIndices(Composer& op, const Part& indices, int axis) {
  const Strides strides = ContiguousStrides(op.input(0).shape);
  const Part flat = op.Compute({indices}, [&](const Exprs& in) {
    Expr position = in[0] * strides[axis];
    for (int d = 0; d < indices.rank(); ++d) {
      if (d != axis) position = position + PlaceAlong(indices.shape(), d) * strides[d];
    }
    return Where(in[0] < 0, in[0], position);
  });
  return op.Reshape(flat, {flat.spec.size()});
}

Parts TopK(Composer& op) {
  const int64_t k = IntInputOrArg(op, 1, "k");
  Require(k >= 0, "`k` is ", k, ", and may not be negative");
  const int last = op.input(0).rank() - 1;
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), last + 1);
  Ints swapped = AxisRange(0, last + 1);
  std::swap(swapped[axis], swapped[last]);

  const Part x = op.Transpose(op.input_part(0), swapped);
  Shape shape = x.shape();
  Parts results = TopOfRows(op, op.Reshape(x, {SizeBefore(shape, last), shape[last]}), k);
  shape[last] = k;
  for (Part& result : results) result = op.Transpose(op.Reshape(result, shape), swapped);
  if (op.num_outputs() == 3) results.push_back(FlatIndices(op, results[1], axis));
  return results;
}

}  // namespace

DOPPIO_OPERATORS(ranking, registry) {
  registry.Add(ArgExtreme("ArgMax", "largest", ReduceMax));
  registry.Add(ArgExtreme("ArgMin", "smallest", ReduceMin));
  registry.Add(Schema("TopK")
                   .Doc("The k largest elements along a dimension, largest first. Equal ones keep "
                        "their order, and NaN is the largest. If there are fewer than k, the rest "
                        "are 0, at index -1.")
                   .Input("X", kNumberTypes | kWideUnsignedTypes)
                   .OptionalInput("k", kIntegerTypes, "In place of the argument.")
                   .Output("values")
                   .OptionalOutput("indices", "Their places along the dimension, as int64.")
                   .OptionalOutput("flat_indices", "Their row-major positions in X, as a vector.")
                   .OptionalArg("k", {ArgumentKind::kInt}, "How many.")
                   .Arg("axis", -1, "The dimension.")
                   .Arg("largest", true, "If false, the smallest, smallest first. NaN still leads.")
                   .Arg("pad", true, "If false, fewer than k elements are an error.")
                   .Composite(TopK)
                   .Gradient(Differentiate));
  registry.Add(Schema("_TopIndices")
                   .Doc("The places of the k largest elements of each row of a matrix.")
                   .Input("X", kRankedTypes)
                   .Output("indices")
                   .RequiredArg("k", {ArgumentKind::kInt}, "At most the length of a row.")
                   .Shapes([](const OpContext& op) {
                     return std::vector<TensorSpec>{
                         {DType::kInt64, {op.input(0).shape.at(0), op.arg<int64_t>("k")}}};
                   }));
  registry.AddKernel("_TopIndices", DeviceType::kCpu, cpu::PrepareTopIndices);
}

}  // namespace doppio
#endif
