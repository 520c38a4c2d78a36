// Operators that give the same elements another shape, and those that tell a shape.

#include <algorithm>
#include <string>
#include <utility>

#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Shape ResolvedShape(const Ints& wanted, const TensorSpec& x, bool allow_zero) {
  Shape shape = wanted;
  for (int d = 0; d < std::min<int64_t>(std::ssize(shape), x.rank()); ++d) {
    if (shape[d] == 0 && !allow_zero) shape[d] = x.shape[d];
  }
  const auto unknown = std::ranges::find(shape, -1);
  const bool infers = unknown != shape.end();
  if (infers) *unknown = 1;
  Require(std::ranges::all_of(shape, [](int64_t size) { return size >= 0; }), "the shape ", wanted,
          " may have one -1, and no other negative size");
  const int64_t known = NumElements(shape);
  if (infers) *unknown = known == 0 ? 0 : x.size() / known;
  Require(NumElements(shape) == x.size(), "the ", x.size(), " elements of the shape ", x.shape,
          " do not fill the shape ", wanted);
  return shape;
}

Parts ReshapeInput(Composer& op) {
  const bool from_input = op.num_inputs() == 2;
  Require(from_input != op.has_arg("shape"),
          "give the shape as an input or as the argument `shape`, and not as both");
  const TensorSpec& x = op.input(0);
  const Shape shape = ResolvedShape(from_input ? op.input_values(1) : op.arg<Ints>("shape"), x,
                                    op.arg<bool>("allow_zero"));
  Parts results = {op.Reshape(op.input_part(0), shape)};
  if (op.num_outputs() == 2) {
    const DType dtype = from_input ? op.input(1).dtype : DType::kInt64;
    results.push_back(ConstantPart(op, Tensor::From({x.rank()}, x.shape).Cast(dtype)));
  }
  return results;
}

Shape Flattened(const OpContext& op, const Shape& shape) {
  const int64_t given = op.arg<int64_t>("axis");
  const int rank = static_cast<int>(shape.size());
  const int axis = given == rank ? rank : CanonicalAxis(given, rank);
  return {SizeBefore(shape, axis), SizeFrom(shape, axis)};
}

// In rising order, each once.
Ints DimsArg(const OpContext& op, int64_t rank) {
  Require(op.has_arg("dims") || op.num_inputs() == 2, "it needs the argument `dims`");
  Ints dims = ListInputOrArg(op, 1, "dims");
  for (int64_t& dim : dims) dim = CanonicalAxis(dim, rank);
  std::ranges::sort(dims);
  dims.erase(std::unique(dims.begin(), dims.end()), dims.end());
  return dims;
}

Shape Squeezed(const OpContext& op, const Shape& shape) {
  Shape result = shape;
  if (op.arg<bool>("all")) {
    Require(!op.has_arg("dims") && op.num_inputs() == 1, "give `dims` or `all`, not both");
    std::erase(result, 1);
    return result;
  }
  int removed = 0;
  for (const int64_t dim : DimsArg(op, std::ssize(shape))) {
    Require(shape[dim] == 1, "dimension ", dim, " has size ", shape[dim],
            ", and only one of size 1 can be removed");
    result.erase(result.begin() + dim - removed++);
  }
  return result;
}

Shape WithOnes(const OpContext& op, const Shape& shape) {
  Ints given = ListInputOrArg(op, 1, "dims");
  std::ranges::sort(given);
  const int64_t added = std::unique(given.begin(), given.end()) - given.begin();
  const Ints dims = DimsArg(op, std::ssize(shape) + added);
  Require(std::ssize(dims) == added, "`dims` names a dimension from both ends");
  Shape result = shape;
  for (const int64_t dim : dims) result.insert(result.begin() + dim, 1);
  return result;
}

Schema Reshaping(std::string type, std::string doc,
                 Shape (*new_shape)(const OpContext&, const Shape&)) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X")
      .Output("Y")
      .Composite([new_shape](Composer& op) {
        return Parts{op.Reshape(op.input_part(0), new_shape(op, op.input(0).shape))};
      })
      .Gradient(Differentiate);
}

Tensor Sizes(const OpContext& op) {
  const TensorSpec& x = op.input(0);
  Ints sizes;
  for (const int64_t axis : op.arg<Ints>("axes")) {
    sizes.push_back(x.shape[CanonicalAxis(axis, x.rank())]);
  }
  if (sizes.empty()) sizes = x.shape;
  return Tensor::From({std::ssize(sizes)}, sizes);
}

Schema Fact(std::string type, const std::string& doc, Tensor (*fact)(const OpContext&)) {
  return Schema(std::move(type))
      .Doc(doc + " It is a constant of the compiled net.")
      .Input("X")
      .Output("Y")
      .Expression([fact](const OpContext& op, const Exprs&) { return Exprs{Constant(fact(op))}; })
      .Gradient(ZeroGradient);
}

}  // namespace

DOPPIO_OPERATORS(reshape, registry) {
  registry.Add(
      Schema("Reshape")
          .Doc("The elements of X in another shape: a view, unless its strides call for a copy.")
          .Input("X")
          .OptionalInput("shape", {DType::kInt32, DType::kInt64}, "In place of the argument.")
          .Output("Y")
          .OptionalOutput("old_shape", "The shape of X, as int64 or in the dtype of `shape`.")
          .OptionalArg("shape", {ArgumentKind::kInts},
                       "A 0 keeps the size that X has there, and one -1 takes what is left.")
          .Arg("allow_zero", false, "A 0 is a size like any other.")
          .Composite(ReshapeInput)
          .Gradient(Differentiate));
  registry.Add(Reshaping("Flatten", "X as a matrix.", Flattened)
                   .Arg("axis", 1, "The dimensions before it make the rows."));
  registry.Add(Reshaping("FlattenToVec", "X as a vector.",
                         [](const OpContext&, const Shape& x) { return Shape{NumElements(x)}; }));
  registry.Add(Reshaping("Squeeze", "X without some dimensions of size 1, as a view.", Squeezed)
                   .OptionalInput("dims", kIntegerTypes, "In place of the argument.")
                   .OptionalArg("dims", {ArgumentKind::kInts}, "The dimensions to remove.")
                   .Arg("all", false, "In place of `dims`: every dimension of size 1."));
  registry.Add(Reshaping("ExpandDims", "X with more dimensions of size 1, as a view.", WithOnes)
                   .OptionalInput("dims", kIntegerTypes, "In place of the argument.")
                   .OptionalArg("dims", {ArgumentKind::kInts}, "Their places in Y."));

  registry.Add(Fact("Shape", "The sizes of X, as int64.", Sizes)
                   .Arg("axes", Ints{}, "The dimensions to tell; all of them if empty."));
  registry.Add(Fact("Size", "The number of elements, as an int64 scalar.", [](const OpContext& op) {
    return Tensor::From<int64_t>({}, {op.input(0).size()});
  }));
  registry.Add(Fact("IsEmpty", "Whether X has no elements.", [](const OpContext& op) {
    return Tensor::From<bool>({}, {op.input(0).size() == 0});
  }));
}

}  // namespace doppio
