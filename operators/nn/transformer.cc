// The parts of a transformer's layer, made of Attention, views and expressions.

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include "doppio/core/schema/differentiate.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

// As [batch, heads, positions, features].
Part InHeads(Composer& op, const Part& x, int64_t heads) {
  if (x.rank() == 4) return x;
  Require(x.rank() == 3, x.spec,
          " must be [batch, positions, heads * features] or [batch, heads, positions, features]");
  Require(heads > 0 && x.shape()[2] % heads == 0, "the number of heads is ", heads,
          ", and must divide the ", x.shape()[2], " features");
  return op.Transpose(op.Reshape(x, {x.shape()[0], x.shape()[1], heads, x.shape()[2] / heads}),
                      {0, 2, 1, 3});
}

Part InRank(Composer& op, const Part& heads, int rank) {
  const Shape& shape = heads.shape();
  return rank == 4 ? heads
                   : op.Reshape(op.Transpose(heads, {0, 2, 1, 3}),
                                {shape[0], shape[2], shape[1] * shape[3]});
}

// Integers with one element, or one for each sequence, lined up with the first of four dimensions.
Part BySequence(Composer& op, int index, int64_t batch) {
  const int64_t size = op.input(index).size();
  Require(size == 1 || size == batch, "input ", index, " is ", op.input(index),
          ", and needs an element for each of ", batch, " sequences");
  return CastPart(op, InShape(op, index, {size, 1, 1, 1}), DType::kInt64);
}

class MultiHead {
 public:
  enum Input : uint8_t { kQ, kK, kV, kMask, kPadding, kPastKey, kPastValue, kOffsets };

  explicit MultiHead(Composer& op)
      : op_(op),
        q_(InHeads(op, op.input_part(kQ), op.arg<int64_t>("heads"))),
        k_(Cached(kK, kPastKey)),
        v_(Cached(kV, kPastValue)),
        scores_{q_.shape()[0], q_.shape()[1], q_.shape()[2], k_.shape()[2]} {
    Require(k_.shape()[1] > 0 && scores_[1] % k_.shape()[1] == 0, "the ", k_.shape()[1],
            " heads of K must divide the ", scores_[1], " of Q");
    if (IsGiven(op, kMask)) masks_.push_back(GivenMask());
    if (IsGiven(op, kPadding)) masks_.push_back(PaddingMask());
    AddBand();
  }

  Parts Run() {
    Parts results = {{}, k_, v_};
    Part y;
    if (op_.num_outputs() > 3 || op_.arg<float>("softcap") != 0) {
      const Part weights = Weights(results.emplace_back());
      y = op_.Add("BatchMatMul", {Grouped(weights), CastPart(op_, Grouped(v_), weights.dtype())});
    } else {
      Parts inputs = {Grouped(q_), Grouped(k_), Grouped(v_)};
      for (const Part& mask : masks_) inputs.push_back(Grouped(mask));
      Arguments arguments = {{"causal", is_causal_}, {"nan_to_zero", !masks_.empty()}};
      if (!band_.empty()) arguments["band"] = band_;
      if (op_.has_arg("scale")) arguments["scale"] = op_.argument("scale");
      y = op_.Add("Attention", inputs, arguments);
    }
    y = op_.Reshape(CastPart(op_, y, q_.dtype()),
                    {scores_[0], scores_[1], scores_[2], v_.shape()[3]});
    results[0] = InRank(op_, y, op_.input(kQ).rank());
    return results;
  }

 private:
  static constexpr float kHidden = -std::numeric_limits<float>::infinity();

  Part Cached(int index, int past) const {
    const Part part = InHeads(op_, op_.input_part(index),
                              op_.arg<int64_t>(op_.has_arg("kv_heads") ? "kv_heads" : "heads"));
    return IsGiven(op_, past) ? op_.Concat({op_.input_part(past), part}, 2) : part;
  }

  // With the heads as [those of K, those that share one], of which either may be 1.
  Part Grouped(const Part& part) const {
    Shape shape = part.shape();
    const int64_t groups = std::min(shape[1], k_.shape()[1]);
    shape[1] /= groups;
    shape.insert(shape.begin() + 1, groups);
    return op_.Reshape(part, shape);
  }

