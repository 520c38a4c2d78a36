// Updates of dense parameters. Each is one loop, which writes in place if the outputs have the
// names of the inputs.

#include <algorithm>
#include <initializer_list>
#include <string>
#include <utility>

#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/fill/filler.h"
#include "doppio/operators/train/adam.h"

namespace doppio {
namespace {

// A float of one element, in the dtype in which `like` is computed.
Expr Factor(const Expr& input, const char* name, const Expr& like) {
  return Cast(ScalarInput(input, name), Widened(like.dtype()));
}

// The state of halves may be float32, in which it does not underflow.
void RequireAlike(const Exprs& in) {
  Exprs widened;
  for (const Expr& input : in) widened.push_back(Widen(input));
  RequireOneDType(widened);
  RequireOneShape(in);
}

// Each result in the dtype of its original, or of the last.
Exprs RoundedLike(const Exprs& originals, Exprs results) {
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = Cast(results[i], originals[std::min(i, originals.size() - 1)].dtype());
  return results;
}

Exprs WeightedSum(const OpContext&, const Exprs& in) {
  Require(in.size() % 2 == 0, "the inputs must be pairs of a tensor and its weight");
  Expr sum = Widen(in[0]) * Factor(in[1], "weight", in[0]);
  for (size_t i = 2; i < in.size(); i += 2) {
    RequireAlike({in[0], in[i]});
    sum = sum + Widen(in[i]) * Factor(in[i + 1], "weight", in[0]);
  }
  return RoundedLike({in[0]}, {sum});
}

// The inputs are the gradient, the velocity, the rate, and perhaps the parameter.
Exprs Momentum(const OpContext& op, const Exprs& in) {
  RequireAlike({in[0], in[1], in[in.size() == 4 ? 3 : 0]});
  const float momentum = op.arg<float>("momentum");
  const Expr kept = momentum * Widen(in[1]);
  const Expr velocity = Factor(in[2], "rate", in[0]) * Widen(in[0]) + kept;
  const Expr step = op.arg<bool>("nesterov") ? (1.0 + momentum) * velocity - kept : velocity;
  Exprs results = {step, velocity};
  if (in.size() == 4) results.push_back(Widen(in[3]) - step);
  return RoundedLike({in[0], in[1], in.back()}, results);
}

Exprs Adagrad(const OpContext& op, const Exprs& in) {
  RequireAlike({in[0], in[1], in[2]});
  const Expr w = Widen(in[0]);
  const float weight_decay = op.arg<float>("weight_decay");
  const Expr g = weight_decay == 0 ? Widen(in[2]) : Widen(in[2]) + weight_decay * w;
  const Expr sum = op.arg<float>("decay") * Widen(in[1]) + g * g;
  const Expr rate = Factor(in[3], "rate", w) / (Sqrt(sum) + op.arg<float>("epsilon"));
  return RoundedLike({in[0], in[1]}, {w + rate * g, sum, rate, rate * g});
}

Parts Adam(Composer& op) {
  const double beta1 = op.arg<float>("beta1");
  const double beta2 = op.arg<float>("beta2");
  // Apart from the rest, so that its powers are not taken for each element.
  const Part correction = op.Compute({op.input_part(5)}, [&](const Exprs& in) {
    return Cast(AdamCorrection(op, in[0]), Widened(op.input(0).dtype));
  });
  Parts inputs = InputParts(op);
  inputs[5] = correction;
  return op.ComputeAll(inputs, [&](const Exprs& in) {
    RequireAlike({in[0], in[1], in[2], in[3]});
    const Expr g = Widen(in[3]);
    const Expr mean = Widen(in[1]) * beta1 + g * (1 - beta1);
    const Expr square = Widen(in[2]) * beta2 + g * g * (1 - beta2);
    const Expr direction = in[5] * mean / (Sqrt(square) + op.arg<float>("epsilon"));
    Exprs results = {Widen(in[0]) + Factor(in[4], "rate", g) * direction, mean, square};
    if (op.num_outputs() == 4) results.push_back(direction);
    return RoundedLike({in[0], in[1], in[2], in[3]}, results);
  });
}

Exprs RmsProp(const OpContext& op, const Exprs& in) {
  RequireAlike({in[0], in[1], in[2]});
  const Expr g = Widen(in[0]);
  const Expr square = Widen(in[1]) + (1 - op.arg<float>("decay")) * (g * g - Widen(in[1]));
  const Expr step = Widen(in[2]) * op.arg<float>("momentum") +
                    Factor(in[3], "rate", g) * g / Sqrt(op.arg<float>("epsilon") + square);
  return RoundedLike(in, {step, square, step});
}

Parts Ftrl(Composer& op) {
  const int64_t size = op.input(0).size();
  const Part state = Coefficients(op, 1, {size, 2});
  Parts inputs = {InShape(op, 0, {size, 1}), op.Slice(state, 1, 0, 1), op.Slice(state, 1, 1, 1),
                  Coefficients(op, 2, {size, 1})};
  if (op.num_inputs() == 4) inputs.push_back(op.input_part(3));
  const Parts results = op.ComputeAll(inputs, [&](const Exprs& in) {
    const Expr& g = in[3];
    const Expr alpha = in.size() == 5 ? Factor(in[4], "alpha", g) : Expr(op.arg<float>("alpha"));
    const float lambda1 = op.arg<float>("lambda1");
    const Expr n = in[1] + g * g;
    const Expr z = in[2] + g - (Sqrt(n) - Sqrt(in[1])) / alpha * in[0];
    const Expr w = Where(z < 0, -lambda1 - z, lambda1 - z) /
                   ((op.arg<float>("beta") + Sqrt(n)) / alpha + op.arg<float>("lambda2"));
    return Exprs{Where(Abs(z) <= lambda1, 0, w), n, z};
  });
  return {op.Reshape(results[0], op.input(0).shape),
          op.Reshape(op.Concat({results[1], results[2]}, 1), op.input(1).shape)};
}

Exprs Lars(const OpContext& op, const Exprs& in) {
  RequireAlike({in[0], in[1]});
  const auto norm = [](const Expr& x) {
    return Reshape(Sqrt(ReduceSum(Widen(x) * Widen(x), AxisRange(0, x.rank()))), {1});
  };
  const Expr size = norm(in[0]);
  const Expr rate =
      Factor(in[3], "trust", size) /
      (norm(in[1]) / size + Factor(in[2], "weight_decay", size) + op.arg<float>("offset"));
  return {
      Max(Min(Where(size > 0, rate, 1), Factor(in[4], "highest", size)), op.arg<float>("lr_min"))};
}

Exprs ClipByScaling(const OpContext& op, const Exprs& in) {
  const Expr value = Factor(in[1], "value", in[0]);
  Expr threshold = op.arg<float>("threshold");
  if (in.size() == 3) threshold = threshold * Factor(in[2], "factor", in[0]);
  return RoundedLike(in, {Widen(in[0]) * Where(value > threshold, threshold / value, 1)});
}

Schema Update(std::string type, std::string doc, std::initializer_list<const char*> inputs,
              std::initializer_list<const char*> outputs) {
  Schema schema(std::move(type));
  for (const char* name : inputs) schema.Input(name, kFloatTypes);
  for (const char* name : outputs) schema.Output(name);
  return schema.Doc(std::move(doc));
}

Schema WithMomentum(Schema schema) {
  return schema.Arg("momentum", 0.0F, "The share of the velocity that is kept.")
      .Within(0, 1)
      .Arg("nesterov", false, "The step is (1 + momentum) * new_velocity - momentum * velocity.")
      .Expression(Momentum);
}

}  // namespace

DOPPIO_OPERATORS(optimizers, registry) {
  registry.Add(Schema("WeightedSum")
                   .Doc("X0 * w0 + X1 * w1 + ..., for tensors of one shape.")
                   .InputList("inputs", kFloatTypes, "Each tensor, and then its weight.")
                   .Output("Y")
                   .IgnoredArgs({"grad_on_w"})
                   .Expression(WeightedSum));
  registry.Add(WithMomentum(Update("MomentumSGD",
                                   "new_velocity = rate * gradient + momentum * velocity, which is "
                                   "also the step.",
                                   {"gradient", "velocity", "rate"}, {"step", "new_velocity"})));
  registry.Add(WithMomentum(Update(
      "MomentumSGDUpdate", "MomentumSGD, whose step it subtracts: the rate is positive.",
      {"gradient", "velocity", "rate", "parameter"}, {"step", "new_velocity", "new_parameter"})));
  registry.Add(
      Update("Adagrad",
             "new_sum = decay * sum + gradient^2. It adds rate * gradient / (sqrt(new_sum) + "
             "epsilon), so the rate is negative.",
             {"parameter", "sum", "gradient", "rate"}, {"new_parameter", "new_sum"})
          .OptionalOutput("effective_rate", "What the gradient is multiplied by.")
          .OptionalOutput("step")
          .Arg("epsilon", 1e-5F, "Keeps the divisor from 0.")
          .Within(0)
          .Arg("decay", 1.0F, "The share of the sum that is kept.")
          .Within(0, 1)
          .Arg("weight_decay", 0.0F, "This times the parameter is added to the gradient.")
          .Within(0)
          .Expression(Adagrad));
  registry.Add(
      Update("Adam",
             "Keeps moving averages of the gradient and of its square. It adds rate * "
             "direction, so the rate is negative.",
             {"parameter", "mean", "square", "gradient", "rate"},
             {"new_parameter", "new_mean", "new_square"})
          .Input("iteration", kIntegerTypes, "The steps taken so far; t is one more.")
          .OptionalOutput("direction",
                          "sqrt(1 - beta2^t) / (1 - beta1^t) * new_mean / (sqrt(new_square) "
                          "+ epsilon)")
          .Arg("beta1", 0.9F, "The share of the mean that is kept.")
          .Within(0, 1)
          .Arg("beta2", 0.999F, "The share of the square that is kept.")
          .Within(0, 1)
          .Arg("epsilon", 1e-5F, "Keeps the divisor from 0.")
          .Within(0)
          .Composite(Adam));
  registry.Add(Update("RmsProp",
                      "step = momentum * last_step + rate * gradient / sqrt(epsilon + new_square).",
                      {"gradient", "square", "last_step", "rate"},
                      {"step", "new_square", "new_step"})
                   .Arg("decay", 0.9F, "The share of the mean square that is kept.")
                   .Within(0, 1)
                   .Arg("momentum", 0.0F, "The share of the last step that is kept.")
                   .Within(0, 1)
                   .Arg("epsilon", 1e-5F, "Keeps the divisor from 0.")
                   .Within(0)
                   .Expression(RmsProp));
  registry.Add(
      Update(
          "Ftrl",
          "Follows the regularized leader. The state holds n and z for each element, side by side.",
          {"parameter", "state", "gradient"}, {"new_parameter", "new_state"})
          .OptionalInput("alpha", kFloatTypes, "In place of the argument.")
          .Arg("alpha", 0.005F, "The learning rate.")
          .Within(0)
          .Arg("beta", 1.0F, "Is added to sqrt(n).")
          .Within(0)
          .Arg("lambda1", 0.001F, "The L1 penalty.")
          .Within(0)
          .Arg("lambda2", 0.001F, "The L2 penalty.")
          .Within(0)
          .Composite(Ftrl));
  registry.Add(Update("Lars",
                      "trust / (|gradient| / |parameter| + weight_decay + offset), or 1 for a "
                      "parameter of zeros; then clamped.",
                      {"parameter", "gradient", "weight_decay", "trust", "highest"}, {"rate"})
                   .Arg("offset", 0.5F, "Keeps the divisor from 0.")
                   .Within(0)
                   .Arg("lr_min", 0.02F, "The lowest rate.")
                   .Within(0)
                   .Expression(Lars));
  registry.Add(
      Update("ClipTensorByScaling",
             "X, times threshold / value if the value, such as a norm, is above the threshold.",
             {"X", "value"}, {"Y"})
          .OptionalInput("factor", kFloatTypes, "Multiplies the threshold.")
          .RequiredArg("threshold", {ArgumentKind::kFloat},
                       "The highest value that changes nothing.")
          .Within(0)
          .Expression(ClipByScaling));
}

}  // namespace doppio
