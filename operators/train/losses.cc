// Losses, with Caffe2's gradient operators for them, and Accuracy.

#include <algorithm>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/gradients/gradient_schema.h"
#include "doppio/operators/index/indices.h"

namespace doppio {
namespace {

constexpr double kLeastProbability = 1e-20;
constexpr const char* kLabelsDoc = "A class for each row. One that is out of range is an error.";

// Scores as [rows, classes], in the dtype of the arithmetic.
Part Scores(Composer& op, int input, int axis) {
  const TensorSpec& x = op.input(input);
  const Part rows =
      op.Reshape(op.input_part(input), {SizeBefore(x.shape, axis), SizeFrom(x.shape, axis)});
  return CastPart(op, rows, Widened(x.dtype));
}

// A vector is one row.
Part Scores(Composer& op) {
  Require(op.input(0).rank() > 0, "the input must have a dimension for the classes");
  return Scores(op, 0, op.input(0).rank() > 1 ? 1 : 0);
}

// An input with an element for each row of the scores, as a column.
Part PerRow(Composer& op, int input, const Part& scores) {
  const int64_t rows = scores.shape()[0];
  Require(op.input(input).size() == rows, "input ", input, " is ", op.input(input),
          ", and must have an element for each of the ", rows, " rows");
  return op.Reshape(op.input_part(input), {rows, 1});
}

Part Labels(Composer& op, const Part& scores) {
  Require(kIndexTypes.contains(op.input(1).dtype), "the labels are ", op.input(1).dtype,
          ", and must be int32 or int64");
  return PerRow(op, 1, scores);
}

Part ScoreOfLabel(Composer& op, const Part& scores) {
  return op.Add("Gather", {scores, Labels(op, scores)}, {{"axis", 1}, {"match_outer", true}});
}

Expr Classes(const Expr& scores, const Expr& labels) {
  return Cast(Position({scores.shape()[1]}), labels.dtype());
}

Parts LabelCrossEntropy(Composer& op) {
  return {op.Compute({ScoreOfLabel(op, Scores(op))}, [&](const Exprs& in) {
    const Expr loss = -Log(Max(in[0], kLeastProbability));
    return Reshape(Cast(loss, op.input(0).dtype), {in[0].shape()[0]});
  })};
}

Parts LabelCrossEntropyGradient(Composer& op) {
  const Part x = Scores(op);
  const Part dx = op.Compute({x, Labels(op, x), PerRow(op, 2, x)}, [&](const Exprs& in) {
    const Expr slope = -Widen(in[2]) / Max(in[0], kLeastProbability);
    return Cast(Where(Classes(in[0], in[1]) == in[1], slope, 0), op.input(0).dtype);
  });
  return {op.Reshape(dx, op.input(0).shape)};
}

int ClassAxis(const OpContext& op) {
  return CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank());
}

// What each row's loss is multiplied by: a column, or a scalar if no input holds weights.
Part RowShares(Composer& op, const Part& scores, bool has_weights) {
  const double scale = op.arg<float>("scale");
  const double per_row = scale / static_cast<double>(std::max<int64_t>(scores.shape()[0], 1));
  if (!has_weights)
    return op.Compute({}, [&](const Exprs&) { return Cast(per_row, scores.dtype()); });
  return op.Compute({CastPart(op, PerRow(op, 2, scores), scores.dtype())}, [&](const Exprs& in) {
    if (op.arg<bool>("average_by_batch_size")) return in[0] * per_row;
    const Expr total = ReduceSum(in[0], {0});
    return in[0] * Where(total == 0, 0, scale / Where(total == 0, 1, total));
  });
}

Part LabelProbabilities(Composer& op, const Part& scores) {
  return CastPart(op, Coefficients(op, 1, scores.shape()), scores.dtype());
}

Parts SoftmaxWithLoss(Composer& op) {
  const Part x = Scores(op, 0, ClassAxis(op));
  Require(x.shape()[1] > 0, "there are no classes");
  const bool is_soft = op.arg<bool>("label_prob");
  const Part target = is_soft ? LabelProbabilities(op, x) : ScoreOfLabel(op, x);
  const Part shares = RowShares(op, x, op.num_inputs() == 3);
  const DType dtype = op.input(0).dtype;
  const Parts results = op.ComputeAll({x, target, shares}, [&](const Exprs& in) {
    const Expr highest = ReduceMax(in[0], {1});
    const Expr powers = Exp(in[0] - highest);
    const Expr total = ReduceSum(powers, {1});
    // From the logits, so a probability that underflows does not cap the loss.
    const Expr surprise = highest - in[is_soft ? 0 : 1] + Log(total);
    const Expr losses = is_soft ? in[1] * Where(in[1] == 0, 0, surprise) : surprise;
    return Exprs{Cast(powers / total, dtype),
                 Cast(Reshape(ReduceSum(losses * in[2], {0, 1}), {}), dtype)};
  });
  return {op.Reshape(results[0], op.input(0).shape), results[1]};
}

Parts SoftmaxWithLossGradient(Composer& op) {
  const int last = op.num_inputs() - 1;
  Require(last == 3 || last == 4, "it takes X, the labels, perhaps weights, P and dloss");
  Require(op.input(last - 1).shape == op.input(0).shape && op.input(last).size() == 1,
          "P must have the shape of X, and dloss one element");
  const Part p = Scores(op, last - 1, ClassAxis(op));
  const bool is_soft = op.arg<bool>("label_prob");
  const Parts inputs = {p, is_soft ? LabelProbabilities(op, p) : Labels(op, p),
                        RowShares(op, p, last == 4), op.Reshape(op.input_part(last), {})};
  const Part dx = op.Compute(inputs, [&](const Exprs& in) {
    const Expr error = is_soft ? in[0] * ReduceSum(in[1], {1}) - in[1]
                               : Where(Classes(in[0], in[1]) == in[1], in[0] - 1, in[0]);
    return Cast(error * (in[2] * Widen(in[3])), op.input(0).dtype);
  });
  return {op.Reshape(dx, op.input(0).shape)};
}

void SoftmaxWithLossBackward(Backward& b) {
  // Caffe2's operator serves only the usual case.
  if (b.has_output_gradient(0) || (b.wants(1) && b.arg<bool>("label_prob")) || b.wants(2)) {
    return Differentiate(b);
  }
  Strings inputs;
  for (int i = 0; i < b.num_inputs(); ++i) inputs.push_back(b.input(i));
  inputs.insert(inputs.end(), {b.output(0), b.output_gradient(1)});
  b.Add("SoftmaxWithLossGradient", inputs, {b.input_gradient(0)});
}

Exprs SigmoidCrossEntropy(const OpContext& op, const Exprs& in) {
  RequireOneShape(in);
  const bool log_d = op.arg<bool>("log_D_trick");
  const bool unjoined = op.arg<bool>("unjoined_lr_loss");
  Require(!log_d || !unjoined, "give `log_D_trick` or `unjoined_lr_loss`, not both");
  const Expr x = Widen(in[0]);
  const Expr t = Widen(in[1]);
  const Expr tail = Log1p(Exp(Where(x < 0, x, -x)));
  const Expr loss = log_d      ? (2 * t - 1) * (Where(x < 0, -x, 0) + tail)
                    : unjoined ? (1 - t) * (Where(x < 0, 0, x) + tail) - x * t
                               : x * Where(x < 0, -t, 1 - t) + tail;
  Shape shape = x.shape();
  if (shape.empty()) return {Cast(loss, in[0].dtype())};
  const int64_t count = std::max<int64_t>(shape.back(), 1);
  shape.pop_back();
  return {Cast(Reshape(ReduceSum(loss, {-1}) / count, shape), in[0].dtype())};
}

Exprs SquaredL2Distance(const OpContext&, const Exprs& in) {
  RequireOneShape(in);
  const Expr difference = in[0] - in[1];
  const Expr half = ReduceSum(difference * difference, AxisRange(1, in[0].rank())) * 0.5;
  return {Reshape(half, {in[0].rank() == 0 ? 1 : in[0].shape()[0]})};
}

Exprs CrossEntropy(const OpContext&, const Exprs& in) {
  RequireOneShape(in);
  const int rank = in[0].rank();
  const Expr terms = Widen(in[1]) * -Log(Max(Widen(in[0]), kLeastProbability));
  const Expr sums = ReduceSum(terms, AxisRange(rank > 1 ? 1 : 0, rank));
  return {Cast(Reshape(sums, {rank > 1 ? in[0].shape()[0] : 1}), in[0].dtype())};
}

Exprs SmoothL1Loss(const OpContext& op, const Exprs& in) {
  RequireOneShape(in);
  Require(in[0].rank() > 0, "the inputs must have a dimension for the batch");
  const double beta = op.arg<float>("beta");
  const Expr error = Widen(in[2]) * (Widen(in[0]) - Widen(in[1]));
  const Expr losses = Where(Abs(error) < beta, error * error / (2 * beta), Abs(error) - beta / 2);
  const Expr sum = Reshape(ReduceSum(Widen(in[3]) * losses, AxisRange(0, in[0].rank())), {});
  return {
      Cast(sum * op.arg<float>("scale") / std::max<int64_t>(in[0].shape()[0], 1), in[0].dtype())};
}

Parts Accuracy(Composer& op) {
  const Part x = Scores(op);
  const int64_t top = op.arg<int64_t>("top_k");
  Require(top > 0, "`top_k` is ", top, ", and must be positive");
  return {op.Compute({x, Labels(op, x), ScoreOfLabel(op, x)}, [&](const Exprs& in) {
    const Expr is_ahead = !(Where(Classes(in[0], in[1]) < in[1], in[0] < in[2], in[0] <= in[2]));
    const Expr rank = Cast(ReduceSum(Cast(is_ahead, DType::kInt32), {1}), DType::kInt64);
    const Expr right = ReduceSum(Cast(rank < top, DType::kInt64), {0});
    return Reshape(Cast(right, DType::kFloat32) / std::max<int64_t>(x.shape()[0], 1), {});
  })};
}

void RegisterClassLosses(Registry& registry) {
  registry.Add(
      Schema("LabelCrossEntropy")
          .Doc("For each row, -log of its label's probability, or of 1e-20 if that is more.")
          .Input("X", kFloatTypes, "[rows, classes]")
          .Input("labels", kIndexTypes, kLabelsDoc)
          .Output("Y", "[rows]")
          .Composite(LabelCrossEntropy)
          .Gradient([](Backward& b) {
            b.Add("LabelCrossEntropyGradient", {b.input(0), b.input(1), b.output_gradient(0)},
                  {b.input_gradient(0)});
          }));
  registry.Add(GradientSchema({registry, "LabelCrossEntropy"}, {"X", "labels", "dY"}, {"dX"})
                   .Composite(LabelCrossEntropyGradient));

  registry.Add(Schema("SoftmaxWithLoss")
                   .Doc("Softmax, and the mean of each row's cross entropy.")
                   .Input("X", kFloatTypes, "Logits.")
                   .Input("labels", kIndexTypes | kFloatTypes, kLabelsDoc)
                   .OptionalInput("weights", kFloatTypes, "One for each row, for a weighted mean.")
                   .Output("P", "The probabilities.")
                   .Output("loss", "Of rank 0.")
                   .Arg("axis", 1, "The dimensions from it on make a row.")
                   .Arg("scale", 1.0F, "Multiplies the loss.")
                   .Arg("label_prob", false, "The labels are probabilities, in the shape of X.")
                   .Arg("average_by_batch_size", false, "Divide by the rows, not by the weights.")
                   .IgnoredArgs({"only_loss"})
                   .Composite(SoftmaxWithLoss)
                   .Gradient(SoftmaxWithLossBackward));
  registry.Add(GradientSchema({registry, "SoftmaxWithLoss"}, {"X"}, {"dX"})
                   .InputList("others", kIndexTypes | kFloatTypes,
                              "The labels, perhaps the weights, P and dloss.")
                   .Composite(SoftmaxWithLossGradient));

  registry.Add(Schema("Accuracy")
                   .Doc("The share of rows whose label is among their `top_k` highest scores. Of "
                        "equal scores the first is the higher, and a label's NaN is the lowest.")
                   .Input("X", kFloatTypes, "[rows, classes]")
                   .Input("labels", kIndexTypes, kLabelsDoc)
                   .Output("Y", "A float32 of rank 0.")
                   .Arg("top_k", 1, "How many guesses a row has.")
                   .Composite(Accuracy)
                   .Gradient(ZeroGradient));
}

}  // namespace

