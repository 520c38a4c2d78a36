#include "doppio/runtime/runner.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "doppio/runtime/executor/carrier.h"
#include "doppio/runtime/executor/explain.h"
#include "doppio/runtime/executor/session.h"

namespace doppio {

struct Runner::Impl {
  Impl(Net net, Options options, const Carries& carries)
      : executables(std::move(net), std::move(options), kAlignment),
        session(executables),
        carrier(executables.net(), carries) {}

  template <class Work>
  void On(Workspace& workspace, std::optional<CudaStream> stream, Work work) {
    session.blobs().Attach(workspace.store());
    session.blobs().Rewind();
    if (carrier.empty()) return session.OnStream(stream, work);
    session.blobs().Release();  // What an earlier run was lent, even one that failed.
    session.OnStream(stream, [&] {
      carrier.Lend(session);
      work();
    });
  }

  void Queue(Profiler* profiler) {
    session.Queue(profiler);
    if (carrier.empty()) return;
    if (executables.net().can_fault()) session.Wait();
    std::vector<Tensor> outputs = carrier.Collect(session);
    session.blobs().Release();
    carrier.Keep(std::move(outputs));
  }

  const Executable* FirstExecutable(Workspace& workspace) {
    const LinkedExecutable* first = nullptr;
    On(workspace, std::nullopt, [&] { first = session.FirstExecutable(false); });
    return first != nullptr ? &first->executable() : nullptr;
  }

  ExecutableCache executables;
  Session session;
  Carrier carrier;
};

Runner::Runner(Net net, Options options) {
  const Carries carries = FindCarries(net, options.state);
  const bool keeps_all = net.external_outputs.empty() && options.outputs.empty();
  for (const auto& [output, input] : carries) {
    if (!keeps_all) options.outputs.push_back(output);
  }
  impl_ = std::make_unique<Impl>(std::move(net), std::move(options), carries);
}
Runner::Runner(Runner&&) noexcept = default;
Runner& Runner::operator=(Runner&&) noexcept = default;
Runner::~Runner() = default;

void Runner::Run(Workspace& workspace) {
  Launch(workspace);
  Wait();
}

void Runner::Launch(Workspace& workspace, std::optional<CudaStream> stream) {
  impl_->On(workspace, stream, [&] { impl_->Queue(nullptr); });
}

void Runner::Wait() { impl_->session.Wait(); }

bool Runner::Prepare(Workspace& workspace) {
  int end = 0;
  impl_->On(workspace, std::nullopt, [&] {
    if (LinkedExecutable* first = impl_->session.FirstExecutable(true)) {
      first->Record();
      end = first->executable().graph.end;
    }
    impl_->session.blobs().AcceptNewState();
  });
  Wait();
  return end == impl_->executables.net().size();
}

std::string Runner::Explain(Workspace& workspace) {
  // State that grows would have other shapes now than in the last run.
  if (impl_->carrier.tensors().empty()) impl_->FirstExecutable(workspace);
  return doppio::Explain(impl_->executables.net(), impl_->session.LatestExecutables());
}

std::string Runner::Dot(Workspace& workspace) {
  return doppio::Dot(impl_->executables.net(), impl_->FirstExecutable(workspace));
}

std::vector<StepTime> Runner::Profile(Workspace& workspace) {
  Profiler profiler;
  impl_->On(workspace, std::nullopt, [&] { impl_->Queue(&profiler); });
  Wait();
  std::vector<StepTime> steps = profiler.Finish();
  for (StepTime& step : steps) {
    for (int& op : step.operators) op = std::stoi(impl_->executables.net().label(op));
    step.operators.erase(std::unique(step.operators.begin(), step.operators.end()),
                         step.operators.end());
  }
  return steps;
}

void RunInitNet(Net net, Workspace& workspace, Options options) {
  options.keep_all = true;
  options.outputs.clear();
  options.state.clear();
  Workspace scratch = workspace.Child();
  Runner(std::move(net), std::move(options)).Run(scratch);
  for (const std::string& name : scratch.Names()) {
    if (!workspace.Has(name)) workspace.Feed(name, scratch.Get(name));
  }
}

std::vector<std::string> DefaultOutputs(const Net& net) {
  std::unordered_set<std::string_view> seen;
  std::vector<std::string> outputs;
  for (const std::string& name : net.external_outputs) {
    if (seen.insert(name).second) outputs.push_back(name);
  }
  if (!outputs.empty()) return outputs;
  const FlatNet flat = Flatten(net);
  seen.insert(flat.private_blobs.begin(), flat.private_blobs.end());
  for (const Operator& op : std::views::reverse(flat.net.operators)) {
    for (const std::string& name : std::views::reverse(op.outputs)) {
      if (seen.insert(name).second) outputs.push_back(name);
    }
    seen.insert(op.inputs.begin(), op.inputs.end());
  }
  return {outputs.rbegin(), outputs.rend()};
}

}  // namespace doppio
