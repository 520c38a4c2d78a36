#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/core/tensor.h"
#include "doppio/runtime/options.h"
#include "doppio/runtime/state.h"
#include "doppio/runtime/workspace.h"

#include "doppio/runtime/description.h"

namespace doppio {

// A net and one copy of its weights, for many threads at once. No call changes the weights. The
// first moves each filter that it has packed to a temporary file, unless the caller still holds it.
class DOPPIO_API Predictor {
 public:
  // Its outputs are Options::outputs, else DefaultOutputs(net).
  Predictor(Net init_net, Net net, const Options& options = {});
  Predictor(Workspace weights, Net net, Options options = {});
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  // Inputs are read where they are, and hide weights of the same name. Each output is on the
  // device that computed it.
  NamedTensors Run(const NamedTensors& inputs) const;

  // Writes into the contiguous tensors that `outputs` holds, which may be borrowed, and adds the
  // outputs that it lacks. With a stream, the work is queued there; the call then waits only where
  // it must: for a result that goes to the host, or if an operator can fault.
  void Run(const NamedTensors& inputs, NamedTensors& outputs,
           std::optional<CudaStream> stream = std::nullopt) const;

  // With Options::state, each call takes one. Its first value is an input of its first call, else a
  // weight, else zeros of the shape that an ONNX model declares, empty along the axis that grows.
  // An input that is given takes its place. What it carries is no output unless Options::outputs
  // says so.
  State NewState() const;
  NamedTensors Run(const NamedTensors& inputs, State& state) const;
  void Run(const NamedTensors& inputs, NamedTensors& outputs, State& state,
           std::optional<CudaStream> stream = std::nullopt) const;

  const std::vector<std::string>& outputs() const;
  const ModelDescription& description() const;

 private:
  struct Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace doppio
