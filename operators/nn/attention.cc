#include "doppio/operators/nn/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/schema/differentiate.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/layers.h"

#include "doppio/core/base/integers.h"

namespace doppio {
namespace {

enum AttentionInput : uint8_t { kQueries, kKeys, kValues, kFirstMask };

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

Shape Joined(Shape leading, int64_t rows, int64_t columns) {
  leading.insert(leading.end(), {rows, columns});
  return leading;
}

Shape Leading(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

// Checks the inputs.
Shape ScoresShape(const OpContext& op) {
  const TensorSpec& q = op.input(kQueries);
  const TensorSpec& k = op.input(kKeys);
  const TensorSpec& v = op.input(kValues);
  Require(std::min({q.rank(), k.rank(), v.rank()}) >= 2,
          "Q, K and V each need two dimensions or more: the positions, and then a head's features");
  Require(k.dtype == q.dtype && v.dtype == q.dtype,
          "Q, K and V must have one dtype; convert with Cast");
  Require(q.shape.back() == k.shape.back(), "a query has ", q.shape.back(),
          " features and a key has ", k.shape.back(), "; K is [..., keys, depth], not transposed");
  Require(k.shape.end()[-2] == v.shape.end()[-2], "there are ", k.shape.end()[-2], " keys and ",
          v.shape.end()[-2], " values; the heads come before the positions");
  const Shape heads =
      BroadcastShapes(BroadcastShapes(Leading(q.shape), Leading(k.shape)), Leading(v.shape));
  Shape scores = Joined(heads, q.shape.end()[-2], k.shape.end()[-2]);
  for (int i = kFirstMask; i < op.num_inputs(); ++i) {
    const TensorSpec& mask = op.input(i);
    Require(mask.dtype == DType::kBool || mask.dtype == q.dtype || mask.dtype == Widened(q.dtype),
            "a mask is bool or ", q.dtype, ", not ", mask.dtype,
            "; Cast a mask of ones and zeros to bool");
    const auto stretches = [](int64_t size, int64_t whole) { return size == 1 || size == whole; };
    Require(mask.rank() <= std::ssize(scores) &&
                std::equal(mask.shape.rbegin(), mask.shape.rend(), scores.rbegin(), stretches),
            "the mask ", mask.shape, " does not broadcast to the scores, ", scores,
            "; give a padding mask a dimension of size 1 for the heads and one for the queries");
  }
  Require(!op.has_arg("band") || op.arg<Ints>("band").size() == 2,
          "`band` is two numbers: the first and the last place that a query sees");
  return scores;
}

double Scale(const OpContext& op) {
  if (op.has_arg("scale")) return op.arg<float>("scale");
  const int64_t depth = std::max<int64_t>(op.input(kQueries).shape.back(), 1);
  return 1 / std::sqrt(static_cast<double>(depth));
}

// For `count` of the queries, from `first` on.
Part InSteps(Composer& op, const Shape& shape, int64_t first, int64_t count) {
  const auto rows = [&](int i) {
    const Part part = op.input_part(i);
    const bool is_whole = part.rank() < 2 || part.shape().end()[-2] <= count;
    return is_whole ? part : op.Slice(part, part.rank() - 2, first, count);
  };
  const auto wide = [&](const Part& part) { return CastPart(op, part, Widened(part.dtype())); };
  Parts terms = {
      op.Add("BatchMatMul", {wide(rows(kQueries)), wide(op.input_part(kKeys))}, {{"trans_b", 1}})};
  for (int i = kFirstMask; i < op.num_inputs(); ++i) terms.push_back(rows(i));
  const Part scores = op.Compute(terms, [&](const Exprs& in) {
    const float masked = op.arg<float>("masked_score");
    Expr score = in[0] * Scale(op);
    for (const Expr& mask : std::span(in).subspan(1))
      score = mask.dtype() == DType::kBool ? Where(mask, score, masked) : score + Widen(mask);
    const int64_t keys = shape.back();
    const int64_t queries = shape.end()[-2];
    const auto diagonal = [&](int64_t place) {
      return keys - queries + first + std::clamp(place, -keys, queries);
    };
    if (op.has_arg("band")) {
      const Ints& band = op.arg<Ints>("band");
      score = Where(UpperTriangle(count, keys, diagonal(band[0])) &
                        LowerTriangle(count, keys, diagonal(band[1])),
                    score, masked);
    }
    return op.arg<bool>("causal")
               ? Where(LowerTriangle(count, keys, diagonal(0)), score, kMinusInfinity)
               : score;
  });
  Part weights = op.Add("Softmax", {scores}, {{"axis", -1}});
  if (op.arg<bool>("nan_to_zero")) weights = op.Add("ReplaceNaN", {weights});
  return op.Add("BatchMatMul", {weights, wide(op.input_part(kValues))});
}

// Where there is no kernel, the scores of only a few queries exist at a time.
Part InBlocks(Composer& op, const Shape& scores) {
  constexpr int64_t kScoresAtOnce = 1 << 21;
  constexpr int64_t kFewestQueries = 64;
  const int64_t queries = scores.end()[-2];
  const int64_t rounds = DivideUp(NumElements(scores), kScoresAtOnce);
  const int64_t each = rounds > 1 ? std::max(DivideUp(queries, rounds), kFewestQueries) : queries;
  if (each >= queries) return InSteps(op, scores, 0, queries);
  Parts blocks;
  for (int64_t first = 0; first < queries; first += each)
    blocks.push_back(InSteps(op, scores, first, std::min(each, queries - first)));
  return op.Concat(blocks, -2);
}

// What a mask only repeats is cut away first, so that a cast or a copy of it stays small.
Part MaskForKernel(Composer& op, Part mask, int64_t keys) {
  for (int d = 0; d < mask.rank(); ++d) {
    if (mask.strides[d] == 0) mask = op.Slice(mask, d, 0, 1);
  }
  const Part row = op.Expand(CastPart(op, mask, KernelDType(op, mask.dtype())),
                             BroadcastShapes(mask.shape(), {keys}));
  return keys > 1 && row.strides.back() == 0 ? op.Contiguous(row) : row;  // Layers then share it.
}

// The one query of each head that shares its keys is as good as several queries of one head.
void GatherLoneQueries(Composer& op, Parts& inputs) {
  const int heads = inputs[kQueries].rank() - 3;
  if (heads < 0 || inputs[kQueries].shape()[heads + 1] > 1 || op.has_arg("band") ||
      inputs[kKeys].strides[heads] != 0 || inputs[kValues].strides[heads] != 0)
    return;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (i == kKeys || i == kValues) {
      inputs[i] = op.Slice(inputs[i], heads, 0, 1);
    } else if (inputs[i].rank() >= 3) {
      inputs[i] = Moved(op, inputs[i], -3, -2);
    }
  }
}

Part InOneKernel(Composer& op, const Shape& scores) {
  Parts inputs;
  for (const int i : {kQueries, kKeys, kValues}) {
    const TensorSpec& spec = op.input(i);
    inputs.push_back(op.Expand(CastPart(op, op.input_part(i), KernelDType(op, spec.dtype)),
                               Joined(Leading(scores), spec.shape.end()[-2], spec.shape.back())));
  }
  for (int i = kFirstMask; i < op.num_inputs(); ++i)
    inputs.push_back(MaskForKernel(op, op.input_part(i), scores.back()));
  Arguments arguments = {{"scale", static_cast<float>(Scale(op))}};
  for (const char* name : {"causal", "band", "masked_score", "nan_to_zero"}) {
    if (op.has_arg(name)) arguments[name] = op.argument(name);
  }
  if (scores.end()[-2] == 1) arguments.erase("causal");  // The last query sees all keys.
  GatherLoneQueries(op, inputs);
  return op.Reshape(op.Add("_Attention", inputs, std::move(arguments)),
                    Joined(Leading(scores), scores.end()[-2], op.input(kValues).shape.back()));
}

Parts Attention(Composer& op) {
  const Shape scores = ScoresShape(op);
  const TensorSpec& q = op.input(kQueries);
  const bool has_kernel = q.dtype != DType::kFloat64 && NumElements(scores) > 0 &&
                          q.shape.back() > 0 && op.input(kValues).shape.back() > 0 &&
                          std::ssize(scores) <= AttentionProblem::kMostLeadingDimensions + 2;
  return {CastPart(op, has_kernel ? InOneKernel(op, scores) : InBlocks(op, scores), q.dtype)};
}

bool IsKernelLayout(const LayoutQuery& query) {
  return (!query.is_output && query.index < kFirstMask) || query.spec.shape.back() == 1 ||
         query.strides.back() == 1;
}

std::vector<TensorSpec> KernelShapes(const OpContext& op) {
  TensorSpec y = op.input(kQueries);
  y.shape.back() = op.input(kValues).shape.back();
  return {y};
}

Schema AttentionSchema(std::string type, std::string doc) {
  Schema schema(std::move(type));
  schema.Doc(std::move(doc))
      .Input("Q", kFloatTypes, "[..., queries, depth]")
      .Input("K", kFloatTypes, "[..., keys, depth]")
      .Input("V", kFloatTypes, "[..., keys, width]");
  for (int i = 1; i <= AttentionProblem::kMostMasks; ++i) {
    schema.OptionalInput(StrCat("mask", i), kFloatTypes | DTypeSet{DType::kBool},
                         i > 1 ? "Applied after the one before."
                               : "Broadcasts to [..., queries, keys]. Floats are added to the "
                                 "scores; a bool is true where a query may see a key.");
  }
  return schema.Output("Y", "[..., queries, width]")
      .OptionalArg("scale", {ArgumentKind::kFloat}, "The default is 1 / sqrt(depth).")
      .Arg("causal", false,
           "Hide from each query the keys after its own. The last query sees all keys.")
      .OptionalArg(
          "band", {ArgumentKind::kInts},
          "A query sees only the keys from the first to the second of these places, "
          "counted from its own: [-255, 0] is a sliding window. It applies after the masks.")
      .Arg("masked_score", kMinusInfinity,
           "The score where a bool mask is false, or outside the band.")
      .Arg("nan_to_zero", false,
           "Give zeros, not NaN, to a query whose softmax is NaN, such as one that sees no key.");
}

}  // namespace

DOPPIO_OPERATORS(attention, registry) {
  registry.Add(AttentionSchema("Attention",
                               "softmax(scale * Q * transpose(K), masked) * V, for each head. The "
                               "leading dimensions broadcast, and transposed views need no copy.")
                   .Composite(Attention)
                   .Gradient(Differentiate));
  registry.Add(AttentionSchema("_AttentionInSteps", "Attention as two products and a softmax.")
                   .Composite([](Composer& op) { return Parts{InBlocks(op, ScoresShape(op))}; }));
  registry.Add(AttentionSchema("_Attention", "Attention that never stores all the scores.")
                   .Layouts(IsKernelLayout)
                   .Shapes(KernelShapes)
                   .Gradient([](Backward& b) { DifferentiateAs(b, "_AttentionInSteps"); }));
  registry.AddKernel("_Attention", DeviceType::kCpu, cpu::PrepareAttention);
}

}  // namespace doppio
