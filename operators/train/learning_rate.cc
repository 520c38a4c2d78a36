// The count of steps, and the schedules that read it. Both are expressions, so that a step on a GPU
// needs nothing from the host.

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <string_view>

#include "doppio/core/base/text.h"
#include "doppio/operators/fill/filler.h"

namespace doppio {
namespace {

double PositiveInt(const OpContext& op, const char* name) {
  const int64_t value = op.arg<int64_t>(name);
  Require(value > 0, "`", name, "` is ", value, ", and must be positive");
  return static_cast<double>(value);
}

Expr Cosine(const OpContext& op, const Expr& t) {
  const double period = PositiveInt(op, "period");
  const double growth = op.arg<float>("t_mult");
  Require(growth >= 1, "`t_mult` is ", growth, ", and must be 1 or more");
  const Expr cycle =
      Floor(growth == 1 ? t / period : Log(1 + t / period * (growth - 1)) / std::log(growth));
  const Expr stretch = Pow(growth, cycle);
  const Expr start = (growth == 1 ? cycle : (stretch - 1) / (growth - 1)) * period;
  const double low = op.arg<float>("min_lr");
  const Expr wave = (1 + Cos(std::numbers::pi * (t - start) / (stretch * period))) / 2;
  return (low + (op.arg<float>("max_lr") - low) * wave) * Pow(op.arg<float>("lr_shrink"), cycle);
}

struct Policy {
  std::string_view name;
  std::string_view formula;
  Expr (*factor)(const OpContext&, const Expr& t);
};

using Op = const OpContext&;

constexpr std::array kPolicies = {
    Policy{"fixed", "1", [](Op, const Expr& t) { return Cast(1, t.dtype()); }},
    Policy{"step", "gamma^floor(t / stepsize)",
           [](Op op, const Expr& t) {
             return Pow(op.arg<float>("gamma"), Floor(t / PositiveInt(op, "stepsize")));
           }},
    Policy{"exp", "gamma^t", [](Op op, const Expr& t) { return Pow(op.arg<float>("gamma"), t); }},
    Policy{"inv", "(1 + gamma * t)^-power",
           [](Op op, const Expr& t) {
             return Pow(1 + op.arg<float>("gamma") * t, -op.arg<float>("power"));
           }},
    Policy{"poly", "(1 - t / max_iter)^power, then 0",
           [](Op op, const Expr& t) {
             return Pow(Max(1 - t / PositiveInt(op, "max_iter"), 0), op.arg<float>("power"));
           }},
    Policy{"linearWarmup", "a line from start_multiplier to 1 at num_iter, then 1",
           [](Op op, const Expr& t) {
             const double start = op.arg<float>("start_multiplier");
             const int64_t end = op.arg<int64_t>("num_iter");
             return Where(t < end, start + (1 - start) * t / end, 1);
           }},
    Policy{"constantWarmup", "multiplier until num_iter, then 1",
           [](Op op, const Expr& t) {
             return Where(t < op.arg<int64_t>("num_iter"),
                          Cast(op.arg<float>("multiplier"), t.dtype()), 1);
           }},
    Policy{"cosine", "half a wave from max_lr to min_lr in each period", Cosine}};

Exprs LearningRate(const OpContext& op, const Exprs& in) {
  const std::string& name = op.arg<std::string>("policy");
  const auto* policy = std::ranges::find(kPolicies, name, &Policy::name);
  if (policy == kPolicies.end()) {
    Strings names;
    for (const Policy& known : kPolicies) names.emplace_back(known.name);
    Fail("`policy` is ", Quoted(name), ", and must be one of ", Join(names, ", "));
  }
  const Expr t = Cast(ScalarInput(in[0], "iteration"), DType::kFloat64);
  const Expr ramp = Min((t + 1) / std::max<int64_t>(op.arg<int64_t>("warmup"), 1), 1);
  const Expr factor = op.has_arg("warmup") ? ramp * policy->factor(op, t) : policy->factor(op, t);
  return {Cast(op.arg<float>("base_lr") * factor, DType::kFloat32)};
}

}  // namespace

DOPPIO_OPERATORS(learning_rate, registry) {
  using enum ArgumentKind;
  registry.Add(Schema("Iter")
                   .Doc("The count + 1. Give the output the input's name.")
                   .Input("iteration", {DType::kInt64})
                   .Output("next")
                   .Increments()
                   .Expression([](const OpContext&, const Exprs& in) { return Exprs{in[0] + 1}; }));
  Strings policies;
  for (const Policy& policy : kPolicies)
    policies.push_back(StrCat('`', policy.name, "`: ", policy.formula));
  registry.Add(
      Schema("LearningRate")
          .Doc("base_lr times a factor that depends on the iteration t.")
          .Input("iteration", kIntegerTypes, "One element.")
          .Output("rate", "A float32 of rank 0.")
          .RequiredArg("base_lr", {kFloat}, "Negative for an update that adds its step.")
          .RequiredArg("policy", {kString}, "The factor. " + Join(policies, "; ") + ".")
          .OptionalArg("gamma", {kFloat}, "For `step`, `exp` and `inv`.")
          .OptionalArg("stepsize", {kInt}, "For `step`.")
          .OptionalArg("power", {kFloat}, "For `inv` and `poly`.")
          .OptionalArg("max_iter", {kInt}, "For `poly`.")
          .Arg("num_iter", 0, "The length of a warm-up.")
          .Arg("start_multiplier", 0.0F, "For `linearWarmup`.")
          .Arg("multiplier", 0.5F, "For `constantWarmup`.")
          .Arg("max_lr", 0.5F, "For `cosine`.")
          .Arg("min_lr", 0.1F, "For `cosine`.")
          .Arg("period", 50, "For `cosine`: the length of the first period.")
          .Arg("t_mult", 1.0F, "For `cosine`: each period is this many times the last.")
          .Arg("lr_shrink", 0.99F, "For `cosine`: each period is this much lower.")
          .Arg("warmup", 0, "With any policy: the rate also rises in a line over so many steps.")
          .Within(0)
          .Expression(LearningRate));
}

}  // namespace doppio
