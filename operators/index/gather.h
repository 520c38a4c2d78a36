#pragma once

#include <cstdint>

#include "doppio/core/kernel.h"
#include "doppio/operators/index/indices.h"

namespace doppio {

// From data of [batches, size, slice_bytes] to [batches, count, slice_bytes].
struct GatherProblem {
  int64_t batches = 0;
  int64_t size = 0;
  int64_t count = 0;
  int64_t slice_bytes = 0;
  int64_t indices_per_batch = 0;  // 0 if the batches share their indices.
  int64_t wrap = 0;               // Added to a negative index.
  bool has_wide_indices = false;
  int32_t fault = 0;

  // The slice that an index names, or a negative number if there is none.
  constexpr int64_t Source(int64_t index) const {
    return index < 0 ? index + wrap : index < size ? index : -1;
  }
};

inline int GatherAxis(const OpContext& op) {
  return CanonicalAxis(op.arg<int64_t>("axis"), op.input(0).rank());
}

inline bool WrapsIndices(const OpContext& op) {
  return op.has_arg("wrap_indices") ? op.arg<bool>("wrap_indices") : GatherAxis(op) == 0;
}

inline GatherProblem PlanGather(KernelSetup& setup) {
  const TensorSpec& data = setup.input(0);
  const int axis = GatherAxis(setup);
  const auto at = data.shape.begin() + axis;
  const Shape& indices = setup.input(1).shape;
  const bool matches = setup.arg<bool>("match_outer");
  const bool wraps = WrapsIndices(setup);
  const int64_t count = NumElements({indices.begin() + (matches ? axis : 0), indices.end()});
  return {.batches = NumElements({data.shape.begin(), at}),
          .size = *at,
          .count = count,
          .slice_bytes =
              NumElements({at + 1, data.shape.end()}) * static_cast<int64_t>(SizeOf(data.dtype)),
          .indices_per_batch = matches ? count : 0,
          .wrap = wraps ? *at : 0,
          .has_wide_indices = setup.input(1).dtype == DType::kInt64,
          .fault =
              setup.DeclareFault(StrCat("an index is out of range: dimension ", axis,
                                        " of the data takes ", wraps ? -*at : 0, " to ", *at - 1))};
}

}  // namespace doppio
