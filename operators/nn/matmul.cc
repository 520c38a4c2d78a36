#include <string>
#include <utility>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"

#include "doppio/operators/nn/narrow.h"

namespace doppio {
namespace {

Part TransposeIf(bool transpose, Composer& op, const Part& part) {
  if (!transpose || part.rank() < 2) return part;
  return Moved(op, part, -2, -1);
}

// The dimensions before the argument `axis`, and then the product of the others.
Shape FlattenedFrom(const OpContext& op, const std::string& axis, const Shape& shape) {
  const auto split = shape.begin() + CanonicalAxis(op.arg<int64_t>(axis), std::ssize(shape));
  Shape flat(shape.begin(), split);
  flat.push_back(NumElements({split, shape.end()}));
  return flat;
}

Part AsMatrix(Composer& op, const std::string& axis, const Part& part) {
  const Shape flat = FlattenedFrom(op, axis, part.shape());
  return op.Reshape(part, {NumElements({flat.begin(), flat.end() - 1}), flat.back()});
}

void RequireInnerSizes(int64_t left, int64_t right) {
  Require(left == right, "the inner sizes of the product, ", left, " and ", right,
          ", differ; check the axes and which operand is transposed");
}

// The second operand may be stored in halves where the first is float32.
void RequireProductDTypes(const OpContext& op) {
  const auto widens = [&](int i) {
    return i >= op.num_inputs() || Widened(op.input(i).dtype) == DType::kFloat32;
  };
  if (op.input(0).dtype != DType::kFloat32 || !widens(1) || !widens(2)) RequireOneInputDType(op);
}

// x [..., K] times w [O, K], plus the operator's third input if it has one.
Part Dense(Composer& op, const Part& x, const Part& w) {
  RequireInnerSizes(x.shape().back(), w.shape()[1]);
  const Part bias = PrepareBias(op, 2, w.shape()[0]);
  const bool stays_narrow =
      op.is_weight(w) && w.spec.size() > 0 && x.spec.size() > 0 && w.dtype() != bias.dtype();
  if (stays_narrow) return MultiplyNarrow(op, x, {16, w}, bias);
  if (x.spec.size() == 0 || w.spec.size() == 0) {
    Shape shape = x.shape();
    shape.back() = w.shape()[0];
    return CastPart(op, BiasAlone(op, bias, shape), x.dtype());
  }
  // A matrix that changes, and that few rows read, is best packed piece by piece in the cache.
  constexpr int64_t kFewRows = 240;
  const bool stays_unpacked = op.device().is_cpu() && !op.is_weight(w) && w.is_contiguous() &&
                              x.spec.size() / x.shape().back() <= kFewRows;
  const Part filter = stays_unpacked ? CastPart(op, w, bias.dtype()) : op.Derive([&] {
    return PrepareFilter(op, kHalfTypes.contains(w.dtype()) ? CastPart(op, w, bias.dtype()) : w, 1);
  });
  return CastPart(op, op.Add("_FC", {CastPart(op, x, bias.dtype()), filter, bias}), x.dtype());
}

// a [..., M, K] times b [..., K, N]; the leading dimensions broadcast.
Part Multiply(Composer& op, const Part& a, const Part& b) {
  // With `trans_a` the sum runs over a batch, as in a weight's gradient, and b is fed anew each
  // time.
  if (b.rank() == 2 && op.is_weight(b) && !op.arg<bool>("trans_a"))
    return Dense(op, a, TransposeIf(true, op, b));
  RequireInnerSizes(a.shape().back(), b.shape().end()[-2]);
  if (b.rank() == 2 && a.rank() > 2) {
    Shape shape = a.shape();
    const Part rows = op.Reshape(a, {SizeBefore(shape, a.rank() - 1), shape.back()});
    shape.back() = b.shape().back();
    return op.Reshape(Multiply(op, rows, b), shape);
  }
  const Shape batch = BroadcastShapes({a.shape().begin(), a.shape().end() - 2},
                                      {b.shape().begin(), b.shape().end() - 2});
  const auto batch_of = [&](int64_t rows, int64_t columns) {
    Shape shape = batch;
    shape.insert(shape.end(), {rows, columns});
    return shape;
  };
  if (a.spec.size() == 0 || b.spec.size() == 0) {
    return Zeros(op, {a.dtype(), batch_of(a.shape().end()[-2], b.shape().back())});
  }
  const auto operand = [&](const Part& part) {
    return op.Expand(CastPart(op, part, KernelDType(op, a.dtype())),
                     batch_of(part.shape().end()[-2], part.shape().back()));
  };
  return CastPart(op, op.Add("_MatMul", {operand(a), operand(b)}), a.dtype());
}

Parts FullyConnect(Composer& op, bool transposed) {
  RequireProductDTypes(op);
  const Part x = op.input_part(0);
  const Part w = op.Derive([&] { return AsMatrix(op, "axis_w", op.input_part(1)); });
  return {Dense(op, op.Reshape(x, FlattenedFrom(op, "axis", x.shape())),
                TransposeIf(transposed, op, w))};
}

Parts MatMul(Composer& op) {
  RequireProductDTypes(op);
  const Part a = AsMatrix(op, "axis_a", op.input_part(0));
  const Part b = AsMatrix(op, "axis_b", op.input_part(1));
  return {Multiply(op, TransposeIf(op.arg<bool>("trans_a"), op, a),
                   TransposeIf(op.arg<bool>("trans_b"), op, b))};
}

Parts BatchMatMul(Composer& op) {
  RequireProductDTypes(op);
  const Part a = TransposeIf(op.arg<bool>("trans_a"), op, op.input_part(0));
  const Part b = TransposeIf(op.arg<bool>("trans_b"), op, op.input_part(1));
  Require(a.rank() > 0 && b.rank() > 0, "a scalar is not a matrix; use Mul");
  const Part y = Multiply(op, a.rank() > 1 ? a : op.Reshape(a, {1, a.shape()[0]}),
                          b.rank() > 1 ? b : op.Reshape(b, {b.shape()[0], 1}));
  if (a.rank() > 1 && b.rank() > 1) return {y};
  if (a.rank() == 1 && b.rank() == 1 && op.arg<bool>("scalar_dot")) return {op.Reshape(y, {})};
  Shape shape = y.shape();
  shape.erase(shape.end() - (a.rank() == 1 ? 2 : 1));
  return {op.Reshape(y, shape)};
}

Schema FullyConnected(std::string type, std::string doc, bool transposed) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kFloatTypes)
      .Input("W", kFloatTypes,
             StrCat(transposed ? "[K, O]" : "[O, K]",
                    ". If X is float32, it and B may also be halves."))
      .OptionalInput("B", kFloatTypes, "[O]")
      .Output("Y", "X's dimensions before `axis`, then O.")
      .Arg("axis", 1, "X's dimensions from this one on are flattened to K.")
      .Arg("axis_w", 1, "W is flattened to a matrix whose columns start at this dimension.")
      .Composite([transposed](Composer& op) { return FullyConnect(op, transposed); })
      .Gradient([](Backward& b) {
        Strings outputs = {b.input_gradient(1), b.input_gradient(2)};
        if (b.wants(0)) outputs.push_back(b.input_gradient(0));
        b.Add(b.forward().type + "Gradient", {b.input(0), b.input(1), b.output_gradient(0)},
              outputs);
      });
}

Schema ProductSchema(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("A", kFloatTypes)
      .Input("B", kFloatTypes)
      .Output("Y")
      .Arg("trans_a", 0, "Whether A is transposed first.")
      .Arg("trans_b", 0, "Whether B is transposed first.")
      .Gradient(Differentiate);
}

}  // namespace

DOPPIO_OPERATORS(matmul, registry) {
  registry.Add(FullyConnected("FC", "X times the transpose of W, plus B.", false));
  registry.Add(FullyConnected("FCTransposed", "X times W, plus B.", true));
  registry.Add(ProductSchema("MatMul", "The product of two matrices.")
                   .Arg("axis_a", 1, "A is flattened to a matrix whose columns start here.")
                   .Arg("axis_b", 1, "The same for B.")
                   .Composite(MatMul));
  registry.Add(
      ProductSchema("BatchMatMul",
                    "Multiplies the matrices in the last two dimensions, and broadcasts the "
                    "others, as NumPy's matmul does. Two vectors give the shape [1].")
          .Arg("scalar_dot", false, "Two vectors give a scalar, as they do in NumPy.")
          .IgnoredArgs({"broadcast"})
          .Composite(BatchMatMul));
}

}  // namespace doppio
