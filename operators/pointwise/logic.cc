// Comparisons, logic and selection.

#include <string>
#include <utility>

#include "doppio/core/schema/broadcast.h"
#include "doppio/operators/common/elementwise.h"

namespace doppio {
namespace {

Expr IsNaN(const Expr& x) { return x != Expr(x); }

Exprs Select(const OpContext& op, Exprs in) {
  if (op.arg<bool>("broadcast_on_rows")) {
    const Shape values = BroadcastShapes(in[1].shape(), in[2].shape());
    Require(in[0].rank() == 1 && !values.empty() && in[0].shape()[0] == values[0],
            "with `broadcast_on_rows`, the condition must be a vector with an element for each "
            "row of ",
            values, ", and has the shape ", in[0].shape());
    Shape column(values.size(), 1);
    column[0] = values[0];
    in[0] = Reshape(in[0], column);
  }
  static const ExpressionFunction kWhere =
      Broadcasting([](const OpContext&, const Exprs& x) { return Exprs{Where(x[0], x[1], x[2])}; },
                   /*has_broadcast_args=*/false);
  return kWhere(op, in);
}

}  // namespace

DOPPIO_OPERATORS(logic, registry) {
  registry.Add(Binary("EQ", kUnquantizedTypes, "A == B, as bool. False at NaN.", operator==)
                   .Gradient(ZeroGradient));
  registry.Add(Binary("NE", kUnquantizedTypes, "A != B, as bool. True at NaN.", operator!=)
                   .Gradient(ZeroGradient));
  registry.Add(Binary("LT", kUnquantizedTypes, "A < B, as bool. False at NaN.", operator<)
                   .Gradient(ZeroGradient));
  registry.Add(Binary("LE", kUnquantizedTypes, "A <= B, as bool. False at NaN.", operator<=)
                   .Gradient(ZeroGradient));
  registry.Add(Binary("GT", kUnquantizedTypes, "A > B, as bool. False at NaN.", operator>)
                   .Gradient(ZeroGradient));
  registry.Add(Binary("GE", kUnquantizedTypes, "A >= B, as bool. False at NaN.", operator>=)
                   .Gradient(ZeroGradient));

  registry.Add(Binary("And", kBoolType, "True where both A and B are.", operator&));
  registry.Add(Binary("Or", kBoolType, "True where A or B is.", operator|));
  registry.Add(Binary("Xor", kBoolType, "True where A and B differ.", operator^));
  registry.Add(Unary("Not", kBoolType, "True where X is false.", operator!));

  constexpr DTypeSet kBitTypes = kBoolType | kIntegerTypes | kWideUnsignedTypes;
  registry.Add(Binary("BitwiseAnd", kBitTypes, "The bits set in both A and B.", operator&));
  registry.Add(Binary("BitwiseOr", kBitTypes, "The bits set in A or B.", operator|));
  registry.Add(Binary("BitwiseXor", kBitTypes, "The bits in which A and B differ.", operator^));

  registry.Add(
      Unary("IsNaN", kFloatTypes, "True where X is NaN, as bool.", IsNaN).Gradient(ZeroGradient));
  registry.Add(Unary("ReplaceNaN", kFloatTypes, "X, with `value` in place of each NaN.",
                     [](const OpContext& op, const Expr& x) {
                       return Where(IsNaN(x), op.arg<float>("value"), x);
                     })
                   .Arg("value", 0.0F, "What replaces NaN."));

  registry.Add(Schema("Where")
                   .Doc("A where the condition is true, else B. All three broadcast as in NumPy.")
                   .Input("condition", kBoolType)
                   .Input("A")
                   .Input("B", kAllTypes, "Of A's dtype and quantization.")
                   .Output("C")
                   .Arg("broadcast_on_rows", false,
                        "The condition is a vector that lines up with the first dimension.")
                   .Expression(Select));
}

}  // namespace doppio
