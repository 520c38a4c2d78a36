#pragma once

// Reads and checks an operator's inputs.

#include <string>
#include <string_view>
#include <vector>

#include "doppio/operators/builtin.h"

namespace doppio {

void RequireOneDType(const Exprs& inputs);
void RequireOneShape(const Exprs& inputs);
Parts InputParts(Composer& op);

// An empty int64 vector stands for an input that is left out, before others that are given.
inline bool IsGiven(const OpContext& op, int index) {
  return index < op.num_inputs() && op.input(index) != TensorSpec{DType::kInt64, {0}};
}
// Integers as int64. The run fails with `cause` unless each is from 0 to `highest`.
Part CheckedRange(Composer& op, const Part& part, int64_t highest, const std::string& cause);
// Input `index`, which must have as many elements as `shape`, in that shape.
Part InShape(Composer& op, int index, const Shape& shape);
// The same, and it must have the dtype of input 0.
Part Coefficients(Composer& op, int index, const Shape& shape);
// The input `index` if it is given and not empty, else the argument, else nothing.
Ints ListInputOrArg(const OpContext& op, int index, std::string_view name);
// The input `index`, which must have one element, if it is given; else the argument.
int64_t IntInputOrArg(const OpContext& op, int index, std::string_view name);
// A shape may depend only on integers, so floats pass to an inner operator as their bits.
// RealValues reads them there.
Part BitsOf(Composer& op, const Part& part);
std::vector<double> RealValues(const OpContext& op, int index);

}  // namespace doppio