  Part GivenMask() const {
    Shape shape = op_.input(kMask).shape;
    Require(shape.size() <= 4, "the mask has more dimensions than the scores, ", scores_);
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    Part mask = op_.Reshape(op_.input_part(kMask), shape);
    const bool is_bool = mask.dtype() == DType::kBool;
    Require(is_bool || kFloatTypes.contains(mask.dtype()),
            "the mask must be bool or float; give ones and zeros as `padding`");
    if (!is_bool) mask = CastPart(op_, mask, q_.dtype());
    if (shape[3] < scores_[3] && shape[3] != 1) {
      shape[3] = scores_[3] - shape[3];
      const Part hidden =
          op_.Compute({}, [&](const Exprs&) { return Cast(is_bool ? 0 : kHidden, mask.dtype()); });
      mask = op_.Concat({mask, op_.Expand(hidden, shape)}, 3);
    }
    Require(BroadcastShapes(mask.shape(), scores_) == scores_,
            "the mask does not broadcast to the scores, ", scores_);
    return mask;
  }

  Part PaddingMask() const {
    const Shape& given = op_.input(kPadding).shape;
    const bool is_lengths = given.size() <= 1;
    const Part padding =
        is_lengths
            ? BySequence(op_, kPadding, scores_[0])
            : InShape(op_, kPadding, {given[0], 1, given.size() == 2 ? 1 : scores_[2], scores_[3]});
    return op_.Compute({padding}, [&](const Exprs& in) {
      const Expr is_real = is_lengths ? Position({scores_[3]}) < in[0] : Cast(in[0], DType::kBool);
      return op_.has_arg("padding_score")
                 ? Where(is_real, 0, Cast(op_.arg<float>("padding_score"), q_.dtype()))
                 : is_real;
    });
  }

  void AddBand() {
    const int64_t left = op_.arg<int>("left_window");
    const int64_t right = op_.arg<bool>("causal") ? 0 : op_.arg<int>("right_window");
    if (left < 0 && right < 0) return;
    const int64_t past = IsGiven(op_, kPastKey) ? op_.input(kPastKey).shape[2] : 0;
    if (!IsGiven(op_, kOffsets) && past + scores_[2] == scores_[3] && op_.num_outputs() <= 3 &&
        op_.arg<float>("softcap") == 0) {
      is_causal_ = left < 0 && right == 0;
      if (!is_causal_) band_ = {left < 0 ? INT64_MIN : -left, right < 0 ? INT64_MAX : right};
      return;
    }
    masks_.push_back(
        op_.Compute(IsGiven(op_, kOffsets) ? Parts{BySequence(op_, kOffsets, scores_[0])} : Parts{},
                    [&](const Exprs& in) {
                      const Expr ahead = Position({scores_[3]}) - Position({1, 1, scores_[2], 1}) -
                                         (in.empty() ? Expr(past) : in[0]);
                      return left < 0    ? ahead <= right
                             : right < 0 ? ahead >= -left
                                         : (ahead <= right) & (ahead >= -left);
                    }));
  }

  // The softmax, stored whole, and what the net wants to see of it.
  Part Weights(Part& shown) const {
    const DType wide = Widened(q_.dtype());
    Parts terms = masks_;
    terms.push_back(op_.Reshape(
        op_.Add("BatchMatMul", {CastPart(op_, Grouped(q_), wide), CastPart(op_, Grouped(k_), wide)},
                {{"trans_b", 1}}),
        scores_));
    const float cap = op_.arg<float>("softcap");
    const Parts both = op_.ComputeAll(terms, [&](const Exprs& in) {
      Exprs stages = {in.back() * (op_.has_arg("scale")
                                       ? op_.arg<float>("scale")
                                       : 1 / std::sqrt(static_cast<double>(q_.shape()[3])))};
      stages.push_back(cap != 0 ? Tanh(stages[0] / cap) * cap : stages[0]);
      Expr masked = stages[1];
      for (size_t i = 0; i < masks_.size(); ++i)
        masked =
            in[i].dtype() == DType::kBool ? Where(in[i], masked, kHidden) : masked + Widen(in[i]);
      const Expr highest = ReduceMax(masked, {3});
      const Expr powers = Exp(masked - highest);
      stages.insert(stages.end(),
                    {masked, Where(highest == kHidden, 0, powers / ReduceSum(powers, {3}))});
      return Exprs{stages[3], Cast(stages[op_.arg<int>("scores_after")], q_.dtype())};
    });
    shown = both[1];
    return both[0];
  }

  Composer& op_;
  Part q_;
  Part k_;
  Part v_;
  Shape scores_;
  Parts masks_;  // Of rank 4.
  bool is_causal_ = false;
  Ints band_;
};

