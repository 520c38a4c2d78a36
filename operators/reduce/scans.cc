// Running sums, products, and logarithms of sums of exponentials.

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/reduce/reduce.h"

namespace doppio {
namespace {

Part Filled(Composer& op, const Part& like, int axis, int64_t size, double value) {
  Shape shape = like.shape();
  shape[axis] = size;
  return op.Expand(op.Compute({}, [&](const Exprs&) { return Cast(value, like.dtype()); }), shape);
}

using Combination = Expr (*)(const Expr&, const Expr&);

// Each pass doubles the number of terms that a place has met, so the sums are tree-shaped.
Part Running(Composer& op, Part x, int axis, Combination combine) {
  const int64_t size = x.shape()[axis];
  for (int64_t reach = 1; reach < size; reach *= 2) {
    const Part sums =
        op.Compute({op.Slice(x, axis, reach, size - reach), op.Slice(x, axis, 0, size - reach)},
                   [&](const Exprs& in) { return combine(in[0], in[1]); });
    x = op.Concat({op.Slice(x, axis, 0, reach), sums}, axis);
  }
  return x;
}

Expr LogOfSumOfExps(const Expr& a, const Expr& b) {
  return Max(a, b) + Log1p(Exp(Where(a == b, 0, -Abs(a - b))));
}

Parts Scanned(Composer& op, Combination combine, double identity) {
  const TensorSpec& spec = op.input(0);
  const int axis = CanonicalAxis(IntInputOrArg(op, 1, "axis"), spec.rank());
  if (spec.size() == 0) return {op.input_part(0)};
  const int64_t size = spec.shape[axis];
  const auto in_order = [&](const Part& part) {
    return op.arg<bool>("reverse") ? op.Slice(part, axis, size - 1, size, -1) : part;
  };
  Part x = in_order(CastPart(op, op.input_part(0), Widened(spec.dtype)));
  if (op.arg<bool>("exclusive"))
    x = op.Concat({Filled(op, x, axis, 1, identity), op.Slice(x, axis, 0, size - 1)}, axis);
  return {CastPart(op, in_order(Running(op, x, axis, combine)), spec.dtype)};
}

// Multiplies one half by the other, until one slice is left.
Part ProductAlong(Composer& op, Part x, int axis) {
  if (x.shape()[axis] == 0) return Filled(op, x, axis, 1, 1);
  Parts left_over;
  for (int64_t size = x.shape()[axis]; size > 1; size /= 2) {
    if (size % 2 == 1) left_over.push_back(op.Slice(x, axis, size - 1, 1));
    x = op.Add("Mul", {op.Slice(x, axis, 0, size / 2), op.Slice(x, axis, size / 2, size / 2)});
  }
  for (const Part& slice : left_over) x = op.Add("Mul", {x, slice});
  return x;
}

Parts ReduceProd(Composer& op) {
  const DType dtype = op.input(0).dtype;
  Part y = CastPart(op, op.input_part(0), Widened(dtype));
  for (const int64_t axis : ReducedAxes(op)) y = ProductAlong(op, y, static_cast<int>(axis));
  return {op.Reshape(CastPart(op, y, dtype), ReducedShape(op))};
}

Exprs ReduceLogSumExp(const OpContext& op, const Exprs& in) {
  const Expr x = Widen(in[0]);
  const Ints axes = ReducedAxes(op);
  Expr shift = 0;
  if (x.spec().size() > 0) {
    const Expr largest = ReduceMax(x, axes);
    shift = Where(Abs(largest) < std::numeric_limits<double>::infinity(), largest, 0);
  }
  const Expr y = Log(ReduceSum(Exp(x - shift), axes)) + shift;
  return {Reshape(Cast(y, in[0].dtype()), ReducedShape(op))};
}

Parts OverRows(Composer& op, const std::function<Part(const Part& rows)>& function) {
  const Part x = op.input_part(0);
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
  if (x.spec.size() == 0) return {x};
  const Part rows = op.Reshape(x, {SizeBefore(x.shape(), axis), SizeFrom(x.shape(), axis)});
  return {op.Reshape(function(rows), x.shape())};
}

Parts LogSoftmax(Composer& op) {
  return OverRows(op, [&](const Part& rows) {
    return op.Compute({rows}, [&](const Exprs& in) {
      const Expr shifted = Widen(in[0]) - ReduceMax(Widen(in[0]), {1});
      // The sum is 1 and a rest, whose digits would be lost beside the 1.
      const Expr ones = Cast(shifted == 0, shifted.dtype());
      const Expr rest = ReduceSum(Exp(shifted) - ones, {1}) + (ReduceSum(ones, {1}) - 1);
      return Cast(shifted - Log1p(rest), rows.dtype());
    });
  });
}

Parts Hardmax(Composer& op) {
  return OverRows(op, [&](const Part& rows) {
    return op.Compute({op.Add("ArgMax", {rows})}, [&](const Exprs& in) {
      return Cast(in[0] == Position({rows.shape()[1]}), rows.dtype());
    });
  });
}

Schema ScanSchema(std::string type, const std::string& what, DTypeSet dtypes, Combination combine,
                  double identity) {
  return Schema(std::move(type))
      .Doc(what + " along a dimension. Halves are computed in float32.")
      .Input("X", dtypes)
      .OptionalInput("axis", kIntegerTypes, "In place of the argument.")
      .Output("Y")
      .Arg("axis", 0, "The dimension.")
      .Arg("exclusive", false, "A result leaves out the element at its own place.")
      .Arg("reverse", false, "They run from the end.")
      .Composite([=](Composer& op) { return Scanned(op, combine, identity); })
      .Gradient(Differentiate);
}

Schema RowOperator(std::string type, std::string doc, CompositeFunction function) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kFloatTypes)
      .Output("Y")
      .Arg("axis", 1, "The dimensions from it on make a row.")
      .Composite(std::move(function))
      .Gradient(Differentiate);
}

}  // namespace

DOPPIO_OPERATORS(scans, registry) {
  registry.Add(
      ScanSchema("CumSum", "The running sums", kNumberTypes | kWideUnsignedTypes, operator+, 0));
  registry.Add(ScanSchema("CumProd", "The running products",
                          kNumberTypes | kWideUnsignedTypes, operator*, 1));
  registry.Add(ScanSchema("LogCumSumExp",
                          "The logarithms of the running sums of exp(X), without overflow,",
                          kFloatTypes, LogOfSumOfExps, -std::numeric_limits<double>::infinity()));
  registry.Add(WithReducedAxes(Schema("ReduceProd"), kNumberTypes)
                   .Doc("The product over `axes`. Halves are multiplied in float32; integers wrap.")
                   .Composite(ReduceProd)
                   .Gradient(Differentiate));
  registry.Add(WithReducedAxes(Schema("ReduceLogSumExp"), kFloatTypes)
                   .Doc("The logarithm of the sum of exp(X) over `axes`, without overflow.")
                   .Expression(ReduceLogSumExp));
  registry.Add(
      RowOperator("LogSoftmax", "The logarithm of Softmax, without underflow.", LogSoftmax));
  registry.Add(
      RowOperator("Hardmax", "1 at the first largest element of each row, else 0.", Hardmax));
}

}  // namespace doppio
