#include <string>
#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/common/inputs.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

constexpr DTypeSet kInt8Types = {DType::kQUInt8};

Expr ToOutput(const OpContext& op, const Expr& real, DType dtype, int axis = -1) {
  return Quantize(real, dtype, OutputQuantization(op, dtype, real.shape(), axis));
}

Expr QuantizeByArgs(const OpContext& op, const Expr& x) {
  const int axis = QuantizationAxis(op, x.shape());
  return ToOutput(op, Cast(x, DType::kFloat32), DTypeArgOr(op, DType::kQUInt8, kQuantizedTypes),
                  axis);
}

Expr QuantizedRelu(const Expr& x) {
  return WithQuantization(Max(StoredIntegers(x), QuantizeLike(x, 0)), x.spec().quantization);
}

Expr QuantizedRelu6(const Expr& x) {
  return WithQuantization(Clamp(StoredIntegers(x), QuantizeLike(x, 0), QuantizeLike(x, 6)),
                          x.spec().quantization);
}

Expr Int8Relu(const OpContext& op, const Expr& x) {
  const bool keeps_parameters = (!op.has_arg("Y_scale") && !op.has_arg("Y_zero_point")) ||
                                OutputQuantization(op, x.dtype(), {}) == x.spec().quantization;
  return keeps_parameters ? QuantizedRelu(x) : ToOutput(op, Max(Dequantize(x), 0), x.dtype());
}

// Completes a schema whose inputs are declared.
Schema Summing(Schema schema, bool relu) {
  return WithOutputQuantization(std::move(schema))
      .Doc(std::string("Dequantizes the inputs, adds them in float32, ") +
           (relu ? "raises what is negative to zero, " : "") +
           "and quantizes the result to their dtype.")
      .Output("Y")
      .Pointwise([relu](const OpContext& op, const Exprs& in) {
        RequireOneDType(in);
        Expr sum = Dequantize(in[0]);
        for (size_t i = 1; i < in.size(); ++i) sum = sum + Dequantize(in[i]);
        return Exprs{ToOutput(op, relu ? Max(sum, 0) : sum, in[0].dtype())};
      });
}

}  // namespace

DOPPIO_OPERATORS(quantized, registry) {
  registry.Add(
      WithSlicedQuantization(
          Unary("Quantize", kFloatTypes,
                "round(X * (1 / scale)) + zero point, computed in float32 with ties to even, and "
                "clamped to the dtype. Infinities saturate, and NaN gives the zero point.",
                QuantizeByArgs))
          .Arg("dtype", "quint8", "`quint8`, `qint8` or `qint32`."));
  registry.Add(WithOutputQuantization(Unary(
      "Int8Quantize", kFloatTypes, "Quantize, to quint8.", [](const OpContext& op, const Expr& x) {
        return ToOutput(op, Cast(x, DType::kFloat32), DType::kQUInt8);
      })));
  for (const char* type : {"Dequantize", "Int8Dequantize"}) {
    registry.Add(Unary(type, kQuantizedTypes, "scale * (X - zero point), as float32.", Dequantize));
  }

  for (const bool relu : {false, true}) {
    const auto named = [relu](const std::string& type) {
      return Schema(relu ? type + "Relu" : type);
    };
    registry.Add(Summing(
        named("QuantizedAdd").Input("A", kQuantizedTypes).Input("B", kQuantizedTypes), relu));
    registry.Add(Summing(named("Int8Add").Input("A", kInt8Types).Input("B", kInt8Types), relu));
    registry.Add(Summing(named("Int8Sum").InputList("X", kInt8Types), relu));
  }

  registry.Add(Unary("QuantizedRelu", kQuantizedTypes, "max(X, 0), with X's scale and zero point.",
                     QuantizedRelu));
  registry.Add(Unary("QuantizedRelu6", kQuantizedTypes,
                     "min(max(X, 0), 6), with X's scale and zero point.", QuantizedRelu6));
  registry.Add(WithOutputQuantization(
      Unary("Int8Relu", kInt8Types,
            "max(X, 0). Given neither argument, it keeps X's scale and zero point.", Int8Relu)));
}

}  // namespace doppio