// Each feature meets the other of its pair through a view that runs backwards.
Parts RotaryEmbedding(Composer& op) {
  const int64_t pairs = op.input(1).rank() > 0 ? op.input(1).shape.back() : 0;
  const int64_t heads = op.arg<int64_t>("heads");
  Require(pairs > 0 && op.input(0).rank() >= 3 && op.input(1) == op.input(2),
          "X must have three or four dimensions, and `cos` and `sin` one spec");
  const Part x =
      InHeads(op, op.input_part(0), heads > 0 ? heads : op.input(0).shape.back() / (2 * pairs));
  const Shape& shape = x.shape();
  Require(2 * pairs <= shape[3], "there are ", pairs, " angles for a head of only ", shape[3],
          " features");
  Parts operands = {op.input_part(1), op.input_part(2)};
  if (IsGiven(op, 3)) {
    Part positions = op.input_part(3);
    if (positions.rank() < 2)
      positions = op.Compute({BySequence(op, 3, shape[0])}, [&](const Exprs& in) {
        return Reshape(in[0], {in[0].shape()[0], 1}) + Position({shape[2]});
      });
    for (Part& table : operands)
      table = op.Add("Gather", {table, positions}, {{"wrap_indices", false}});
  }
  const bool interleaves = op.arg<bool>("interleaved");
  const int side = interleaves ? 4 : 3;
  Shape paired = {shape[0], shape[1], shape[2], pairs};
  paired.insert(paired.begin() + side, 2);
  for (Part& angles : operands) {
    Require(angles.rank() >= 2 && angles.shape().end()[-2] == shape[2], "the angles are ",
            angles.spec, ", and need a row for each of ", shape[2], " positions");
    Shape lined_up = {SizeBefore(angles.shape(), angles.rank() - 2), 1, shape[2], pairs};
    lined_up.insert(lined_up.begin() + side, 1);
    angles = op.Reshape(angles, lined_up);
  }
  operands.push_back(op.Reshape(op.Slice(x, 3, 0, 2 * pairs), paired));
  operands.push_back(op.Slice(operands[2], side, 1, 2, -1));
  const Part turned = op.Compute(operands, [&](const Exprs& in) {
    const Expr sign = Constant(Tensor::From<float>(interleaves ? Shape{2} : Shape{2, 1}, {-1, 1})
                                   .Cast(Widened(x.dtype())));
    return Cast(Widen(in[2]) * Widen(in[0]) + Widen(in[3]) * Widen(in[1]) * sign, x.dtype());
  });
  Part y = op.Reshape(turned, {shape[0], shape[1], shape[2], 2 * pairs});
  if (2 * pairs < shape[3]) y = op.Concat({y, op.Slice(x, 3, 2 * pairs, shape[3] - 2 * pairs)}, 3);
  return {InRank(op, y, op.input(0).rank())};
}

Parts TensorScatter(Composer& op) {
  Part cache = op.input_part(0);
  const Part update = op.input_part(1);
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), cache.rank());
  Shape shape = cache.shape();
  const int64_t held = shape[axis];
  const int64_t count = shape[axis] = update.rank() == cache.rank() ? update.shape()[axis] : -1;
  Require(axis > 0 && update.spec == TensorSpec{cache.dtype(), shape},
          "the update must be like the cache but along `axis`, which cannot be 0");
  const int64_t size =
      IsGiven(op, 3) && op.input(3).size() > 0 ? std::max(op.input_values(3)[0], held) : held;
  // A cache that grows by just the update is appended to, which copies nothing if it is state.
  if (size == held + count && IsGiven(op, 2) &&
      std::ranges::count(op.input_values(2), held) == op.input(2).size())
    return {op.Concat({cache, update}, axis)};
  Require(count <= size, "the update is longer than the cache");
  if (update.spec.size() == 0 && size == held) return {cache};
  if (size > held) {
    shape[axis] = size - held;
    cache = op.Concat({cache, ZerosView(op, cache.dtype(), shape)}, axis);
  }
  const bool is_circular = op.arg<bool>("circular");
  const Part starts =
      IsGiven(op, 2)
          ? CheckedRange(op, BySequence(op, 2, shape[0]),
                         is_circular ? INT64_MAX / 2 : size - count,
                         "a start is negative, or the update passes the end of the cache")
          : Zeros(op, {DType::kInt64, {}});
  const int64_t lines = SizeBefore(shape, axis);
  const int64_t width = SizeFrom(shape, axis + 1);
  const Shape line_grid = {shape[0], lines / std::max<int64_t>(shape[0], 1), 1, 1};
  const Part rows = op.Compute({starts}, [&](const Exprs& in) {
    const Expr place = in[0] + Position({count, 1});
    return Position(line_grid) * size + (is_circular ? place - place / size * size : place);
  });
  const Part written =
      op.Add("ScatterND", {op.Reshape(cache, {lines * size, width}), rows,
                           op.Reshape(update, {line_grid[0], line_grid[1], count, width})});
  return {op.Reshape(written, cache.shape())};
}

