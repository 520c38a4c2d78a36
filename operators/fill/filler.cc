#include "doppio/operators/fill/filler.h"

#include <utility>

namespace doppio {
namespace {

Shape ShapeFromInput(const OpContext& op) {
  const TensorSpec& input = op.input(0);
  if (!op.arg<bool>("input_as_shape")) return input.shape;
  Require(input.rank() == 1 && kIntegerTypes.contains(input.dtype) && input.size() <= kMaxRank,
          "with `input_as_shape`, the input must be a vector of up to ", kMaxRank,
          " integers, and is ", input);
  return op.input_values(0);
}

}  // namespace

Schema Filler(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .OptionalInput("like", kAllTypes, "Lends its shape, in place of `shape`.")
      .Output("Y")
      .Arg("shape", Ints{}, "The shape, if there is no input.")
      .Arg("input_as_shape", false, "The input is a vector of integers that spells the shape.")
      .Arg("extra_shape", Ints{}, "Dimensions to append to the shape that the input gives.")
      .Gradient(ZeroGradient);
}

Schema Filler(std::string type, std::string doc, const std::string& dtype_doc) {
  return Filler(std::move(type), std::move(doc))
      .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString},
                   "As Cast's `to`. " + dtype_doc);
}

Shape FillShape(const OpContext& op) {
  Shape shape = op.arg<Ints>("shape");
  const Ints& extra = op.arg<Ints>("extra_shape");
  if (op.num_inputs() == 0) {
    Require(extra.empty() && !op.arg<bool>("input_as_shape"),
            "`extra_shape` and `input_as_shape` need an input; without one, give `shape`");
  } else {
    Require(shape.empty(), "a fill takes its shape from an input or from `shape`, not from both");
    shape = ShapeFromInput(op);
    shape.insert(shape.end(), extra.begin(), extra.end());
  }
  TensorSpec{.shape = shape}.Validate();
  return shape;
}

Expr ScalarInput(const Expr& input, const char* name) {
  Require(input.spec().size() == 1, "the input `", name, "` must have one element, and is ",
          input.spec());
  return Reshape(input, {});
}

}  // namespace doppio
