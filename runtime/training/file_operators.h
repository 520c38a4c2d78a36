#pragma once

// The operators that read and write files. They are the runtime's, since they need its formats.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/core/registry.h"
#include "doppio/runtime/io/row_reader.h"

namespace doppio {

// Save, Load, Checkpoint and DBExists.
void RegisterFileOperators(Registry& registry);
// CreateDB and TensorProtosDBInput.
void RegisterReaderOperators(Registry& registry);

// For any operator that fits its schema. It looks at no file.
void CheckFileArguments(const Operator& op);

template <class T>
T ArgumentOr(const Operator& op, std::string_view name, const T& absent = {}) {
  const auto found = op.arguments.find(name);
  return found != op.arguments.end() ? found->second.as<T>() : absent;
}

// Whether it is a Load whose file, and not its list of outputs, says which blobs it writes.
bool LoadsAnyBlob(const Operator& op);

// Of Save and Checkpoint: the inputs' names in the file.
Strings SavedNames(const Operator& op);
int64_t ChunkSizeOf(const Operator& op);

// Of CreateDB.
io::RowSource RowSourceOf(const Operator& op);
// Of each batch, for a TensorProtosDBInput.
io::RowReader::Share ShareOf(const Operator& op);

}  // namespace doppio
