#pragma once

#include <string>

#include "doppio/runtime/executor/blob_table.h"
#include "doppio/runtime/executor/device_queues.h"

namespace doppio {

// What the runtime's own dynamic operators may do beyond a plug-in's.
class RuntimeCall : public DynamicCall {
 public:
  virtual const Operator& def() const = 0;
  // Writes a blob that the operator does not list.
  virtual void SetUnlistedOutput(const std::string& name, Blob blob) = 0;
};

// For the CPU.
void AddRuntimeKernel(Registry& registry, std::string type, void (*kernel)(RuntimeCall&));

// Runs an operator that sizes its own outputs, and writes them to the table.
void RunDynamicOperator(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs,
                        DeviceQueues& queues);

// Whether the operator's jump is taken now.
bool IsTaken(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs);

}  // namespace doppio
