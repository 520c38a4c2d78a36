// Operators that fail a run for what its data hold.

#include <limits>

#include "doppio/core/base/text.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Parts FailUnless(Composer& op, Expr (*holds)(const Expr&), const std::string& cause) {
  if (op.input(0).size() == 0) return {};
  const Part has_fault = op.Compute({op.input_part(0)}, [&](const Exprs& in) {
    return ReduceMax(Cast(!holds(in[0]), DType::kFloat32), AxisRange(0, in[0].rank()));
  });
  // A loop of an operator with an effect is never removed, and so neither is the check that it
  // reads.
  op.Compute({CheckedRange(op, has_fault, 0, cause)}, [](const Exprs& in) { return in[0] + 1; });
  return {};
}

Expr IsTrue(const Expr& x) { return Cast(x, DType::kBool); }
Expr IsFinite(const Expr& x) { return Abs(Widen(x)) < std::numeric_limits<double>::infinity(); }

}  // namespace

DOPPIO_OPERATORS(assertions, registry) {
  registry.Add(Schema("Assert")
                   .Doc("Fails the run if an element is false or 0.")
                   .Input("X", kBoolType | kIntegerTypes)
                   .Arg("error_msg", "", "What the error says.")
                   .HasEffect()
                   .Composite([](Composer& op) {
                     const std::string& text = op.arg<std::string>("error_msg");
                     return FailUnless(op, IsTrue,
                                       text.empty() ? "an element is false" : Escaped(text));
                   }));
  registry.Add(Schema("EnforceFinite")
                   .Doc("Fails the run if an element is NaN or infinite.")
                   .Input("X", kFloatTypes)
                   .HasEffect()
                   .Composite([](Composer& op) {
                     return FailUnless(op, IsFinite, "it holds NaN or an infinity");
                   }));
}

}  // namespace doppio
