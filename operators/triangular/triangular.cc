#include <string>
#include <utility>

#include "doppio/operators/common/inputs.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio {
namespace {

Expr ZeroOutside(const Expr& mask, const Expr& x) {
  if (!kQuantizedTypes.contains(x.dtype())) return Where(mask, x, 0);
  return WithQuantization(Where(mask, StoredIntegers(x), QuantizeLike(x, 0)),
                          x.spec().quantization);
}

Schema Triangular(std::string type, const std::string& kept,
                  Expr (*triangle)(int64_t rows, int64_t columns, int64_t k)) {
  return Schema(std::move(type))
      .Doc("Keeps the elements of each matrix that are on or " + kept +
           " diagonal `k`, and replaces the others with zero: in a quantized tensor, the zero "
           "point.")
      .Input("X", kAllTypes, "Of rank 2 or more; the last two dimensions are rows and columns.")
      .OptionalInput("k", kIntegerTypes, "One element, in place of the argument.")
      .Output("Y")
      .Arg("k", 0, "0 is the main diagonal; positive ones lie above it.")
      .Expression([triangle](const OpContext& op, const Exprs& in) {
        const Shape& shape = in[0].shape();
        Require(shape.size() >= 2, "the input must have two or more dimensions, and has ",
                shape.size());
        return Exprs{
            ZeroOutside(triangle(shape.end()[-2], shape.back(), IntInputOrArg(op, 1, "k")), in[0])};
      });
}

}  // namespace

DOPPIO_OPERATORS(triangular, registry) {
  registry.Add(Triangular("Triu", "above", UpperTriangle));
  registry.Add(Triangular("Tril", "below", LowerTriangle));
}

}  // namespace doppio
