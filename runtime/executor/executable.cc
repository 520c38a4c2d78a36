#include "doppio/runtime/executor/executable.h"

#include <glog/logging.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "doppio/core/cpu/threads.h"
#include "doppio/runtime/graph/fingerprint.h"
#include "doppio/runtime/graph/prepare.h"

#include "doppio/operators/nn/epilogue.h"

namespace doppio {
namespace {

std::string StepName(const CheckedNet& net, const Graph& graph, const Node& node) {
  if (node.is<Transfer>()) {
    return StrCat("copy to ", graph.values[node.outputs[0]].device);
  }
  if (node.is_collective()) return net.net().operators[node.operators[0]].type + " on NCCL";
  std::string name;
  for (const int op : node.operators)
    name += (name.empty() ? "" : "+") + net.net().operators[op].type;
  return name.empty() ? "copy" : name;
}

// A plug-in's kernel may have state, and a fault names its operator.
bool MayShareItsKernel(const Node& node) {
  return !node.loops().empty() || (node.is<KernelWork>() && !node.left_alone && !node.may_fail());
}

bool IsGenerated(const Node& node) {
  const auto has = [&](const char* name) { return node.kernel()->def->arguments.contains(name); };
  return !node.device.is_cpu() &&
         (node.is<KernelWork>() ? has(kEpilogue) || has(kPrologue) : !node.loops().empty());
}

// NVRTC takes long, so a GPU's generated kernels are compiled side by side.
void PrepareSteps(const CheckedNet& net, Executable& executable, const Executable* earlier) {
  constexpr size_t kStepsAPoll = 256;
  const Graph& graph = executable.graph;
  std::vector<Executable::Step>& steps = executable.steps;
  std::vector<std::exception_ptr> failures(graph.nodes.size());
  std::vector<size_t> generated;
  std::vector<const Executable::Step*> firsts;  // For each step, the first that is like it.
  std::unordered_map<uint64_t, const Executable::Step*> by_digest;
  if (earlier != nullptr) {
    for (const Executable::Step& step : earlier->steps) by_digest.emplace(step.digest, &step);
  }
  const auto prepare = [&](size_t n) noexcept {
    try {
      Reservations reserved(graph.nodes[n].device, net.options().threads);
      steps[n].kernel =
          std::make_shared<const Kernel>(PrepareNode(net, graph, graph.nodes[n], reserved));
      steps[n].method = std::move(reserved.method);
      steps[n].scratch_bytes = reserved.scratch_bytes();
      steps[n].counters = reserved.counters();
    } catch (...) {
      failures[n] = std::current_exception();
    }
  };
  steps.resize(graph.nodes.size());
  for (size_t n = 0; n < steps.size(); ++n) {
    const Node& node = graph.nodes[n];
    firsts.push_back(&steps[n]);
    if (MayShareItsKernel(node)) {
      steps[n].digest = DigestOf(graph, node);
      firsts[n] = by_digest.emplace(steps[n].digest, &steps[n]).first->second;
    }
    if (firsts[n] != &steps[n]) continue;
    if (!node.device.is_cpu() || n % kStepsAPoll == kStepsAPoll - 1) net.Poll();
    if (IsGenerated(node)) {
      generated.push_back(n);
    } else if (!node.is<Transfer>()) {
      prepare(n);
    }
  }
  // A resized graph finds its kernels compiled, in less time than threads take to wake.
  cpu::Balance(graph.is_resized ? 1 : ResolveThreads(net.options().threads), std::ssize(generated),
               [&](int, cpu::Queues::Taker& loops) {
                 while (const std::optional<int64_t> loop = loops.Next()) prepare(generated[*loop]);
               });

  for (size_t n = 0; n < failures.size(); ++n) {
    try {
      if (failures[n]) std::rethrow_exception(failures[n]);
    } catch (...) {
      RethrowFor(net, graph, graph.nodes[n]);
    }
    steps[n] = *firsts[n];
    steps[n].name = StepName(net, graph, graph.nodes[n]);
    size_t& counters = executable.counters[graph.nodes[n].device];
    steps[n].first_counter = std::exchange(counters, counters + steps[n].counters);
  }
}

std::vector<size_t> ScratchBytes(const Executable& executable) {
  std::vector<size_t> bytes(executable.steps.size());
  std::ranges::transform(executable.steps, bytes.begin(), &Executable::Step::scratch_bytes);
  return bytes;
}

bool IsReplayable(const Node& node) {
  const bool is_stateful =
      node.kernel() != nullptr && node.kernel()->schema->stateful && !node.is_collective();
  return !node.device.is_cpu() && !node.is<Transfer>() && !is_stateful;
}

void FormBatches(const CheckedNet& net, Executable& executable) {
  const Graph& graph = executable.graph;
  const std::vector<Node>& nodes = graph.nodes;
  executable.awaits_checks =
      graph.begin < net.state_end() && net.state_end() <= graph.end && net.can_fault() &&
      std::ranges::any_of(
          nodes, [](const Node& node) { return !node.device.is_cpu() && node.may_fail(); });
  for (int n = 0; n < std::ssize(nodes); ++n) {
    const bool awaits_checks =
        n == executable.memory.first_update && std::exchange(executable.awaits_checks, false);
    if (n == 0 || awaits_checks || nodes[n].device != nodes[n - 1].device ||
        IsReplayable(nodes[n]) != IsReplayable(nodes[n - 1])) {
      // Even one kernel is queued sooner as a graph.
      executable.batches.push_back(
          {.begin = n,
           .device = nodes[n].device,
           .awaits_checks = awaits_checks,
           .is_replayed = net.options().optimize && IsReplayable(nodes[n])});
    }
    Executable::Batch& batch = executable.batches.back();
    batch.end = n + 1;
    if (nodes[n].is_collective()) {
      const CheckedOperator& op = *nodes[n].kernel();
      batch.collectives += batch.collectives.empty() ? "NCCL's " : ", then ";
      batch.collectives += op.def->ArgumentOr<std::string>(op.schema->collective);
    }
  }
}

bool HasValues(BlobReader& blobs, const Graph::Assumption& assumed) {
  return !assumed.values.defined() ||
         std::memcmp(blobs.ReadValues(assumed.blob).raw_data(), assumed.values.raw_data(),
                     assumed.values.bytes()) == 0;
}

bool HaveTheSameElements(const Value& a, const Value& b) {
  return a.spec == b.spec && a.strides == b.strides &&
         (a.known.raw_data() == b.known.raw_data() ||
          std::memcmp(a.known.raw_data(), b.known.raw_data(), a.extent_bytes()) == 0);
}

// An upload takes locks of the driver, which would hold up the launches of other threads.
Tensor SharedConstant(const Value& root, ValueId id, const Executable* earlier) {
  if (earlier != nullptr && earlier->constants.contains(id)) {
    const Value& old = earlier->graph.values[id];
    if (old.device == root.device && HaveTheSameElements(old, root))
      return earlier->constants.at(id);
  }
  return ConstantOnDevice(root);
}

void GatherSources(Executable& executable, const Executable* earlier) {
  std::vector<bool> is_read(executable.graph.values.size());
  for (const Node& node : executable.graph.nodes) {
    for (const ValueId input : node.inputs) is_read[executable.graph.root_id(input)] = true;
  }
  for (ValueId id = 0; id < std::ssize(is_read); ++id) {
    if (!is_read[id]) continue;
    const Value& root = executable.graph.values[id];
    if (root.source == Value::Source::kRunNumber) executable.is_random = true;
    if (root.source == Value::Source::kBlob) executable.feeds.push_back(id);
    if (root.source == Value::Source::kConstant) {
      executable.constants[id] = SharedConstant(root, id, earlier);
    }
  }
}

}  // namespace

std::unordered_map<BlobId, int64_t> Increments(const CheckedNet& net, int begin, int end) {
  std::unordered_map<BlobId, int64_t> increments;
  std::vector<BlobId> others;
  for (int index = begin; index < end; ++index) {
    const CheckedOperator& op = net.operators()[index];
    if (op.jump || WritesAnyBlob(*op.def)) return {};
    if (op.schema->increments && op.inputs.back() == op.outputs.at(0)) {
      ++increments[op.outputs[0]];
    } else {
      others.insert(others.end(), op.outputs.begin(), op.outputs.end());
    }
  }
  for (const BlobId blob : others) increments.erase(blob);
  return increments;
}

bool Executable::Fits(BlobReader& blobs) const {
  for (const Graph::Assumption& assumed : graph.assumptions) {
    const Blob& blob = blobs.Read(assumed.blob);
    if (!blob.is_tensor() || blob.tensor().spec() != assumed.spec ||
        blobs.SteadinessOf(assumed.blob) != assumed.steadiness ||
        blobs.RoomOf(assumed.blob) != assumed.room)
      return false;
    if (!HasValues(blobs, assumed)) return false;
  }
  const auto lies_as_assumed = [&](ValueId id) {
    const Value& feed = graph.values[id];
    const Tensor& tensor = blobs.Read(feed.blob).tensor();
    return FeedAlignment(tensor, feed.device) == feed.alignment &&
           (tensor.device() == feed.device ? tensor.strides() == feed.strides
                                           : feed.is_contiguous());
  };
  return std::ranges::all_of(feeds, lies_as_assumed) &&
         std::ranges::all_of(graph.derivations, [&](const Graph::Derivation& derivation) {
           return std::ranges::all_of(derivation.blobs, lies_as_assumed);
         });
}

void Executable::RefuteGuesses(BlobReader& blobs, std::vector<BlobId>& refuted) const {
  for (const Graph::Assumption& assumed : graph.assumptions) {
    if (!assumed.is_guess || std::ranges::count(refuted, assumed.blob) > 0) continue;
    const Blob& blob = blobs.Read(assumed.blob);
    if (!blob.is_tensor() || blob.tensor().spec() != assumed.spec || !HasValues(blobs, assumed))
      refuted.push_back(assumed.blob);
  }
}

std::vector<std::vector<int>> Executable::DependenciesOf(const Batch& batch) const {
  return Dependencies(graph, memory, ScratchBytes(*this), batch.begin, batch.end);
}

std::shared_ptr<Executable> Compile(const CheckedNet& net, Graph built, size_t output_alignment,
                                    const Executable* earlier) {
  constexpr size_t kBytesOfAStep = 512;
  auto executable = std::make_shared<Executable>();
  Graph& graph = executable->graph = std::move(built);
  RunLastPasses(net, graph);
  for (const Graph::Output& output : graph.outputs)
    graph.values[graph.root_id(output.value)].alignment = output_alignment;
  if (earlier != nullptr && earlier->graph.end == graph.end) {
    executable->increments = earlier->increments;
  } else {
    auto increments = Increments(net, graph.begin, graph.end);
    for (const Graph::Output& output : graph.outputs)
      executable->increments.push_back(increments[output.blob]);
  }

  PrepareSteps(net, *executable, earlier);
  executable->memory =
      LayOutMemory(graph, ScratchBytes(*executable), net.options().poll != nullptr);
  FormBatches(net, *executable);
  GatherSources(*executable, earlier);
  executable->bytes = graph.bytes() + executable->steps.size() * kBytesOfAStep;
  VLOG(1) << "Compiled operators " << graph.begin << " to " << graph.end - 1 << " of "
          << net.net().name << " into " << executable->steps.size() << " steps";
  return executable;
}

}  // namespace doppio