Exprs RmsNorm(const OpContext& op, const Exprs& in) {
  const Expr x = Widen(in[0]);
  const Ints axes = AxisRange(CanonicalAxis(op.arg<int64_t>("axis"), x.rank()), x.rank());
  const Expr unit = x * Rsqrt(ReduceMean(x * x, axes) + op.arg<float>("epsilon"));
  return {in.size() == 1 ? Cast(unit, in[0].dtype())
                         : Cast(unit * Cast(in[1], x.dtype()), in[1].dtype())};
}

Parts CausalConv(Composer& op) {
  const Part x = op.input_part(0);
  const Part w = op.input_part(1);
  const int64_t dilation = op.arg<int>("dilation");
  Require(x.rank() == 3 && w.rank() == 3 && w.shape()[2] > 0 && dilation > 0,
          "X must be [N, C, steps], W [C, 1, taps], and `dilation` positive");
  const Shape history = {x.shape()[0], x.shape()[1], NumElements({w.shape()[2] - 1, dilation})};
  Require(!IsGiven(op, 3) || op.input(3).shape == history, "the past must have the shape ",
          history);
  const Part whole =
      op.Concat({IsGiven(op, 3) ? op.input_part(3) : ZerosView(op, x.dtype(), history), x}, 2);
  Parts inputs = {whole, w};
  if (IsGiven(op, 2)) inputs.push_back(op.input_part(2));
  return {x.spec.size() == 0
              ? x
              : op.Add("Conv", inputs, {{"group", x.shape()[1]}, {"dilations", Ints{dilation}}}),
          op.Slice(whole, 2, x.shape()[2], history[2])};
}

// The chosen matrices are read where they lie.
Exprs GroupedMatMul(const OpContext& op, const Exprs& in) {
  const Expr w =
      in[1].rank() == 3 && !op.arg<bool>("trans_b") ? Transpose(in[1], {0, 2, 1}) : in[1];
  Require(in[0].rank() == 2 && w.rank() == 3 && in[2].rank() == 2 &&
              in[0].shape()[1] == w.shape()[2] && in[0].shape()[0] == in[2].shape()[0],
          "X must be [M, K], W [groups, K, N], and the groups [M, S]");
  const auto [m, s, n, k] =
      std::array{in[2].shape()[0], in[2].shape()[1], w.shape()[1], w.shape()[2]};
  const Expr chosen =
      TakeAlong(Reshape(w, {1, w.shape()[0], n, k}), {1}, {Reshape(in[2], {m, s, 1, 1})});
  const Expr y = Reshape(ReduceSum(Reshape(in[0], {m, 1, 1, k}) * chosen, {3}), {m, s, n});
  return {in.size() == 3 ? y
                         : y + TakeAlong(Reshape(in[3], {1, w.shape()[0], n}), {1},
                                         {Reshape(in[2], {m, s, 1})})};
}

}  // namespace

