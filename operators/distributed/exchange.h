#pragma once

// The one kernel of which the collective operators are made.

#include <string>

#include "doppio/core/composer.h"
#include "doppio/core/world/transport.h"

namespace doppio {

// Adds a step that exchanges `part` among the ranks: through NCCL where it can, else on the host.
// The ranks compare `description` first. A gather joins along dimension 0.
Part Exchange(Composer& op, const Part& part, Collective::Kind kind, int root,
              const std::string& description);

// With its scales and zero points, which ranks must agree on too.
std::string DescribeFully(const TensorSpec& spec);

// The spec of `rows` rows like those of `spec`; a scalar counts as one row.
TensorSpec WithRows(TensorSpec spec, int64_t rows);
inline int64_t RowsOf(const TensorSpec& spec) { return spec.rank() == 0 ? 1 : spec.shape[0]; }

}  // namespace doppio
