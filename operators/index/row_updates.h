#pragma once

#include <cstddef>
#include <cstdint>

#include "doppio/core/kernel.h"
#include "doppio/operators/index/indices.h"

namespace doppio {

enum class UpdateRule : uint8_t { kAdagrad, kMomentum, kNesterov, kAdam };

// The kernels that change some rows of a matrix, in place where they can. Where an index repeats,
// its updates are made one after another, in order, on both devices. An index that is out of range
// is passed over: an earlier step has reported it.
//
// _AssignRows(table, indices, values) -> table
// _AddRows(table, indices, values, keep?) -> table
//     First each row is multiplied by `keep`, once for each time that it is named.
// _OptimizeRows(table, indices, gradients, rate, state, Adam's other state?)
//         -> table, the step of each gradient, state, other state?
//     `rule` is an UpdateRule. `a` is the weight decay, the momentum or beta1; `b` is beta2.
struct RowUpdateProblem {
  explicit RowUpdateProblem(KernelSetup& setup)
      : rows(setup.input(0).shape[0]),
        columns(setup.input(0).shape[1]),
        count(setup.input(1).size()),
        table_bytes(setup.input(0).bytes()),
        outputs(setup.num_outputs()),
        has_wide_indices(setup.input(1).dtype == DType::kInt64),
        has_keep(setup.num_inputs() == 4) {
    if (outputs == 1) return;
    rule = static_cast<UpdateRule>(setup.arg<int64_t>("rule"));
    a = setup.arg<float>("a");
    b = setup.arg<float>("b");
    epsilon = setup.arg<float>("epsilon");
  }

  // Calls `copy(to, from)` for each table that is not updated in place.
  template <class Copy>
  void StartTables(const KernelCall& call, const Copy& copy) const {
    for (int output = 0; output < outputs; output += output == 0 ? 2 : 1) {
      const auto* source = call.input<std::byte>(output == 0 ? 0 : output + 2);
      if (source != call.outputs[output]) copy(call.output<std::byte>(output), source);
    }
  }

  int64_t rows;
  int64_t columns;
  int64_t count;
  size_t table_bytes;
  int outputs;
  bool has_wide_indices;
  bool has_keep;
  UpdateRule rule = UpdateRule::kAdagrad;
  float a = 0;
  float b = 0;
  float epsilon = 0;
};

}  // namespace doppio
