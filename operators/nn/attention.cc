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
    Require(mask.dtype == DType::kBool || mask.dtype == q.dtype, "a mask is bool or ", q.dtype,
            ", not ", mask.dtype, "; Cast a mask of ones and zeros to bool");
    const auto stretches = [](int64_t size, int64_t whole) { return size == 1 || size == whole; };
    Require(mask.rank() <= std::ssize(scores) &&
                std::equal(mask.shape.rbegin(), mask.shape.rend(), scores.rbegin(), stretches),
            "the mask ", mask.shape, " does not broadcast to the scores, ", scores,
            "; give a padding mask a dimension of size 1 for the heads and one for the queries");
  }
  return scores;
}

double Scale(const OpContext& op) {
  if (op.has_arg("scale")) return op.arg<float>("scale");
  const int64_t depth = std::max<int64_t>(op.input(kQueries).shape.back(), 1);
  return 1 / std::sqrt(static_cast<double>(depth));
}

Part InSteps(Composer& op, const Shape& shape) {
  const auto wide = [&](int i) {
    return CastPart(op, op.input_part(i), Widened(op.input(i).dtype));
  };
  Parts terms = {op.Add("BatchMatMul", {wide(kQueries), wide(kKeys)}, {{"trans_b", 1}})};
  for (int i = kFirstMask; i < op.num_inputs(); ++i) terms.push_back(op.input_part(i));
  const Part scores = op.Compute(terms, [&](const Exprs& in) {
    Expr score = in[0] * Scale(op);
    for (const Expr& mask : std::span(in).subspan(1)) {
      score = mask.dtype() == DType::kBool ? Where(mask, score, op.arg<float>("masked_score"))
                                           : score + Widen(mask);
    }
    if (!op.arg<bool>("causal")) return score;
    const int64_t queries = shape.end()[-2];
    return Where(LowerTriangle(queries, shape.back(), shape.back() - queries), score,
                 kMinusInfinity);
  });
  Part weights = op.Add("Softmax", {scores}, {{"axis", -1}});
  if (op.arg<bool>("nan_to_zero")) weights = op.Add("ReplaceNaN", {weights});
  return op.Add("BatchMatMul", {weights, wide(kValues)});
}

// What a mask only repeats is cut away first, so that a cast or a copy of it stays small.
Part MaskForKernel(Composer& op, Part mask, int64_t keys) {
  for (int d = 0; d < mask.rank(); ++d) {
    if (mask.strides[d] == 0) mask = op.Slice(mask, d, 0, 1);
  }
  return op.Expand(CastPart(op, mask, Widened(mask.dtype())),
                   BroadcastShapes(mask.shape(), {keys}));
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
  for (const char* name : {"causal", "masked_score", "nan_to_zero"})
    arguments[name] = op.argument(name);
  return op.Add("_Attention", inputs, std::move(arguments));
}

Parts Attention(Composer& op) {
  const Shape scores = ScoresShape(op);
  const TensorSpec& q = op.input(kQueries);
  const bool has_kernel = HasAttentionKernel(op.device(), q.dtype, scores, q.shape.back(),
                                             op.input(kValues).shape.back());
  return {CastPart(op, has_kernel ? InOneKernel(op, scores) : InSteps(op, scores), q.dtype)};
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
      .Arg("masked_score", kMinusInfinity, "The score where a bool mask is false.")
      .Arg("nan_to_zero", false,
           "Give zeros, not NaN, to a query whose softmax is NaN, such as one that sees no key.");
}

// A block of the GPU's kernel walks all the keys for 64 queries, so a few blocks leave it idle.
// With wide heads, cuBLASLt's faster products outweigh the passes over the scores.
bool SuitsGpu(const Shape& scores, int64_t depth, int64_t width) {
  constexpr int64_t kFewestQueries = int64_t{384} * 64;
  constexpr int64_t kFewKeys = 128;
  const int64_t keys = scores.back();
  return std::max(depth, width) <= AttentionProblem::kWidestHeadOnGpu &&
         (keys <= kFewKeys || NumElements(scores) / keys >= kFewestQueries);
}

}  // namespace

bool HasAttentionKernel(Device device, DType dtype, const Shape& scores, int64_t depth,
                        int64_t width) {
  return dtype != DType::kFloat64 && NumElements(scores) > 0 && depth > 0 && width > 0 &&
         std::ssize(scores) <= AttentionProblem::kMostLeadingDimensions + 2 &&
         (device.is_cpu() || SuitsGpu(scores, depth, width));
}

DOPPIO_OPERATORS(attention, registry) {
  registry.Add(AttentionSchema("Attention",
                               "softmax(scale * Q * transpose(K), masked) * V, for each head. The "
                               "leading dimensions broadcast, and transposed views need no copy.")
                   .Composite(Attention)
                   .Gradient(Differentiate));
  registry.Add(AttentionSchema("_AttentionInSteps", "Attention as two products and a softmax.")
                   .Composite([](Composer& op) { return Parts{InSteps(op, ScoresShape(op))}; }));
  registry.Add(AttentionSchema("_Attention", "Attention that never stores all the scores.")
                   .Layouts(IsKernelLayout)
                   .Shapes(KernelShapes)
                   .Gradient([](Backward& b) { DifferentiateAs(b, "_AttentionInSteps"); }));
  registry.AddKernel("_Attention", DeviceType::kCpu, cpu::PrepareAttention);
}

}  // namespace doppio