DOPPIO_OPERATORS(transformer, registry) {
  constexpr DTypeSet kFloatsOrNone = kFloatTypes | DTypeSet{DType::kInt64};
  registry.Add(
      Schema("MultiHeadAttention")
          .Doc("Attention for each head, with grouped heads and a cache. A query that sees no key "
               "gives zeros. An empty int64 vector stands for an input that is left out.")
          .Input("Q", kFloatTypes,
                 "[batch, queries, heads * depth], or [batch, heads, queries, depth].")
          .Input("K", kFloatTypes, "In either form. Neighbouring heads of Q share each of its own.")
          .Input("V", kFloatTypes, "Likewise.")
          .OptionalInput("mask", kFloatsOrNone | kBoolType,
                         "As Attention's. If it is too short, the last keys are hidden.")
          .OptionalInput("padding", kIntegerTypes | kBoolType,
                         "The number of real keys of each sequence; or [batch, keys] or [batch, "
                         "queries, keys], with 0 for padding.")
          .OptionalInput("past_key", kFloatsOrNone,
                         "[batch, heads, past, depth]. It comes before K.")
          .OptionalInput("past_value", kFloatsOrNone, "Likewise.")
          .OptionalInput("offsets", kIntegerTypes,
                         "The place of each sequence's first query among the keys; else the length "
                         "of the past.")
          .Output("Y", "In the form of Q.")
          .OptionalOutput("present_key", "The past and K.")
          .OptionalOutput("present_value", "The past and V.")
          .OptionalOutput("scores", "[batch, heads, queries, keys]")
          .Arg("heads", 0, "Of Q, if it has three dimensions.")
          .OptionalArg("kv_heads", {ArgumentKind::kInt}, "Of K and V; else as many.")
          .OptionalArg("scale", {ArgumentKind::kFloat}, "The default is 1 / sqrt(depth).")
          .Arg("causal", false, "Hide from each query the keys after its own.")
          .Arg("left_window", -1, "How many keys before its own a query sees; -1 for all.")
          .Arg("right_window", -1, "The same of those after it.")
          .Arg("softcap", 0.0F,
               "If not 0, a score becomes softcap * tanh(score / softcap). The scores are then "
               "stored.")
          .OptionalArg("padding_score", {ArgumentKind::kFloat},
                       "Is added to the scores of padding, in place of hiding it.")
          .Arg(
              "scores_after", 0,
              "What `scores` has been through: 0 the scale, 1 the cap, 2 the masks, 3 the softmax.")
          .Within(0, 3)
          .Composite([](Composer& op) { return MultiHead(op).Run(); })
          .Gradient(Differentiate));
  registry.Add(
      Schema("RotaryEmbedding")
          .Doc("Turns pairs of each head's first features by angles that depend on the position.")
          .Input("X", kFloatTypes, "As MultiHeadAttention's Q.")
          .Input("cos", kFloatTypes,
                 "[positions, pairs], or without `positions` also [batch, positions, pairs].")
          .Input("sin", kFloatTypes, "Likewise.")
          .OptionalInput("positions", kIntegerTypes,
                         "[batch, positions]; or the first of each sequence, or of all.")
          .Output("Y")
          .Arg("heads", 0, "If X has three dimensions. With 0, the pairs fill each head.")
          .Arg("interleaved", false,
               "A pair is two neighbours; else it has a feature from each half.")
          .Composite(RotaryEmbedding)
          .Gradient(Differentiate));
  registry.Add(Schema("TensorScatter")
                   .Doc("A cache, with a run of slices replaced in each sequence.")
                   .Input("cache", kPlainTypes, "[batch, ...]")
                   .Input("update", kPlainTypes)
                   .OptionalInput("starts", kIntegerTypes, "For each sequence; else 0.")
                   .OptionalInput("size", kIntegerTypes,
                                  "A shorter cache first grows to this size, with zeros.")
                   .Output("Y")
                   .Arg("axis", -2, "The dimension of the positions.")
                   .Arg("circular", false, "The run goes on at the cache's start.")
                   .Composite(TensorScatter));
  registry.Add(Schema("RMSNorm")
                   .Doc("X over the root of each row's mean square, times the weight.")
                   .Input("X", kFloatTypes)
                   .OptionalInput("weight", kFloatTypes, "It broadcasts, and gives Y its dtype.")
                   .Output("Y")
                   .Arg("axis", -1, "The dimensions from it on make a row.")
                   .Arg("epsilon", 1e-5F, "Added to the mean square.")
                   .Within(0)
                   .Expression(RmsNorm));
  registry.Add(Schema("CausalConv")
                   .Doc("A depthwise convolution along time, in which each step sees only itself "
                        "and earlier ones.")
                   .Input("X", kFloatTypes, "[N, C, steps]")
                   .Input("W", kFloatTypes, "[C, 1, taps]")
                   .OptionalInput("B", kFloatsOrNone, "[C], or an empty int64 vector.")
                   .OptionalInput("past", kFloatsOrNone,
                                  "The (taps - 1) * dilation steps before X; else zeros.")
                   .Output("Y")
                   .OptionalOutput("present", "The past of the next call.")
                   .Arg("dilation", 1, "The distance between taps.")
                   .Composite(CausalConv)
                   .Gradient(Differentiate));
  registry.Add(Schema("GroupedMatMul")
                   .Doc("Each row of X times the matrices that are chosen for it, as in a mixture "
                        "of experts.")
                   .Input("X", kFloatTypes, "[M, K]")
                   .Input("W", kFloatTypes, "[groups, K, N]")
                   .Input("groups", kIntegerTypes, "[M, S]")
                   .OptionalInput("B", kFloatTypes, "[groups, N]")
                   .Output("Y", "[M, S, N]")
                   .Arg("trans_b", 0, "W is [groups, N, K].")
                   .Expression(GroupedMatMul));
}

}  // namespace doppio
