#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/runtime/graph/checked_net.h"

namespace doppio {

// "net.pbtxt:12: ", or as much of that as is known.
std::string PlaceOf(const Net& net, const Operator& op);

// Checks the numbers of inputs and outputs, and the arguments.
void CheckAgainstSchema(const Operator& op, const SchemaInfo& schema);
// A net may have any argument, but for one that belongs to an operator of its own.
void CheckNetArguments(const Net& net);

// The operator's value, else the schema's default. Fails if there is neither.
const ArgumentValue& ArgumentOf(const SchemaInfo& schema, const Operator& op,
                                std::string_view name);

void CheckInputDTypes(const SchemaInfo& schema, std::span<const TensorSpec> inputs);

// Sets the operator's device and kernel. Returns a warning if it falls back to the CPU.
std::string Place(CheckedOperator& op, const Net& net, const Options& options);

}  // namespace doppio
