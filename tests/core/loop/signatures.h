#pragma once

#include <cstdint>
#include <vector>

#include "doppio/core/loop/program.h"

namespace doppio::test {

struct Signature {
  Primitive primitive;
  DType result;
  std::vector<DType> operands;
};

// Every primitive that has operands, with each combination of dtypes that program.h allows.
const std::vector<Signature>& Signatures();

// The bits of the values at which arithmetic and conversions tend to go wrong.
const std::vector<uint64_t>& SpecialValues(DType dtype);

}  // namespace doppio::test
