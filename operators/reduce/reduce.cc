#include "doppio/operators/reduce/reduce.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "doppio/core/schema/broadcast.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

using Reduction = Expr (*)(const Expr& x, const Ints& axes);

Shape Without(Shape shape, const Ints& axes) {
  constexpr int64_t kRemoved = -1;
  for (const int64_t axis : axes) shape[axis] = kRemoved;
  std::erase(shape, kRemoved);
  return shape;
}

// Integers are summed as int64, so that the mean of narrow ones does not wrap.
Expr MeanOf(const Expr& x, const Ints& axes, const Expr& count) {
  const DType wide = kIntegerTypes.contains(x.dtype()) ? DType::kInt64 : Widened(x.dtype());
  return Cast(ReduceSum(Cast(x, wide), axes) / Cast(count, wide), x.dtype());
}

// Of no elements they are what leaves any other as it is.
Expr Extreme(const Expr& x, const Ints& axes, bool highest) {
  if (x.spec().size() > 0) return highest ? ReduceMax(x, axes) : ReduceMin(x, axes);
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const Expr neutral = kFloatTypes.contains(x.dtype()) ? Expr(highest ? -kInfinity : kInfinity)
                       : highest                       ? IntegerRange(x.dtype()).first
                                                       : IntegerRange(x.dtype()).second;
  return BroadcastTo(Cast(neutral, x.dtype()), shape);
}
Expr Highest(const Expr& x, const Ints& axes) { return Extreme(x, axes, true); }
Expr Lowest(const Expr& x, const Ints& axes) { return Extreme(x, axes, false); }

Expr ReduceL1(const Expr& x, const Ints& axes) { return ReduceSum(Abs(x), axes); }

// The square of a float32 can overflow or vanish where the norm does not.
Expr ReduceL2(const Expr& x, const Ints& axes) {
  const Expr wide = Cast(x, x.dtype() == DType::kFloat16 ? DType::kFloat32 : DType::kFloat64);
  const Expr sum = ReduceSum(wide * wide, axes);
  // Max leaves the sum as it is, and gives a norm of 0 the gradient 0.
  return Cast(Sqrt(Max(sum, 0)), x.dtype());
}

Schema OverAxes(std::string type, DTypeSet dtypes, std::string doc, Reduction reduce) {
  return WithReducedAxes(Schema(std::move(type)), dtypes)
      .Doc(std::move(doc))
      .Expression([reduce](const OpContext& op, const Exprs& in) {
        return Exprs{Reshape(reduce(in[0], ReducedAxes(op)), ReducedShape(op))};
      });
}

// A reduction of the first `lengths` elements of each run, those for which `counted` is true.
using PartialReduction = Expr (*)(const Expr& x, const Ints& axes, const Expr& counted,
                                  const Expr& lengths);

Expr PartialSum(const Expr& x, const Ints& axes, const Expr& counted, const Expr&) {
  return ReduceSum(Where(counted, x, 0), axes);
}

Expr PartialMean(const Expr& x, const Ints& axes, const Expr& counted, const Expr& lengths) {
  return MeanOf(Where(counted, x, 0), axes, Max(lengths, 1));
}

Expr PartialMax(const Expr& x, const Ints& axes, const Expr& counted, const Expr&) {
  const Expr lowest = kFloatTypes.contains(x.dtype())
                          ? Expr(-std::numeric_limits<double>::infinity())
                          : Expr(IntegerRange(x.dtype()).first);
  return Highest(Where(counted, x, lowest), axes);
}

Part ReduceByLengths(Composer& op, const Ints& axes, PartialReduction reduce) {
  Shape results = op.input(0).shape;
  Shape run(results.size(), 1);
  for (const int64_t axis : axes) std::swap(results[axis], run[axis]);
  Require(op.input(1).size() == NumElements(results),
          "`lengths` must have an element for each of the ", NumElements(results),
          " results, and has ", op.input(1).size());
  const int64_t longest = NumElements(run);
  const Part lengths = CheckedRange(op, op.input_part(1), longest,
                                    StrCat("a length is out of the range 0 to ", longest));
  return op.Compute({op.input_part(0), op.Reshape(lengths, results)}, [&](const Exprs& in) {
    const Expr y = reduce(in[0], axes, Position(run) < in[1], in[1]);
    return Reshape(y, Without(y.shape(), axes));
  });
}

Schema OverOneEnd(bool front, const std::string& name, const std::string& what, Reduction whole,
                  PartialReduction partial) {
  return Schema((front ? "ReduceFront" : "ReduceBack") + name)
      .Doc(StrCat("The ", what, " over the ", front ? "first" : "last",
                  " `num_reduce_dim` dimensions, which the result lacks."))
      .Input("X", kNumberTypes)
      .OptionalInput("lengths", kIntegerTypes,
                     "For each result, how many of its elements count, from the first on. "
                     "A length that is negative or past the end is an error.")
      .Output("Y")
      .Arg("num_reduce_dim", 1, "From 0 to the rank of X.")
      .Composite([=](Composer& op) {
        const int rank = op.input(0).rank();
        const int64_t count = op.arg<int64_t>("num_reduce_dim");
        Require(0 <= count && count <= rank, "`num_reduce_dim` is ", count,
                ", and must be from 0 to the input's rank, ", rank);
        const Ints axes = front ? AxisRange(0, count) : AxisRange(rank - count, rank);
        if (op.num_inputs() == 2) return Parts{ReduceByLengths(op, axes, partial)};
        return Parts{op.Compute({op.input_part(0)}, [&](const Exprs& in) {
          return Reshape(whole(in[0], axes), Without(in[0].shape(), axes));
        })};
      })
      .Gradient(Differentiate);
}

