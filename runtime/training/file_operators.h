#pragma once

// The operators that read and write files. They are the runtime's, since they need its formats.

#include <cstdint>
#include <string>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/core/registry.h"
#include "doppio/runtime/io/row_reader.h"

namespace doppio {

// Save, Load, Checkpoint and DBExists.
void RegisterFileOperators(Registry& registry);
// CreateDB and TensorProtosDBInput.
void RegisterReaderOperators(Registry& registry);

void RequireFileName(const std::string& name);
// Of a Load that has no readers.
Strings FilesOf(const Operator& load);

// Of Save and Checkpoint: the inputs' names in the file.
Strings SavedNames(const Operator& op);
int64_t ChunkSizeOf(const Operator& op);

// Of CreateDB.
io::RowSource RowSourceOf(const Operator& op);
// Of each batch, for a TensorProtosDBInput.
io::RowReader::Share ShareOf(const Operator& op);

}  // namespace doppio
