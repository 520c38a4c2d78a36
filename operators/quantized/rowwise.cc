// Embeddings of 8 bits, with a scale and a bias for each row. In the fused form those two are the
// last eight bytes of the row.

#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/index/indices.h"

namespace doppio {
namespace {

constexpr int64_t kTailBytes = 8;
constexpr DTypeSet kRowBytes = {DType::kUInt8};

// [rows, columns] and [rows, 2].
struct CodedRows {
  Part codes;
  Part factors;
};

Part RowsFrom(Composer& op, const Part& x, bool is_fused) {
  Require(x.rank() > 0, "the input must have rows");
  const int axis = is_fused ? x.rank() - 1 : 1;
  return op.Reshape(x, {SizeBefore(x.shape(), axis), SizeFrom(x.shape(), axis)});
}

CodedRows EncodeRows(Composer& op, bool is_fused) {
  constexpr float kSteps = 255;
  constexpr float kLeastRange = 1e-8F;
  constexpr float kLeastUnfusedRange = 1e-10F;
  const Part x = CastPart(op, RowsFrom(op, op.input_part(0), is_fused), DType::kFloat32);
  const Parts parts = op.ComputeAll({x}, [&](const Exprs& in) {
    const Expr low = ReduceMin(in[0], {1});
    const Expr range = ReduceMax(in[0], {1}) - low;
    const Expr scale =
        is_fused ? range / kSteps : Where(range < kLeastUnfusedRange, 1, range / kSteps);
    const Expr codes = is_fused ? Round((in[0] - low) * (kSteps / (range + kLeastRange)))
                                : Floor((in[0] - low) * (1 / scale) + 0.5);
    return Exprs{Cast(codes, DType::kUInt8), scale, low};
  });
  return {parts[0], op.Concat({parts[1], parts[2]}, 1)};
}

Part DecodeRows(Composer& op, const CodedRows& rows) {
  Require(rows.factors.shape() == Shape{rows.codes.shape()[0], 2},
          "there must be a scale and a bias for each row");
  return op.Compute({rows.codes, op.Slice(rows.factors, 1, 0, 1), op.Slice(rows.factors, 1, 1, 1)},
                    [](const Exprs& in) { return Cast(in[0], DType::kFloat32) * in[1] + in[2]; });
}

Parts ToFusedRows(Composer& op) {
  const auto [codes, factors] = EncodeRows(op, true);
  const Part words = op.Add("BitCast", {factors}, {{"to", "int32"}});
  Parts columns = {codes};
  for (int byte = 0; byte < kTailBytes; ++byte) {
    columns.push_back(op.Compute({op.Slice(words, 1, byte / 4, 1)}, [&](const Exprs& in) {
      return Cast(ShiftRight(in[0], byte % 4 * 8), DType::kUInt8);
    }));
  }
  Shape shape = op.input(0).shape;
  shape.back() += kTailBytes;
  return {op.Reshape(op.Concat(columns, 1), shape)};
}

Part FromFusedRows(Composer& op, const Part& fused) {
  const Part rows = RowsFrom(op, fused, true);
  Shape shape = fused.shape();
  const int64_t columns = shape.back() -= kTailBytes;
  Require(columns >= 0, "a row must end in ", kTailBytes, " bytes of scale and bias");
  Parts bytes;
  for (int byte = 0; byte < 4; ++byte) bytes.push_back(op.Slice(rows, 1, columns + byte, 2, 4));
  const Part words = op.Compute(bytes, [](const Exprs& in) {
    Expr word = Cast(in[3], DType::kInt32);
    for (int byte = 2; byte >= 0; --byte) word = word * 256 + Cast(in[byte], DType::kInt32);
    return word;
  });
  return op.Reshape(DecodeRows(op, {op.Slice(rows, 1, 0, columns),
                                    op.Add("BitCast", {words}, {{"to", "float32"}})}),
                    shape);
}

Part FromUnfusedRows(Composer& op, const Part& codes, const Part& factors) {
  return op.Reshape(DecodeRows(op, {RowsFrom(op, codes, false), factors}), codes.shape());
}

Part PickedRows(Composer& op, int table, int indices) {
  return op.Add("Gather", {op.input_part(table), op.input_part(indices)},
                {{"wrap_indices", false}});
}

// `name` is Sum, Mean or WeightedSum. Only the rows that are picked are decoded.
Schema BagOfCodedRows(const std::string& name, bool is_fused) {
  const bool has_weights = name == "WeightedSum";
  Schema schema("SparseLengths" + name + (is_fused ? "Fused8BitRowwise" : "8BitsRowwise"));
  schema.Doc("SparseLengths" + name + " of 8-bit rows.").Input("data", kRowBytes);
  if (has_weights) schema.Input("weights", {DType::kFloat32}, "One for each index.");
  schema.Input("indices", kIndexTypes).Input("lengths", kIndexTypes);
  if (!is_fused) schema.Input("scale_bias", {DType::kFloat32}, "[rows, 2]");
  return schema.Output("Y").Composite([=](Composer& op) {
    const int indices = has_weights ? 2 : 1;
    const Part codes = PickedRows(op, 0, indices);
    Part rows = is_fused ? FromFusedRows(op, codes)
                         : FromUnfusedRows(op, codes, PickedRows(op, indices + 2, indices));
    Shape column(rows.rank(), 1);
    column[0] = rows.shape()[0];
    if (has_weights) rows = op.Add("Mul", {rows, InShape(op, 1, column)});
    return Parts{
        op.Add(name == "Mean" ? "LengthsMean" : "LengthsSum", {rows, op.input_part(indices + 1)})};
  });
}

}  // namespace

DOPPIO_OPERATORS(rowwise, registry) {
  registry.Add(Schema("FloatToFused8BitRowwiseQuantized")
                   .Doc("Each row as bytes that span its range, and then a float32 scale and bias.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Composite(ToFusedRows));
  registry.Add(
      Schema("Fused8BitRowwiseQuantizedToFloat")
          .Doc("Undoes FloatToFused8BitRowwiseQuantized.")
          .Input("X", kRowBytes)
          .Output("Y")
          .Composite([](Composer& op) { return Parts{FromFusedRows(op, op.input_part(0))}; }));
  registry.Add(
      Schema("GatherFused8BitRowwise")
          .Doc("The rows that the indices name, as float32.")
          .Input("data", kRowBytes)
          .Input("indices", kIndexTypes)
          .Output("Y")
          .Composite([](Composer& op) { return Parts{FromFusedRows(op, PickedRows(op, 0, 1))}; }));
  registry.Add(Schema("FloatToRowwiseQuantized8Bits")
                   .Doc("Each row as bytes that span its range.")
                   .Input("X", kFloatTypes)
                   .Output("Y")
                   .Output("scale_bias", "[rows, 2]")
                   .Composite([](Composer& op) {
                     const auto [codes, factors] = EncodeRows(op, false);
                     return Parts{op.Reshape(codes, op.input(0).shape), factors};
                   }));
  registry.Add(Schema("Rowwise8BitQuantizedToFloat")
                   .Doc("Undoes FloatToRowwiseQuantized8Bits.")
                   .Input("X", kRowBytes)
                   .Input("scale_bias", {DType::kFloat32})
                   .Output("Y")
                   .Composite([](Composer& op) {
                     return Parts{FromUnfusedRows(op, op.input_part(0), op.input_part(1))};
                   }));
  for (const char* name : {"Sum", "Mean", "WeightedSum"}) {
    for (const bool is_fused : {false, true}) registry.Add(BagOfCodedRows(name, is_fused));
  }
}

}  // namespace doppio
