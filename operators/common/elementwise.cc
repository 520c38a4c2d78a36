#include "doppio/operators/common/elementwise.h"

#include <string>
#include <utility>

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

}  // namespace doppio
