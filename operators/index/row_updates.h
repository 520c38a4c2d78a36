#pragma once

#include <cstdint>
#include <string>

#include "doppio/core/kernel.h"
#include "doppio/operators/index/indices.h"

namespace doppio {

// The kernels that change some rows of a matrix, in place where they can. Where an index repeats,
// its updates are made one after another, in order, on both devices.
//
// _AssignRows(table, indices, values) -> table
// _AddRows(table, indices, values, keep?) -> table
//     First each row is multiplied by `keep`, once for each time that it is named.
// _AdagradRows(table, indices, values, sums, rate) -> table, sums
struct RowUpdatePlan {
  explicit RowUpdatePlan(KernelSetup& setup)
      : rows(setup.input(0).shape[0]),
        columns(setup.input(0).shape[1]),
        count(setup.input(1).size()),
        table_bytes(setup.input(0).bytes()),
        tables(setup.num_outputs()),
        has_wide_indices(setup.input(1).dtype == DType::kInt64),
        has_keep(setup.num_inputs() == 4),
        epsilon(tables == 2 ? setup.arg<float>("epsilon") : 0),
        weight_decay(tables == 2 ? setup.arg<float>("weight_decay") : 0),
        fault(setup.DeclareFault(StrCat("an index is out of the range 0 to ", rows - 1))) {}

  // The input that each output starts as.
  static constexpr int SourceOf(int table) { return table == 0 ? 0 : 3; }

  int64_t rows;
  int64_t columns;
  int64_t count;
  size_t table_bytes;
  int tables;
  bool has_wide_indices;
  bool has_keep;
  float epsilon;
  float weight_decay;
  int32_t fault;
};

}  // namespace doppio
