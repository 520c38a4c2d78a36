#pragma once

#include <cstdint>

#include "doppio/core/kernel.h"
#include "doppio/operators/index/indices.h"

namespace doppio {

// The kernel of _SumSegments. Segment s sums the terms from offsets[s] to offsets[s + 1]. Term i is
// row indices[i] of the data, or without indices row i, times weights[i].
struct SegmentProblem {
  explicit SegmentProblem(KernelSetup& setup)
      : rows(setup.input(0).shape[0]),
        columns(setup.input(0).shape[1]),
        segments(setup.output(0).shape[0]),
        terms(setup.num_inputs() > 2 ? setup.input(2).size() : rows),
        has_indices(setup.num_inputs() > 2),
        has_wide_indices(has_indices && setup.input(2).dtype == DType::kInt64),
        has_weights(setup.num_inputs() > 3),
        averages(setup.arg<bool>("average")),
        fault(setup.DeclareFault(StrCat("an index is out of the range 0 to ", rows - 1))) {}

  int64_t rows;
  int64_t columns;
  int64_t segments;
  int64_t terms;
  bool has_indices;
  bool has_wide_indices;
  bool has_weights;
  bool averages;
  int32_t fault;
};

// The addresses of one run, for data of type T that is summed as Sum.
template <class T, class Sum>
struct SegmentOperands {
  SegmentOperands(const SegmentProblem& problem, const KernelCall& call)
      : data(static_cast<const T*>(call.inputs[0])),
        offsets(call.input<int64_t>(1)),
        indices{problem.has_indices ? call.inputs[2] : nullptr, problem.has_wide_indices},
        weights(problem.has_weights ? call.input<Sum>(3) : nullptr),
        sums(call.output<Sum>(0)) {}

  // It may be out of range.
  constexpr int64_t RowOf(int64_t term) const {
    return indices.data != nullptr ? indices[term] : term;
  }

  const T* data;
  const int64_t* offsets;
  Indices indices;
  const Sum* weights;
  Sum* sums;
};

}  // namespace doppio