DOPPIO_OPERATORS(losses, registry) {
  RegisterClassLosses(registry);
  registry.Add(
      Schema("SigmoidCrossEntropyWithLogits")
          .Doc("The cross entropy of sigmoid(X) against the targets, averaged over the last "
               "dimension, without overflow.")
          .Input("X", kFloatTypes, "Logits.")
          .Input("targets", kFloatTypes, "Of the same shape, from 0 to 1.")
          .Output("Y")
          .Arg("log_D_trick", false, "Use (1 - 2 * targets) * log(sigmoid(X)).")
          .Arg("unjoined_lr_loss", false, "Use (1 - targets) * softplus(X) - targets * X.")
          .Expression(SigmoidCrossEntropy));
  registry.Add(
      DerivedGradient({registry, "SigmoidCrossEntropyWithLogits"}, {"dY", "X", "targets"}));
  registry.Add(Schema("SquaredL2Distance")
                   .Doc("Half the sum of (A - B)^2, over all dimensions but the first.")
                   .Input("A", kFloatTypes)
                   .Input("B", kFloatTypes, "Of the same shape.")
                   .Output("C")
                   .Expression(SquaredL2Distance));
  registry.Add(DerivedGradient({registry, "SquaredL2Distance"}, {"A", "B", "dC"}, {"dA", "dB"}));
  registry.Add(Schema("CrossEntropy")
                   .Doc("For each row, the sum of -labels * log(X), where X is at least 1e-20.")
                   .Input("X", kFloatTypes, "Probabilities.")
                   .Input("labels", kFloatTypes, "Of the same shape.")
                   .Output("Y", "[rows]")
                   .Expression(CrossEntropy));
  registry.Add(DerivedGradient({registry, "CrossEntropy"}, {"X", "labels", "dY"}));
  registry.Add(
      Schema("SmoothL1Loss")
          .Doc("The sum of outer * huber(inner * (X - targets)), over the size of the batch.")
          .Input("X", kFloatTypes)
          .Input("targets", kFloatTypes, "Of the same shape, like the next two.")
          .Input("inner", kFloatTypes)
          .Input("outer", kFloatTypes)
          .Output("loss", "Of rank 0.")
          .Arg("beta", 1.0F, "Where the square gives way to a line.")
          .Within(0)
          .Arg("scale", 1.0F, "Multiplies the loss.")
          .Within(0)
          .Expression(SmoothL1Loss));
  registry.Add(
      DerivedGradient({registry, "SmoothL1Loss"}, {"X", "targets", "inner", "outer", "dloss"}));
  registry.Add(Schema("AveragedLoss")
                   .Doc("The mean of all elements, or 0 of none.")
                   .Input("X", kFloatTypes)
                   .Output("Y", "Of rank 0.")
                   .Composite([](Composer& op) {
                     return Parts{op.Add("SumElements", InputParts(op), {{"average", true}})};
                   })
                   .Gradient(Differentiate));
  registry.Add(DerivedGradient({registry, "AveragedLoss"}, {"X", "dY"}));
}

}  // namespace doppio
