#pragma once

#include <memory>
#include <vector>

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// How an operator reaches its inputs. Only those that it uses are copied to its device.
class OperatorInputs {
 public:
  virtual ~OperatorInputs() = default;
  virtual ValueId On(int index, Device device) = 0;
  virtual Tensor Values(int index) = 0;
};

// What all operators of a graph share while it is built.
class GraphSources {
 public:
  virtual ~GraphSources() = default;
  virtual ValueId OnDevice(ValueId value, Device device) = 0;
  virtual ValueId RunNumber(Device device) = 0;
  // Takes back the nodes from number `first` on.
  virtual void DropNodesFrom(size_t first) = 0;
  // Throws to end the graph before the current operator, if only a run can tell.
  virtual Tensor ValuesOf(ValueId value) = 0;
  // Undefined in that case.
  virtual Tensor KnownValuesOf(ValueId value) = 0;
};

// Adds the nodes and views that an operator stands for, and returns its outputs.
std::vector<ValueId> Expand(const CheckedNet& net, Graph& graph, GraphSources& sources,
                            const std::shared_ptr<const CheckedOperator>& op,
                            const std::vector<TensorSpec>& specs, OperatorInputs& inputs,
                            bool is_derived = false);

// An operator that is not in the net, and does part of the work of the net's operator `index`.
std::shared_ptr<const CheckedOperator> MakeOperator(const CheckedNet& net, int index, Operator def,
                                                    Device device);

// Fits a kernel node's operator to the inputs and outputs that it has now, and adds arguments.
void Redefine(const CheckedNet& net, Node& node, const Arguments& more = {});

}  // namespace doppio
