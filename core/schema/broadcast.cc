#include "doppio/core/schema/broadcast.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

// `shape`, from dimension `start` on, with ones around it. Ones that would stick out are dropped.
std::optional<Shape> Place(const Shape& shape, int64_t start, int64_t rank) {
  if (start < 0 || start > rank) return std::nullopt;
  Shape placed(rank, 1);
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (start + d < rank) {
      placed[start + d] = shape[d];
    } else if (shape[d] != 1) {
      return std::nullopt;
    }
  }
  return placed;
}

bool Stretches(const Shape& part, const Shape& whole) {
  return std::ranges::equal(part, whole, [](int64_t p, int64_t w) { return p == w || p == 1; });
}

// Where Caffe2 starts B in A; -1 lines up their last dimensions.
int64_t Caffe2Axis(const OpContext& op) {
  const int64_t axis = op.arg<int64_t>("axis");
  if (!op.has_arg("axis_str")) return axis;
  Require(axis == -1, "give `axis` or `axis_str`, not both");
  const std::string& letter = op.arg<std::string>("axis_str");
  const std::string& order = op.arg<std::string>("order");
  Require(letter.size() == 1 && order.find(letter) != std::string::npos, "axis_str ",
          Quoted(letter), " is not a letter of the order ", Quoted(order));
  return static_cast<int64_t>(order.find(letter));
}

Shape LineUpAsCaffe2(const Shape& a, const Shape& b, int64_t axis) {
  if (NumElements(b) == 1) return Shape(a.size(), 1);
  Require(b.size() <= a.size(), "the second shape ", b, " has more dimensions than the first, ", a);
  const int64_t start = axis == -1 ? std::ssize(a) - std::ssize(b) : axis;
  const std::optional<Shape> placed = Place(b, start, std::ssize(a));
  Require(placed && Stretches(*placed, a), "the shape ", b, " is not a part of ", a,
          " from dimension ", start, " on; `axis` says where it starts");
  return *placed;
}

std::array<Shape, 2> LineUpAsPaddle(const OpContext& op) {
  Require(!op.arg<bool>("broadcast") && !op.has_arg("axis") && !op.has_arg("axis_str"),
          "`align_axis` does not go with `broadcast`, `axis` or `axis_str`");
  std::array<Shape, 2> shapes = {op.input(0).shape, op.input(1).shape};
  const bool first_is_lower = shapes[0].size() < shapes[1].size();
  Shape& lower = shapes[first_is_lower ? 0 : 1];
  const Shape& higher = shapes[first_is_lower ? 1 : 0];
  const int64_t axis = op.arg<int64_t>("align_axis");
  const int64_t start = axis == -1 ? std::ssize(higher) - std::ssize(lower) : axis;
  const std::optional<Shape> placed = Place(lower, start, std::ssize(higher));
  Require(placed.has_value(), "align_axis ", axis, " puts the shape ", lower, " outside ", higher);
  lower = *placed;
  return shapes;
}

}  // namespace

void DeclareBroadcastArgs(Schema& schema) {
  schema.Arg("broadcast", 0, "1 broadcasts as Caffe2 once did: the second input starts at `axis`.")
      .Arg("axis", -1, "Where the second input starts in the first; -1 lines up their ends.")
      .OptionalArg("axis_str", {ArgumentKind::kString}, "`axis`, as a letter of `order`.")
      .Arg("order", "NCHW", "The letters for `axis_str`.")
      .OptionalArg("align_axis", {ArgumentKind::kInt},
                   "Broadcasts as PaddlePaddle does: the input of lower rank starts here.");
}

std::array<Shape, 2> LineUp(const OpContext& op) {
  if (op.has_arg("align_axis")) return LineUpAsPaddle(op);
  const Shape& a = op.input(0).shape;
  const Shape& b = op.input(1).shape;
  if (op.arg<bool>("broadcast")) return {a, LineUpAsCaffe2(a, b, Caffe2Axis(op))};
  Require(Caffe2Axis(op) == -1,
          "`axis` and `axis_str` need `broadcast: 1`; add it, or use `align_axis`");
  return {a, b};
}

Shape LineUpForReduction(const OpContext& op) {
  const Shape& a = op.input(0).shape;
  const Shape& b = op.input(1).shape;
  if (!op.has_arg("align_axis")) return LineUpAsCaffe2(a, b, Caffe2Axis(op));
  // The input of higher rank was not moved.
  Shape placed = a.size() == b.size() ? b : LineUpAsPaddle(op)[1];
  Require(Stretches(placed, a), "the shape ", b, " is not a part of ", a, " at align_axis ",
          op.arg<int64_t>("align_axis"));
  return placed;
}

ExpressionFunction Broadcasting(ExpressionFunction function, bool has_broadcast_args) {
  return [function = std::move(function), has_broadcast_args](const OpContext& op, Exprs inputs) {
    if (has_broadcast_args && op.num_inputs() == 2) {
      Require(!op.arg<bool>("broadcast") || !op.overwrites(1),
              "with `broadcast: 1` the output may not overwrite the second input; rename it");
      const std::array<Shape, 2> shapes = LineUp(op);
      for (int i = 0; i < 2; ++i) inputs[i] = Reshape(inputs[i], shapes[i]);
    }
    Shape common;
    for (const Expr& input : inputs) common = BroadcastShapes(common, input.shape());
    for (int i = 0; i < op.num_inputs(); ++i) {
      Require(!op.overwrites(i) || op.input(i).shape == common, "the result has the shape ", common,
              ", so it may not overwrite an input of shape ", op.input(i).shape, "; rename it");
    }
    Exprs outputs = function(op, inputs);
    for (Expr& output : outputs) {
      output = BroadcastTo(output, BroadcastShapes(common, output.shape()));
    }
    return outputs;
  };
}

}  // namespace doppio
