// The gradients of Gather and of sums of segments.

#include <numeric>
#include <string>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/gradients/gradient_schema.h"
#include "doppio/operators/index/gather.h"

namespace doppio {
namespace {

// Input 1 as an int64 vector that counts from the start of dimension `axis` of the data. With
// `match_outer`, the earlier dimensions count too.
Part FlatIndices(Composer& op, int axis) {
  const Shape& data = op.input(0).shape;
  const int64_t batches = op.arg<bool>("match_outer") ? SizeBefore(data, axis) : 1;
  const int64_t count = op.input(1).size();
  Part indices = op.Reshape(op.input_part(1), {batches, batches > 0 ? count / batches : 0});
  indices = op.Compute({indices}, [&](const Exprs& in) {
    const Expr given = Cast(in[0], DType::kInt64);
    const Expr index = WrapsIndices(op) ? Where(given < 0, given + data[axis], given) : given;
    // One that is out of range must not land in another batch.
    return Where((index >= 0) & (index < data[axis]), index + Position({batches, 1}) * data[axis],
                 -1);
  });
  return op.Reshape(indices, {count});
}

Parts GatherGradient(Composer& op) {
  const Shape& data = op.input(0).shape;
  const int axis = GatherAxis(op);
  const Part indices = FlatIndices(op, axis);
  const int64_t count = indices.spec.size();
  if (op.num_outputs() == 2) {
    Require(axis == 0, "only a gradient along dimension 0 is sparse");
    Shape rows = data;
    rows[0] = count;
    return {op.Reshape(op.input_part(2), rows), indices};
  }
  // Batches that share their indices are more columns of the same rows.
  const int64_t batches = SizeBefore(data, axis);
  const int64_t shared = op.arg<bool>("match_outer") ? 1 : batches;
  const int64_t rows = op.arg<bool>("match_outer") ? batches * data[axis] : data[axis];
  const Ints swap = {1, 0, 2};
  const Part dy = op.Reshape(op.input_part(2), {shared, count, SizeFrom(data, axis + 1)});
  const Part dx =
      op.Add("SparseToDense", {indices, op.Transpose(dy, swap)}, {{"output_first_dim", rows}});
  return {op.Reshape(op.Transpose(dx, swap), data)};
}

// Row s of dY for each of the terms of segment s. dY and the lengths are inputs from `first` on,
// and the last input has a row for each term.
Part SpreadOverTerms(Composer& op, int first, bool averages) {
  Part dy = op.input_part(first);
  const Part lengths = op.input_part(first + 1);
  Require(dy.rank() > 0 && lengths.shape() == Shape{dy.shape()[0]} &&
              op.input(op.num_inputs() - 1).rank() > 0,
          "there must be a length for each row of dY, and the last input must have rows");
  if (averages) {
    Shape column(dy.rank(), 1);
    column[0] = dy.shape()[0];
    dy = op.Compute({dy, lengths}, [&](const Exprs& in) {
      return Cast(Widen(in[0]) / Cast(Reshape(Max(in[1], 1), column), Widened(dy.dtype())),
                  dy.dtype());
    });
  }
  const Arguments range = {{"highest", op.input(op.num_inputs() - 1).shape[0]},
                           {"cause", "the lengths must add up to the number of terms"}};
  return op.Add("Gather",
                {dy, op.Add("_SegmentIds", {op.Add("_Offsets", {lengths}, range)}, range)});
}

Parts WeightedSegmentsGradient(Composer& op) {
  const int indices = op.num_inputs() - 1;
  const Part rows = SpreadOverTerms(op, 1, false);
  Shape column(rows.rank(), 1);
  column[0] = rows.shape()[0];
  const Part weights = CastPart(op, op.Reshape(op.input_part(0), column), rows.dtype());
  Parts gradients = {op.Add("Mul", {rows, weights})};
  if (op.num_outputs() == 1) return gradients;
  const Part picked = op.Add("Gather", {op.input_part(3), op.input_part(indices)});
  const Part dots = op.Add("DotProduct", {rows, CastPart(op, picked, rows.dtype())});
  gradients.push_back(op.Reshape(CastPart(op, dots, op.input(0).dtype), op.input(0).shape));
  return gradients;
}

// `family` is Lengths or SparseLengths.
Schema SegmentGradient(const std::string& family, const std::string& name, bool has_data = false) {
  Schema schema(family + "IndicesInGradient" + name + (has_data ? "WithMainInput" : "") +
                "Gradient");
  if (name == "WeightedSum") schema.Input("weights", kFloatTypes);
  schema.Input("dY", kFloatTypes).Input("lengths", kIndexTypes);
  if (has_data) schema.Input("data", kFloatTypes);
  schema.Input("terms", kAllTypes, "The indices or, without any, the data.")
      .Output("values", "A row for each term.");
  if (has_data) schema.Output("dweights");
  return schema.Doc("The gradient of each term of " + family + name + ".")
      .IgnoredArgs({"grad_on_weights"})
      .Gradient(Differentiate);
}

}  // namespace

DOPPIO_OPERATORS(index_gradients, registry) {
  registry.Add(GradientSchema({registry, "Gather"}, {}, {})
                   .Input("data", kAllTypes, "Only its shape is used.")
                   .Input("indices", kIndexTypes)
                   .Input("dY", kFloatTypes)
                   .Output("ddata", "Dense; or, with a second output, a row for each index.")
                   .OptionalOutput("rows", "The indices as an int64 vector, none negative.")
                   .Composite(GatherGradient));
  const Original gather(registry, "Gather", {{"axis", 1}});
  registry.Add(gather.WithArgs(Schema("BatchGatherGradient"))
                   .Doc("GatherGradient along dimension 1.")
                   .Input("data", kAllTypes)
                   .Input("indices", kIndexTypes)
                   .Input("dY", kFloatTypes)
                   .Output("ddata")
                   .Composite(GatherGradient)
                   .Gradient(Differentiate));
  for (const bool flag : {false, true}) {
    for (const char* family : {"Lengths", "SparseLengths"}) {
      registry.Add(SegmentGradient(family, flag ? "Mean" : "Sum").Composite([flag](Composer& op) {
        return Parts{SpreadOverTerms(op, 0, flag)};
      }));
    }
    registry.Add(
        SegmentGradient("SparseLengths", "WeightedSum", flag).Composite(WeightedSegmentsGradient));
  }
}

}  // namespace doppio
