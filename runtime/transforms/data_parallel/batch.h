#pragma once

#include <set>
#include <vector>

#include "doppio/runtime/distributed.h"
#include "doppio/runtime/transforms/data_parallel/roles.h"

namespace doppio::distributed {

// Where the batch enters a training net.
struct Batch {
  std::set<int> readers{};   // Operators that read only this rank's rows from a database.
  std::set<int> versions{};  // Whole batches, of which a rank takes its rows.
  // By operator: whether it must see only those rows. One that sees rows of its rank anyway does.
  std::vector<bool> takes_rows{};
};

// It is empty if there is none to be found.
Batch FindBatch(const BlobVersions& flow, const Roles& roles, const DataParallelOptions& options);

// Whether the input is a layer's weight, trained or not.
bool IsWeightInput(const Operator& op, int index);

}  // namespace doppio::distributed