Schema OverAll(std::string type, std::string doc, Expr (*term)(const Expr&)) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kNumberTypes)
      .Output("Y", "Of rank 0.")
      .Arg("average", false, "Give the mean, as ReduceMean does.")
      .Expression([term](const OpContext& op, const Exprs& in) {
        const Reduction reduce = op.arg<bool>("average") ? ReduceMean : ReduceSum;
        const Expr y = reduce(term(Widen(in[0])), AxisRange(0, in[0].rank()));
        return Exprs{Reshape(Cast(y, in[0].dtype()), {})};
      });
}

Exprs SumReduceLike(const OpContext& op, const Exprs& in) {
  Require(!op.overwrites(1), "the output may not overwrite B; give it another name");
  const Shape lined_up = LineUpForReduction(op);
  Ints axes;
  for (int axis = 0; axis < in[0].rank(); ++axis) {
    if (lined_up[axis] != in[0].shape()[axis]) axes.push_back(axis);
  }
  return {Reshape(ReduceSum(in[0], axes), in[1].shape())};
}

}  // namespace

Schema WithReducedAxes(Schema schema, DTypeSet dtypes) {
  return schema.Input("X", dtypes)
      .OptionalInput("axes", kIntegerTypes, "In place of the argument.")
      .Output("Y")
      .Arg("axes", Ints{}, "The dimensions to reduce; all of them if empty.")
      .Arg("empty_axes_reduce_all", true, "If false, empty `axes` reduce nothing.")
      .Arg("keepdims", true, "Keep the reduced dimensions, with size 1.");
}

Ints ReducedAxes(const OpContext& op) {
  const int rank = op.input(0).rank();
  Ints axes = ListInputOrArg(op, 1, "axes");
  if (axes.empty() && op.arg<bool>("empty_axes_reduce_all")) return AxisRange(0, rank);
  for (int64_t& axis : axes) axis = CanonicalAxis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Shape ReducedShape(const OpContext& op) {
  Shape shape = op.input(0).shape;
  const Ints axes = ReducedAxes(op);
  for (const int64_t axis : axes) shape[axis] = 1;
  return op.arg<bool>("keepdims") ? shape : Without(shape, axes);
}

DOPPIO_OPERATORS(reduce, registry) {
  registry.Add(Schema("SumElementsInt")
                   .Doc("The sum of all elements.")
                   .Input("X", kIntegerTypes)
                   .Output("Y", "Of rank 0.")
                   .Composite([](Composer& op) {
                     return Parts{op.Add("ReduceSum", {op.input_part(0)}, {{"keepdims", false}})};
                   }));
  registry.Add(OverAxes("ReduceSum", kNumberTypes | kWideUnsignedTypes,
                        "The sum over `axes`. Halves are summed in float32; integers wrap.",
                        ReduceSum));
  registry.Add(OverAxes("ReduceMean", kNumberTypes,
                        "The mean over `axes`, or 0 of no elements. Integers are summed in int64, "
                        "and the quotient is truncated.",
                        ReduceMean));
  registry.Add(OverAxes(
      "ReduceMax", kUnquantizedTypes,
      "The maximum over `axes`: NaN if an element is NaN, and the dtype's lowest of no elements.",
      Highest));
  registry.Add(OverAxes(
      "ReduceMin", kUnquantizedTypes,
      "The minimum over `axes`: NaN if an element is NaN, and the dtype's highest of no elements.",
      Lowest));
  registry.Add(OverAxes("ReduceL1", kNumberTypes, "The sum of magnitudes over `axes`.", ReduceL1));
  registry.Add(OverAxes("ReduceL2", kFloatTypes,
                        "The square root of the sum of squares over `axes`. Only the squares of "
                        "float64 can overflow.",
                        ReduceL2));

  for (const bool front : {true, false}) {
    registry.Add(OverOneEnd(front, "Sum", "sum", ReduceSum, PartialSum));
    registry.Add(OverOneEnd(front, "Mean", "mean (0 of no elements)", ReduceMean, PartialMean));
    registry.Add(OverOneEnd(front, "Max", "maximum (the dtype's lowest for a length of 0)", Highest,
                            PartialMax));
  }

  registry.Add(OverAll("SumElements", "The sum of all elements.", [](const Expr& x) { return x; }));
  registry.Add(OverAll("SumSqrElements", "The sum of the squares of all elements.",
                       [](const Expr& x) { return x * x; }));

  Schema sum_like("SumReduceLike");
  sum_like
      .Doc(
          "Undoes a broadcast: sums A down to the shape of B, lined up as Add would line it up. "
          "It alone takes `axis` without `broadcast`. Halves are summed in float32.")
      .Input("A", kNumberTypes)
      .Input("B", kAllTypes, "Only its shape is used. The output may not overwrite it.")
      .Output("C")
      .Expression(SumReduceLike);
  DeclareBroadcastArgs(sum_like);
  registry.Add(sum_like);
}

}  // namespace doppio
