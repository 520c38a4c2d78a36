#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/net.h"
#include "doppio/runtime/options.h"
#include "doppio/runtime/workspace.h"

namespace doppio {

// One step of a profiled run: a fused group, a kernel or a copy.
struct StepTime {
  std::string name{};            // Its operators' types, such as "Add+Relu".
  std::vector<int> operators{};  // Those inside an If, a While or a Do count as that one.
  Device device{};
  double start_us = 0;  // Since the run began.
  double duration_us = 0;
  int64_t bytes = 0;  // Of its inputs and outputs.
};

// A net, loaded to run on workspaces. The shapes of its inputs may change between runs. One thread
// at a time may use it; a Predictor serves many. With Options::state it holds one state itself,
// which begins as the workspace has those inputs.
class DOPPIO_API Runner {
 public:
  // Checks all that does not depend on the feeds, and reports every fault that it finds.
  explicit Runner(Net net, Options options = {});
  Runner(Runner&&) noexcept;
  Runner& operator=(Runner&&) noexcept;
  ~Runner();

  // Afterwards the workspace holds the external outputs, Options::outputs, and whatever it held
  // before and the net wrote. A net that fails its checks changes nothing. After a fault, such as a
  // division by zero, the blobs that it reads and then writes are all old or all new; others that
  // it writes may hold any values.
  void Run(Workspace& workspace);

  // Run without the wait for the GPU. With a stream, the work is queued there, in order with the
  // caller's own. Call Wait before anything else uses the results; a fault is reported there.
  void Launch(Workspace& workspace, std::optional<CudaStream> stream = std::nullopt);
  void Wait();

  // Checks the net against the workspace's blobs, compiles it and uploads the feeds, without
  // running. Like Dot, and Explain before a run, it sees up to the first branch, loop or shape that
  // depends on data. Returns whether that is the whole net.
  bool Prepare(Workspace& workspace);
  // The steps, what was removed, why neighbours did not fuse, and the arenas.
  std::string Explain(Workspace& workspace);
  // The net for Graphviz, with shapes and groups.
  std::string Dot(Workspace& workspace);
  // Runs once, and times each step.
  std::vector<StepTime> Profile(Workspace& workspace);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

// Runs a net once and keeps every blob. What the workspace held before wins over what it writes.
DOPPIO_API void RunInitNet(Net net, Workspace& workspace, Options options = {});

// The external outputs without repeats, else the blobs that no operator reads.
DOPPIO_API std::vector<std::string> DefaultOutputs(const Net& net);

}  // namespace doppio
