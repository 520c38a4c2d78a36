#pragma once

// The runtime's side of catalog.h. What it returns lives as long as the process.

#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/core/registry.h"
#include "doppio/core/schema/schema_info.h"

namespace doppio {

using KernelEntry = Registry::KernelEntry;

inline bool IsInternal(std::string_view type) { return type.starts_with('_'); }

// Adds the operators that need the floors above, the highest of which defines this.
void RegisterRuntimeOperators(Registry& registry);

bool IsFromPlugin(const KernelEntry& kernel);
// See Schema::WritesAnyBlob.
bool WritesAnyBlob(const Operator& op);

const SchemaInfo* FindSchema(std::string_view type);
// Fails with the nearest name.
const SchemaInfo& GetSchema(std::string_view type);
// The same, unless the operator calls a function of its file. That schema lives as long as it does.
const SchemaInfo* FindSchema(const Operator& op);
const SchemaInfo& GetSchema(const Operator& op);
// "unknown operator", with what may have been meant.
std::string UnknownOperator(std::string_view type);
std::vector<const KernelEntry*> KernelsOf(std::string_view type);
// The kernel of the first of `engines` that has one, else the default one, else null.
const KernelEntry* FindKernel(std::string_view type, DeviceType device, const std::string& engines);

}  // namespace doppio
