#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "doppio/core/backward.h"
#include "doppio/operators/common/channels.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

// The channels of input 0. Their parts are [C], in the dtype of the arithmetic.
class Channels {
 public:
  explicit Channels(Composer& op)
      : op_(op), x_(op.input(0)), count_(x_.shape[ChannelAxis(op)]), shape_(x_.rank(), 1) {
    shape_[ChannelAxis(op)] = count_;
    for (int d = 0; d < x_.rank(); ++d) {
      if (d != ChannelAxis(op)) others_.push_back(d);
    }
  }

  // The elements in each, but at least 1.
  int64_t size() const { return x_.size() > 0 ? x_.size() / count_ : 1; }

  Part Input(int index) const {
    const Part part = op_.input_part(index);
    Require(part.spec.size() == count_, "input ", index, " has the shape ", part.shape(),
            ", but X has ", count_, " channels in the order ", op_.argument("order"));
    Require(Widened(part.dtype()) == Widened(x_.dtype), "X is ", x_.dtype, " and input ", index,
            " is ", part.dtype(), "; convert one with Cast");
    return op_.Derive(
        [&] { return CastPart(op_, op_.Reshape(part, {count_}), Widened(x_.dtype)); });
  }
  // With the dtype and shape of the input `index`.
  Part Like(int index, const Part& part) const {
    return op_.Reshape(CastPart(op_, part, op_.input(index).dtype), op_.input(index).shape);
  }

  // These two give `function` parts of X's shape and of the channels, widened and lined up.
  using Function = std::function<Expr(const Exprs&)>;
  Part Map(const Parts& wholes, const Parts& channels, const Function& function) const {
    return Compute(wholes, channels, [&](const Exprs& in) { return Cast(function(in), x_.dtype); });
  }
  Part Sum(const Parts& wholes, const Parts& channels, const Function& function) const {
    return Compute(wholes, channels, [&](const Exprs& in) {
      return Reshape(ReduceSum(function(in), others_), {count_});
    });
  }

 private:
  Part Compute(const Parts& wholes, const Parts& channels, const Function& function) const {
    Parts parts = wholes;
    parts.insert(parts.end(), channels.begin(), channels.end());
    return op_.Compute(parts, [&](Exprs in) {
      for (size_t i = 0; i < in.size(); ++i)
        in[i] = i < wholes.size() ? Widen(in[i]) : Reshape(in[i], shape_);
      return function(in);
    });
  }

  Composer& op_;
  TensorSpec x_;
  int64_t count_;
  Shape shape_;
  Ints others_;
};

Expr First(const Exprs& in) { return in[0]; }
Expr ProductOfBoth(const Exprs& in) { return in[0] * in[1]; }
// In this form the runtime folds it into a convolution before it.
Expr ScaleAndShift(const Exprs& in) { return in[0] * in[1] + in[2]; }

Part InverseDeviation(Composer& op, const Part& variance) {
  return op.Compute({variance},
                    [&](const Exprs& in) { return 1 / Sqrt(in[0] + op.arg<float>("epsilon")); });
}

Parts NormalizeWithRunningStatistics(Composer& op) {
  Require(op.num_outputs() == 1, "with `is_test` it has one output");
  const Channels channels(op);
  const Part scale = op.Derive([&] {
    return op.Compute({channels.Input(1), channels.Input(4)}, [&](const Exprs& in) {
      return in[0] / Sqrt(in[1] + op.arg<float>("epsilon"));
    });
  });
  const Part shift = op.Derive([&] {
    return op.Compute({channels.Input(2), channels.Input(3), scale},
                      [](const Exprs& in) { return in[0] - in[1] * in[2]; });
  });
  return {channels.Map({op.input_part(0)}, {scale, shift}, ScaleAndShift)};
}

// A GPU takes both sums in one pass over X. In float64 the squares are exact, and the difference
// keeps float32's precision until the mean is ten thousand times the deviation.
std::pair<Part, Part> MomentsInOnePass(Composer& op, const Channels& channels, const Part& x) {
  const auto wide = [](const Exprs& in) { return Cast(in[0], DType::kFloat64); };
  const Part sum = channels.Sum({x}, {}, wide);
  const Part squares = channels.Sum({x}, {}, [&](const Exprs& in) { return wide(in) * wide(in); });
  const Parts moments = op.ComputeAll({sum, squares}, [&](const Exprs& in) {
    const Expr mean = in[0] / channels.size();
    const Expr variance = Max(in[1] / channels.size() - mean * mean, 0);
    return Exprs{Cast(mean, DType::kFloat32), Cast(variance, DType::kFloat32)};
  });
  return {moments[0], moments[1]};
}

