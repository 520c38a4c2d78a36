#include "doppio/operators/common.h"

#include <limits>
#include <optional>
#include <type_traits>

namespace doppio {
namespace {

Schema OneToOne(std::string type, DTypeSet dtypes, std::string doc, ExpressionFunction function) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", dtypes)
      .Output("Y")
      .Pointwise(std::move(function));
}

}  // namespace

Schema Unary(std::string type, DTypeSet dtypes, std::string doc, Expr (*function)(const Expr&)) {
  return OneToOne(std::move(type), dtypes, std::move(doc),
                  [function](const OpContext&, const Exprs& in) { return Exprs{function(in[0])}; });
}

Schema Unary(std::string type, DTypeSet dtypes, std::string doc,
             Expr (*function)(const OpContext&, const Expr&)) {
  return OneToOne(
      std::move(type), dtypes, std::move(doc),
      [function](const OpContext& op, const Exprs& in) { return Exprs{function(op, in[0])}; });
}

Schema Binary(std::string type, DTypeSet dtypes, std::string doc,
              Expr (*function)(const Expr&, const Expr&)) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("A", dtypes)
      .Input("B", dtypes)
      .Output("C")
      .Pointwise(
          [function](const OpContext&, const Exprs& in) { return Exprs{function(in[0], in[1])}; });
}

void GradientFromOutput(Backward& backward) {
  backward.Add(backward.forward().type + "Gradient",
               {backward.output(0), backward.output_gradient(0)}, {backward.input_gradient(0)});
}

DType DTypeArg(const OpContext& op, std::string_view name, DTypeSet allowed) {
  const ArgumentValue& value = op.argument(name);
  const std::optional<DType> dtype = value.kind() == ArgumentKind::kString
                                         ? ParseDType(value.as<std::string>())
                                         : DTypeFromNumber(value.as<int64_t>());
  Require(dtype && allowed.contains(*dtype), "`", name, "` is ", value, ", and must name one of ",
          allowed);
  return *dtype;
}

DType DTypeArgOr(const OpContext& op, DType fallback, DTypeSet allowed) {
  return op.has_arg("dtype") ? DTypeArg(op, "dtype", allowed) : fallback;
}

bool IsChannelsLast(const OpContext& op) {
  const std::string& order = op.arg<std::string>("order");
  if (order == "NHWC" || order == "nhwc") return true;
  Require(order == "NCHW" || order == "nchw", "`order` is ", op.argument("order"),
          ", and must be NCHW or NHWC");
  return false;
}

void RequireOneDType(const Exprs& inputs) {
  for (const Expr& input : inputs) {
    Require(input.dtype() == inputs[0].dtype(), "the inputs must have one dtype, and have ",
            inputs[0].dtype(), " and ", input.dtype(), "; convert one with ",
            kQuantizedTypes.contains(input.dtype()) ? "Dequantize and Quantize" : "Cast");
  }
}

void RequireOneShape(const Exprs& inputs) {
  for (const Expr& input : inputs) {
    Require(input.shape() == inputs[0].shape(), "the shapes ", inputs[0].shape(), " and ",
            input.shape(), " differ");
  }
}

std::pair<int64_t, int64_t> IntegerRange(DType dtype) {
  return VisitDType(dtype, [dtype]<class T>(T) -> std::pair<int64_t, int64_t> {
    if constexpr (std::is_integral_v<T>) {
      return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
    } else {
      Fail(dtype, " is not an integer dtype");
    }
  });
}

void RequireInRange(int64_t value, DType dtype, std::string_view name) {
  if (kFloatTypes.contains(dtype)) return;
  const auto [low, high] = IntegerRange(dtype);
  Require(low <= value && value <= high, "`", name, "` has ", value, ", and ", dtype, " holds ",
          low, " to ", high);
}

DType Widened(DType dtype) { return kHalfTypes.contains(dtype) ? DType::kFloat32 : dtype; }

}  // namespace doppio
