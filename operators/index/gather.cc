#include "doppio/operators/index/gather.h"

#include <algorithm>

#include "doppio/operators/builtin.h"
#include "doppio/operators/index/indices.h"

namespace doppio {
namespace {

Parts Gather(Composer& op) {
  const int axis = GatherAxis(op);
  Shape data = op.input(0).shape;
  Shape indices = op.input(1).shape;
  const int64_t size = data[axis];
  int outer = 0;
  if (op.arg<bool>("match_outer")) {
    Require(std::ssize(indices) >= axis &&
                std::equal(data.begin(), data.begin() + axis, indices.begin()),
            "with `match_outer`, the indices ", indices, " and the data ", data,
            " must agree in the dimensions before ", axis);
    outer = axis;
  }

  if (const Tensor known =
          op.input(1).size() == 1 && outer == 0 ? op.KnownElements(op.input_part(1)) : Tensor();
      known.defined()) {
    int64_t index = known.Cast(DType::kInt64).ToVector<int64_t>()[0];
    if (index < 0 && WrapsIndices(op)) index += size;
    Shape shape = data;
    shape.insert(shape.erase(shape.begin() + axis), indices.begin(), indices.end());
    if (index >= 0 && index < size)
      return {op.Reshape(op.Slice(op.input_part(0), axis, index, 1), shape)};
  }
  // Both are lined up with the result. A single index has a dimension of its own until then.
  const bool is_single = std::ssize(indices) == outer;
  if (is_single) indices.push_back(1);
  const auto picked = std::ssize(indices) - outer;
  indices.insert(indices.end(), data.size() - axis - 1, 1);
  data.insert(data.begin() + axis + 1, picked - 1, 1);
  return {op.Compute({op.input_part(0), op.input_part(1)}, [&](const Exprs& in) {
    Expr index = Cast(Reshape(in[1], indices), DType::kInt64);
    if (WrapsIndices(op)) index = Where(index < 0, index + size, index);
    const Expr slices = TakeAlong(Reshape(in[0], data), {axis}, {index});
    Shape shape = slices.shape();
    if (is_single) shape.erase(shape.begin() + axis);
    return Reshape(slices, shape);
  })};
}

void GatherBackward(Backward& b) {
  const Strings inputs = {b.input(0), b.input(1), b.output_gradient(0)};
  if (b.arg<int64_t>("axis") != 0 || b.arg<bool>("dense_gradient")) {
    return b.Add("GatherGradient", inputs, {b.input_gradient(0)});
  }
  const Strings sparse = {b.Temporary(), b.Temporary()};
  b.Add("GatherGradient", inputs, sparse);
  b.SetSparseGradient(0, sparse[1], sparse[0]);
}

Schema Gathering(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("data")
      .Input("indices", kIndexTypes, "One that is out of range is an error.")
      .Output("Y", "The shape of the data, with that of the indices in place of the dimension.")
      .Arg("match_outer", false,
           "The indices begin with the data's earlier dimensions, and each slice has its own.");
}

}  // namespace

DOPPIO_OPERATORS(gather, registry) {
  registry.Add(
      Gathering("Gather", "The slices along one dimension that the indices name.")
          .Arg("axis", 0, "The dimension to index.")
          .OptionalArg("wrap_indices", {ArgumentKind::kInt},
                       "Negative indices count from the end. By default, along axis 0.")
          .Arg("dense_gradient", false, "Along dimension 0 the gradient is otherwise sparse.")
          .Composite(Gather)
          .Gradient(GatherBackward));
  registry.Add(Gathering("BatchGather", "Gather along dimension 1.")
                   .Composite([](Composer& op) {
                     return Parts{
                         op.Add("Gather", {op.input_part(0), op.input_part(1)},
                                {{"axis", 1}, {"match_outer", op.argument("match_outer")}})};
                   })
                   .Gradient(Differentiate));
}

}  // namespace doppio