// The mean and the biased variance. The squares are taken around the mean, so nothing cancels.
std::pair<Part, Part> Moments(Composer& op, const Channels& channels, const Part& x) {
  if (!op.device().is_cpu() && x.dtype() != DType::kFloat64)
    return MomentsInOnePass(op, channels, x);
  const auto average = [&](const Part& sum) {
    return op.Compute({sum}, [&](const Exprs& in) { return in[0] / channels.size(); });
  };
  const Part mean = average(channels.Sum({x}, {}, First));
  return {mean, average(channels.Sum({x}, {mean}, [](const Exprs& in) {
            const Expr centered = in[0] - in[1];
            return centered * centered;
          }))};
}

Parts NormalizeWithBatchStatistics(Composer& op) {
  Require(op.num_outputs() == 5,
          "in training it has five outputs: Y, the running mean and variance, and the saved mean "
          "and inverse deviation. To use the given statistics, add arg { name: \"is_test\" i: 1 }");
  const double momentum = op.arg<float>("momentum");
  Require(0 <= momentum && momentum <= 1, "`momentum` is ", momentum, ", and must be from 0 to 1");
  const Channels channels(op);
  const Part x = op.input_part(0);
  const auto [mean, variance] = Moments(op, channels, x);
  const Part inverse = InverseDeviation(op, variance);
  const Part y = channels.Map(
      {x}, {mean, op.Compute({channels.Input(1), inverse}, ProductOfBoth), channels.Input(2)},
      [](const Exprs& in) { return (in[0] - in[1]) * in[2] + in[3]; });

  const auto running = [&](int index, const Part& batch, double factor) {
    const Part old = channels.Input(index);
    if (x.spec.size() == 0) return channels.Like(index, old);
    return channels.Like(index, op.Compute({old, batch}, [&](const Exprs& in) {
      return in[0] * momentum + in[1] * ((1 - momentum) * factor);
    }));
  };
  const auto size = static_cast<double>(channels.size());
  return {y, running(3, mean, 1), running(4, variance, size / std::max(size - 1, 1.0)), mean,
          x.spec.size() > 0 ? inverse : Zeros(op, inverse.spec)};
}

Part InputLikeFirst(Composer& op, int index) {
  Require(op.input(index) == op.input(0), "X and dY must be alike, and are ", op.input(0), " and ",
          op.input(index));
  return op.input_part(index);
}

Parts BatchNormGradient(Composer& op) {
  const Channels channels(op);
  const Part x = op.input_part(0);
  const Part dy = InputLikeFirst(op, 2);
  const Part mean = channels.Input(3);
  const bool is_test = op.arg<bool>("is_test");
  const Part inverse = is_test ? InverseDeviation(op, channels.Input(4)) : channels.Input(4);
  const Part gain = op.Compute({channels.Input(1), inverse}, ProductOfBoth);
  const Part dbias = channels.Sum({dy}, {}, First);
  const Part covariation =
      channels.Sum({dy, x}, {mean}, [](const Exprs& in) { return in[0] * (in[1] - in[2]); });
  const Part dscale = op.Compute({covariation, inverse}, ProductOfBoth);

  // What the batch's statistics take from dY: its mean, and its slope against X.
  const Parts fit = op.ComputeAll({dbias, dscale, inverse}, [&](const Exprs& in) {
    return Exprs{in[0] / channels.size(), in[1] * in[2] / channels.size()};
  });
  const Part dx = is_test
                      ? channels.Map({dy}, {gain}, ProductOfBoth)
                      : channels.Map({x, dy}, {mean, fit[0], fit[1], gain}, [](const Exprs& in) {
                          return (in[1] - in[3] - (in[0] - in[2]) * in[4]) * in[5];
                        });
  return {dx, channels.Like(1, dscale), channels.Like(1, dbias)};
}

void AddBatchNormGradient(Backward& b) {
  Require(b.num_outputs() == (b.arg<bool>("is_test") ? 1 : 5),
          "it has five outputs in training, and one with `is_test`");
  for (int i = 1; i < b.num_outputs(); ++i)
    Require(!b.has_output_gradient(i), "its statistics have no gradient; use StopGradient on them");
  const bool is_test = b.arg<bool>("is_test");
  if (is_test && (b.wants(3) || b.wants(4))) return Differentiate(b);
  b.Add("SpatialBNGradient",
        {b.input(0), b.input(1), b.output_gradient(0), is_test ? b.input(3) : b.output(3),
         is_test ? b.input(4) : b.output(4)},
        {b.input_gradient(0), b.input_gradient(1), b.input_gradient(2)});
}

Parts AffineChannel(Composer& op) {
  const Channels channels(op);
  return {channels.Map({op.input_part(0)}, {channels.Input(1), channels.Input(2)}, ScaleAndShift)};
}

