#include <cmath>
#include <memory>
#include <string>
#include <utility>

#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/elementwise.h"
#include "doppio/operators/fill/filler.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

int64_t WholeValue(float value, DType dtype) {
  Require(value == std::floor(value), "`value` is ", value, ", which ", dtype, " does not hold");
  Require(std::abs(value) < 0x1p24F, "`value` is near ", value,
          ", where `f:` loses digits; write it as `i:`");
  return static_cast<int64_t>(value);
}

Expr FillValue(const OpContext& op, const Exprs& in) {
  if (in.size() == 2) {
    Require(!op.has_arg("value"), "give `value` as an input or as an argument, not as both");
    return Cast(ScalarInput(in[1], "value"), DTypeArgOr(op, in[1].dtype(), kPlainTypes));
  }
  const ArgumentValue value = op.has_arg("value") ? op.argument("value") : 0.0F;
  const bool is_int = value.kind() == ArgumentKind::kInt;
  const DType dtype = DTypeArgOr(op, is_int ? DType::kInt64 : DType::kFloat32, kUnquantizedTypes);
  if (!is_int && kFloatTypes.contains(dtype)) {
    RequireInRange(value.as<float>(), dtype, "value");
    return Cast(value.as<float>(), dtype);
  }
  const int64_t whole = is_int ? value.as<int64_t>() : WholeValue(value.as<float>(), dtype);
  RequireInRange(whole, dtype, "value");
  return Cast(whole, dtype);
}

// The list `values` in its own memory, so that a model's weights are not held twice.
template <class List>
Tensor BorrowValues(const OpContext& op, DType dtype, const Shape& shape) {
  const auto owner = std::make_shared<const ArgumentValue>(op.argument("values"));
  const List& values = owner->as<List>();
  Require(std::ssize(values) == NumElements(shape), "the shape ", shape, " needs ",
          NumElements(shape), " values, and `values` has ", values.size());
  if (values.empty()) return Tensor({dtype, shape});
  return Tensor::Borrow(values.data(), {dtype, shape}, kCpu, {}, owner);
}

Expr GivenValues(const OpContext& op, DType dtype) {
  const Shape shape = FillShape(op);
  switch (op.argument("values").kind()) {
    case ArgumentKind::kString: return Constant(BorrowValues<std::string>(op, dtype, shape));
    case ArgumentKind::kFloats:
      Require(kFloatTypes.contains(dtype), "give the `values` of ", dtype, " as ints, not floats");
      if (dtype == DType::kFloat16) {
        for (const float value : op.arg<Floats>("values")) RequireInRange(value, dtype, "values");
      }
      return Constant(BorrowValues<Floats>(op, DType::kFloat32, shape).Cast(dtype));
    default:
      for (const int64_t value : op.arg<Ints>("values")) RequireInRange(value, dtype, "values");
      return Constant(BorrowValues<Ints>(op, DType::kInt64, shape).Cast(dtype));
  }
}

constexpr const char* kValuesDoc = "The elements, in row-major order.";

Schema GivenFill(std::string type, DType dtype, ArgumentKind kind) {
  return Filler(std::move(type), StrCat("A tensor of the given values, as ", dtype, "."))
      .RequiredArg("values", {kind}, kValuesDoc)
      .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString}, "Changes nothing.")
      .Expression([dtype](const OpContext& op, const Exprs&) {
        // Caffe2's own files give the fill of float64 other dtypes, all of which it can hold.
        if (dtype != DType::kFloat64) DTypeArgOr(op, dtype, {dtype});
        return Exprs{GivenValues(op, dtype)};
      });
}

Exprs QuantizedValues(const OpContext& op, DType dtype) {
  const Shape shape = FillShape(op);
  const int axis = QuantizationAxis(op, shape);
  return {WithQuantization(GivenValues(op, StorageOf(dtype)),
                           OutputQuantization(op, dtype, shape, axis))};
}

