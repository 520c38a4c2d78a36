#include "doppio/operators/nn/narrow.h"

#include <utility>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/constant_parts.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"

namespace doppio {
namespace {

// The `count` numbers of `bits` bits in each row of bytes, as bytes.
Part Unpacked(Composer& op, const Part& bytes, int bits, int64_t count) {
  const int last = bytes.rank() - 1;
  Require(last >= 0 && bytes.dtype() == DType::kUInt8 && bytes.shape()[last] * 8 >= count * bits,
          bytes.spec, " does not hold rows of ", count, " numbers of ", bits, " bits");
  if (bits == 8) return op.Slice(bytes, last, 0, count);
  Shape shape = bytes.shape();
  shape.push_back(1);
  const Part numbers = op.Compute({op.Reshape(bytes, shape)}, [&](const Exprs& in) {
    std::vector<int32_t> factors;
    for (int shift = 0; shift < 8; shift += bits) factors.push_back(256 >> shift);
    const Expr moved = ShiftRight(
        Cast(in[0], DType::kInt32) * Constant(Tensor::From({std::ssize(factors)}, factors)), 8);
    return Cast(moved & ((1 << bits) - 1), DType::kUInt8);
  });
  shape.pop_back();
  shape.back() *= 8 / bits;
  return op.Slice(op.Reshape(numbers, shape), last, 0, count);
}

Part InPanels(Composer& op, Part matrix) {
  const int64_t panels = DivideUp(matrix.shape()[0], kNarrowPanel);
  const int64_t columns = matrix.shape()[1];
  if (const int64_t missing = panels * kNarrowPanel - matrix.shape()[0]; missing > 0)
    matrix = op.Concat({matrix, ZerosView(op, matrix.dtype(), {missing, columns})}, 0);
  return op.Contiguous(
      op.Transpose(op.Reshape(matrix, {panels, kNarrowPanel, columns}), {0, 2, 1}));
}

// All the weights as floats, for the length of one run.
Part WidenedWeights(Composer& op, const NarrowWeights& w, int64_t depth, DType dtype) {
  if (!w.scales) return CastPart(op, w.codes, dtype);
  const int64_t outputs = w.codes.shape()[0];
  const int64_t blocks = w.scales->shape()[1];
  Parts operands = {Unpacked(op, w.codes, w.bits, depth), *w.scales};
  if (w.zero_points) operands.push_back(*w.zero_points);
  const bool is_even = blocks * w.block_size == depth;
  for (size_t i = 0; is_even && i < operands.size(); ++i)
    operands[i] = op.Reshape(operands[i], {outputs, blocks, i == 0 ? w.block_size : 1});
  const Part weights = op.Compute(operands, [&](const Exprs& in) {
    const auto of_block = [&](const Expr& x) {
      return Cast(is_even ? x : TakeAlong(x, {1}, {Position({depth}) / w.block_size}),
                  DType::kFloat32);
    };
    return Cast((Cast(in[0], DType::kFloat32) - (w.zero_points ? of_block(in[2]) : Expr(w.zero))) *
                    of_block(in[1]),
                dtype);
  });
  return op.Reshape(weights, {outputs, depth});
}

bool HasNarrowKernel(const Composer& op, const Part& x, const NarrowWeights& w) {
  if (x.dtype() == DType::kFloat64 || x.spec.size() == 0 || w.codes.spec.size() == 0) return false;
  const int64_t depth = x.shape().back();
  return op.device().is_cpu() || (x.spec.size() / depth <= MostFewRows(x.dtype()) &&
                                  depth % kNarrowPiece == 0 && w.block_size % kNarrowPiece == 0);
}

enum BlockInput : uint8_t { kBlockX, kBlockCodes, kBlockScales, kBlockZeros, kBlockBias };

// From any way in which the operator may be given them.
NarrowWeights BlockWeights(Composer& op, int64_t depth) {
  const int bits = op.arg<int>("bits");
  const bool is_packed = op.arg<bool>("packed");
  Require(bits == 2 || bits == 4 || bits == 8, "`bits` is ", bits, ", and must be 2, 4 or 8");
  const int64_t block =
      op.arg<int>("block_size") > 0 ? op.arg<int>("block_size") : std::max<int64_t>(depth, 1);
  const int64_t blocks = std::max<int64_t>(DivideUp(depth, block), 1);
  Part codes = op.input_part(kBlockCodes);
  const bool is_transposed = op.arg<bool>("transposed");
  Require(is_packed ? codes.rank() >= 2 && !is_transposed
                    : codes.rank() == 2 && codes.shape()[is_transposed ? 0 : 1] == depth,
          "a row of X has ", depth, " elements, which W does not fit");
  if (is_transposed) codes = op.Transpose(codes, {1, 0});
  const int64_t outputs = codes.shape()[0];
  const auto by_block = [&](const Part& part) {
    if (part.spec.size() == 1) return op.Expand(op.Reshape(part, {1, 1}), {outputs, blocks});
    Require(part.spec.size() == outputs * blocks, "the scales or zero points are ", part.spec,
            ", and must have one element, or ", blocks, " for each of ", outputs, " outputs");
    return is_transposed ? op.Transpose(op.Reshape(part, {blocks, outputs}), {1, 0})
                         : op.Reshape(part, {outputs, blocks});
  };

  // Signed codes are moved up by half their range.
  const int lift = codes.dtype() == DType::kInt8 ? 1 << (bits - 1) : 0;
  NarrowWeights w = {bits <= 4 && depth % 2 == 0 && block % 2 == 0 ? 4 : 8,
                     codes,
                     block,
                     by_block(op.input_part(kBlockScales)),
                     {},
                     is_packed ? 1 << (bits - 1) : lift};
  if (is_packed) {
    codes = op.Reshape(codes, {outputs, SizeFrom(codes.shape(), 1)});
    Require(
        codes.dtype() == DType::kUInt8 && (codes.shape()[1] == DivideUp(depth * bits, 8) ||
                                           codes.shape()[1] == blocks * DivideUp(block * bits, 8)),
        "a row of X has ", depth, " elements, which W does not fit");
    w.codes =
        bits == w.bits ? op.Slice(codes, 1, 0, depth * bits / 8) : Unpacked(op, codes, bits, depth);
  } else if (lift > 0) {
    w.codes = op.Compute({op.View(codes, {DType::kUInt8, codes.shape()}, codes.strides, 0)},
                         [&](const Exprs& in) { return in[0] + lift; });
  }
  if (w.bits == 4 && w.codes.shape()[1] == depth) {
    w.codes =
        op.Compute({op.Slice(w.codes, 1, 0, depth / 2, 2), op.Slice(w.codes, 1, 1, depth / 2, 2)},
                   [](const Exprs& in) { return (in[0] & 15) + in[1] * 16; });
  }
  if (IsGiven(op, kBlockZeros)) {
    Part zeros = op.input_part(kBlockZeros);
    if (is_packed && zeros.dtype() == DType::kUInt8)
      zeros = Unpacked(op, InShape(op, kBlockZeros, {outputs, DivideUp(blocks * bits, 8)}), bits,
                       blocks);
    w.zero_points = op.Compute(
        {by_block(zeros)}, [&](const Exprs& in) { return Cast(in[0], DType::kFloat32) + lift; });
  }
  return w;
}

Parts BlockQuantizedFC(Composer& op) {
  const Part x = op.input_part(kBlockX);
  Require(x.rank() > 0, "a scalar is not a row");
  std::optional<NarrowWeights> weights;
  op.Derive([&] { return weights.emplace(BlockWeights(op, x.shape().back())).codes; });
  std::optional<Part> bias;
  if (IsGiven(op, kBlockBias)) bias = InShape(op, kBlockBias, {weights.value().codes.shape()[0]});
  return {MultiplyNarrow(op, x, weights.value(), bias)};
}

}  // namespace

Part MultiplyNarrow(Composer& op, const Part& x, const NarrowWeights& weights,
                    const std::optional<Part>& bias) {
  const DType dtype = KernelDType(op, x.dtype());
  const Part shift = op.Derive([&] {
    return bias ? op.Contiguous(CastPart(op, *bias, dtype))
                : Zeros(op, {dtype, {weights.codes.shape()[0]}});
  });
  if (!HasNarrowKernel(op, x, weights)) {
    const Part matrix = WidenedWeights(op, weights, x.shape().back(), x.dtype());
    if (!op.device().is_cpu() && x.spec.size() > 0 && matrix.spec.size() > 0)
      return op.Add("_FC", {x, matrix, shift});
    return op.Add("FC", {x, matrix, CastPart(op, shift, x.dtype())}, {{"axis", -1}});
  }
  const auto laid_out = [&](const Part& part, DType to) {
    return op.Derive([&] {
      return op.device().is_cpu() ? InPanels(op, CastPart(op, part, to))
                                  : op.Contiguous(CastPart(op, part, to));
    });
  };
  Parts inputs = {CastPart(op, x, dtype), laid_out(weights.codes, weights.codes.dtype()), shift};
  if (weights.scales) {
    const Part& scales = *weights.scales;
    inputs.push_back(laid_out(scales, scales.dtype() == dtype ? dtype : DType::kFloat32));
    if (weights.zero_points) {
      const Part& zeros = *weights.zero_points;
      inputs.push_back(laid_out(op.Derive([&] {
        return op.Compute({zeros, scales},
                          [](const Exprs& in) { return -in[0] * Cast(in[1], DType::kFloat32); });
      }),
                                DType::kFloat32));
    }
  }
  const Arguments arguments = {{"bits", weights.bits},
                               {"block_size", weights.block_size},
                               {"zero", weights.zero},
                               {"has_offsets", weights.zero_points.has_value()}};
  return CastPart(op, op.Add("_NarrowFC", inputs, arguments), x.dtype());
}

DOPPIO_OPERATORS(narrow, registry) {
  constexpr DTypeSet kOrNone = {DType::kInt64};
  registry.Add(Schema("BlockQuantizedFC")
                   .Doc("FC along the last dimension, with the weights (W - zero point) * scale. "
                        "They stay narrow in memory, and the sums are float32.")
                   .Input("X", kFloatTypes, "[..., K]")
                   .Input("W", {DType::kUInt8, DType::kInt8}, "[O, K]")
                   .Input("scales", kFloatTypes, "[O, blocks], or one element.")
                   .OptionalInput("zero_points", kNumberTypes,
                                  "Likewise. If absent or an empty int64 vector they are 0, or "
                                  "with `packed` half the range.")
                   .OptionalInput("B", kFloatTypes | kOrNone, "[O]")
                   .Output("Y")
                   .Arg("bits", 8, "Of each number of W: 2, 4 or 8.")
                   .Arg("block_size", 0, "So many weights along K share a scale; 0 for all.")
                   .Arg("packed", false,
                        "A byte of W, and of uint8 zero points, holds several numbers, with the "
                        "first in its low bits.")
                   .Arg("transposed", false, "W is [K, O], and its parameters are [blocks, O].")
                   .Composite(BlockQuantizedFC));
  registry.Add(Schema("UnpackBits")
                   .Doc("The numbers that the bytes hold, along the last dimension. The first of a "
                        "byte is in its low bits.")
                   .Input("X", {DType::kUInt8})
                   .Output("Y", "uint8")
                   .Arg("bits", 4, "Of each number: 1, 2, 4 or 8.")
                   .Composite([](Composer& op) {
                     const int bits = op.arg<int>("bits");
                     const Part x = op.input_part(0);
                     Require(bits > 0 && 8 % bits == 0 && x.rank() > 0,
                             "`bits` must be 1, 2, 4 or 8, and X no scalar");
                     return Parts{Unpacked(op, x, bits, x.shape().back() * 8 / bits)};
                   }));
  Schema kernel("_NarrowFC");
  kernel.Doc("As narrow.h says.")
      .Input("X", kFloatTypes)
      .Input("W")
      .Input("B")
      .OptionalInput("scales")
      .OptionalInput("offsets")
      .Output("Y");
  for (const char* name : {"bits", "block_size", "zero", "has_offsets"})
    kernel.Arg(name, 0, "See narrow.h.");
  registry.Add(WithPrologue(WithEpilogue(kernel))
                   // The weights are dense as they come, and the epilogue's operands need not be.
                   .Layouts([](const LayoutQuery& query) {
                     return !query.is_output && query.index >= kNarrowOffsets;
                   })
                   .Shapes([](const OpContext& op) {
                     TensorSpec y = op.input(kNarrowX);
                     y.shape.back() = op.input(kNarrowBias).size();
                     return std::vector{y};
                   }));
  registry.AddKernel("_NarrowFC", DeviceType::kCpu, cpu::PrepareNarrowFC);
}

}  // namespace doppio
