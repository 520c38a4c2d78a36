#pragma once

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/lanes.h"

namespace doppio {

// Runs an operator that sizes its own outputs, and writes them to the table.
void RunDynamicOperator(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs,
                        Lanes& lanes);

// Whether the operator's jump is taken now.
bool IsTaken(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs);

}  // namespace doppio