Schema QuantizedFill(std::string type, const std::string& dtypes, ArgumentKind kind) {
  return WithSlicedQuantization(
             Filler(std::move(type), "A " + dtypes + " tensor of the given stored integers."))
      .RequiredArg("values", {kind}, kValuesDoc);
}

Exprs ByteStringFill(const OpContext& op, const Exprs&) {
  if (op.argument("values").kind() == ArgumentKind::kString)
    return {GivenValues(op, DType::kUInt8)};
  const Strings& strings = op.arg<Strings>("values");
  Require(strings.size() == 1, "`values` must be one string, and has ", strings.size());
  const std::vector<uint8_t> bytes(strings[0].begin(), strings[0].end());
  return {Constant(Tensor::From(FillShape(op), bytes))};
}

}  // namespace

DOPPIO_OPERATORS(constant_fills, registry) {
  using enum ArgumentKind;
  registry.Add(Filler("ConstantFill", "A tensor whose elements all have one value.",
                      "If absent, that of the value: int64 for an integer, else float32.")
                   .OptionalInput("value", kPlainTypes, "One element, in place of the argument.")
                   .OptionalArg("value", {kFloat, kInt}, "0 if absent.")
                   .Expression([](const OpContext& op, const Exprs& in) {
                     return Exprs{BroadcastTo(FillValue(op, in), FillShape(op))};
                   })
                   .Gradient([](Backward& b) {
                     if (b.wants(1)) Differentiate(b);
                   }));
  registry.Add(Unary("ZerosLike", kPlainTypes, "Zeros of the dtype and shape of X.",
                     [](const OpContext& op, const Expr& x) {
                       return Cast(0, op.arg<bool>("widen") ? Widened(x.dtype()) : x.dtype());
                     })
                   .Arg("widen", false, "float32 in place of a half.")
                   .Gradient(ZeroGradient));
  registry.Add(
      Unary("OnesLike", kPlainTypes, "Ones of the dtype and shape of X.", [](const Expr& x) {
        return Cast(1, x.dtype());
      }).Gradient(ZeroGradient));

  registry.Add(Filler("GivenTensorFill", "A tensor of the given values.", "float32 if absent.")
                   .RequiredArg("values", {kFloats, kInts}, kValuesDoc)
                   .Expression([](const OpContext& op, const Exprs&) {
                     return Exprs{GivenValues(op, DTypeArgOr(op, DType::kFloat32, kPlainTypes))};
                   }));
  registry.Add(GivenFill("GivenTensorDoubleFill", DType::kFloat64, kFloats));
  registry.Add(GivenFill("GivenTensorBoolFill", DType::kBool, kInts));
  registry.Add(GivenFill("GivenTensorInt16Fill", DType::kInt16, kInts));
  registry.Add(GivenFill("GivenTensorIntFill", DType::kInt32, kInts));
  registry.Add(GivenFill("GivenTensorInt64Fill", DType::kInt64, kInts));
  registry.Add(Filler("GivenTensorByteStringToUInt8Fill", "The bytes of a string, as uint8.")
                   .RequiredArg("values", {kStrings, kString}, "One string, a byte an element.")
                   .IgnoredArgs({"dtype"})
                   .Expression(ByteStringFill));
  registry.Add(QuantizedFill("Int8GivenTensorFill", "quint8 or qint8", kString)
                   .Arg("dtype", "quint8", "Or `qint8`, for signed bytes.")
                   .Expression([](const OpContext& op, const Exprs&) {
                     return QuantizedValues(op,
                                            DTypeArg(op, "dtype", {DType::kQUInt8, DType::kQInt8}));
                   }));
  registry.Add(QuantizedFill("Int8GivenIntTensorFill", "qint32", kInts)
                   .Expression([](const OpContext& op, const Exprs&) {
                     return QuantizedValues(op, DType::kQInt32);
                   }));
}

}  // namespace doppio