Parts AffineChannelGradient(Composer& op) {
  const bool is_learnable = op.arg<bool>("is_learnable");
  Require(op.num_inputs() == (is_learnable ? 3 : 2) && (is_learnable || op.num_outputs() == 1),
          "it takes dY and scale and gives dX; with `is_learnable` it takes dY, X and scale");
  const Channels channels(op);
  const Part dy = op.input_part(0);
  const Part dx = channels.Map({dy}, {channels.Input(op.num_inputs() - 1)}, ProductOfBoth);
  if (!is_learnable) return {dx};
  return {dx, channels.Like(2, channels.Sum({dy, InputLikeFirst(op, 1)}, {}, ProductOfBoth)),
          channels.Like(2, channels.Sum({dy}, {}, First))};
}

void AddAffineChannelGradient(Backward& b) {
  Arguments arguments = b.forward().arguments;
  arguments["is_learnable"] = true;
  if (!b.arg<bool>("is_learnable") && !b.wants(1) && !b.wants(2))
    return b.Add("AffineChannelGradient", {b.output_gradient(0), b.input(1)},
                 {b.input_gradient(0)});
  b.Add("AffineChannelGradient", {b.output_gradient(0), b.input(0), b.input(1)},
        {b.input_gradient(0), b.input_gradient(1), b.input_gradient(2)}, arguments);
}

Schema Ordered(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Arg("order", std::string("NCHW"), "Or NHWC, with the channels last.");
}

Schema Forward(std::string type, std::string doc) {
  return Ordered(std::move(type), std::move(doc))
      .Input("X", kFloatTypes, "[N, C, ...]")
      .Input("scale", kFloatTypes, "[C]")
      .Input("bias", kFloatTypes, "[C]")
      .Output("Y");
}

Schema WithNormArgs(Schema schema) {
  return schema.Arg("is_test", 0, "Whether to use the given statistics in place of the batch's.")
      .Arg("epsilon", 1e-5F, "Added to the variance.")
      .Within(0)
      .IgnoredArgs({"num_batches", "spatial"});
}

}  // namespace

DOPPIO_OPERATORS(batch_norm, registry) {
  registry.Add(
      Forward("AffineChannel", "X * scale + bias, for each channel.")
          .Arg("is_learnable", 0, "Whether scale and bias are parameters without being named.")
          .Frozen(1, "is_learnable")
          .Frozen(2, "is_learnable")
          .Composite(AffineChannel)
          .Gradient(AddAffineChannelGradient));
  registry.Add(Ordered("AffineChannelGradient", "The gradients of AffineChannel.")
                   .Input("dY", kFloatTypes)
                   .Input("X", kFloatTypes, "Without `is_learnable`, scale stands here.")
                   .OptionalInput("scale", kFloatTypes)
                   .Output("dX")
                   .OptionalOutput("dscale")
                   .OptionalOutput("dbias")
                   .Arg("is_learnable", 0, "Whether scale and bias have gradients.")
                   .Composite(AffineChannelGradient));
  registry.Add(
      WithNormArgs(Forward("SpatialBN",
                           "Batch normalization: (X - mean) / sqrt(var + epsilon) * scale + bias, "
                           "for each channel. It has five outputs, or with `is_test` one."))
          .Input("mean", kFloatTypes, "[C]")
          .Input("var", kFloatTypes, "[C]")
          .Frozen(3)
          .Frozen(4)
          .OptionalOutput("running_mean", "mean * momentum + the batch's * (1 - momentum).")
          .OptionalOutput("running_var", "The same for var, with the unbiased estimate.")
          .OptionalOutput("saved_mean", "The batch's mean.")
          .OptionalOutput("saved_inv_std", "1 / sqrt(the batch's variance + epsilon).")
          .Arg("momentum", 0.9F, "How much of the running statistics is kept.")
          .Composite([](Composer& op) {
            return op.arg<bool>("is_test") ? NormalizeWithRunningStatistics(op)
                                           : NormalizeWithBatchStatistics(op);
          })
          .Gradient(AddBatchNormGradient));
  registry.Add(WithNormArgs(Ordered("SpatialBNGradient", "The gradients of SpatialBN."))
                   .Input("X", kFloatTypes)
                   .Input("scale", kFloatTypes)
                   .Input("dY", kFloatTypes)
                   .Input("saved_mean", kFloatTypes, "With `is_test`, mean.")
                   .Input("saved_inv_std", kFloatTypes, "With `is_test`, var.")
                   .Output("dX")
                   .Output("dscale")
                   .Output("dbias")
                   .IgnoredArgs({"momentum"})
                   .Composite(BatchNormGradient));
}

}  // namespace doppio
