#include "doppio/runtime/executor/linked_executable.h"

#include <algorithm>
#include <atomic>
#include <unordered_map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"

namespace doppio {
namespace {

enum QueueBase : uint8_t { kArena, kCounters, kRunNumber, kQueueBases };

// Shows a step's name in NVIDIA's profilers.
class NvtxRange {
 public:
  NvtxRange(Gpu& gpu, const std::string& name) : gpu_(gpu) { gpu_.PushRange(name.c_str()); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { gpu_.PopRange(); }

 private:
  Gpu& gpu_;
};

}  // namespace

LinkedExecutable::LinkedExecutable(ExecutableCache& executables,
                                   std::shared_ptr<const Executable> executable,
                                   DeviceQueues& queues)
    : net_(executables.net()), executable_(std::move(executable)), queues_(queues) {
  is_replayed_ = std::ranges::any_of(executable_->batches, &Executable::Batch::is_replayed);
  for (const Graph::Derivation& derivation : executable_->graph.derivations) {
    derived_.push_back(executables.derived().Find(derivation));
  }
  Link();
}

void LinkedExecutable::Link() {
  const Graph& graph = executable_->graph;
  const MemoryLayout& memory = executable_->memory;
  std::unordered_map<ValueId, size_t> own_base;
  for (const ValueId feed : executable_->feeds) own_base.emplace(feed, own_base.size());
  for (const Graph::Derivation& derived : graph.derivations)
    own_base.emplace(derived.value, own_base.size());
  const size_t first_output = own_base.size();
  const auto queue_base = [&](Device device, QueueBase which) {
    const auto queue = std::distance(memory.arenas.begin(), memory.arenas.find(device));
    return first_output + graph.outputs.size() + queue * kQueueBases + which;
  };
  bases_.resize(first_output + graph.outputs.size() + memory.arenas.size() * kQueueBases);
  for (const auto& [id, tensor] : executable_->constants) {
    own_base[id] = bases_.size();
    bases_.push_back(static_cast<std::byte*>(tensor.raw_data()));
  }

  const auto address_of = [&](ValueId id) -> Address {
    const Value& root = graph.root(id);
    const ptrdiff_t offset = graph.values[id].byte_offset();
    if (root.source == Value::Source::kRunNumber) return {queue_base(root.device, kRunNumber), 0};
    if (root.source != Value::Source::kComputed) return {own_base.at(root.root), offset};
    const MemoryLayout::Place& place = memory.places[root.root];
    return {place.output >= 0 ? first_output + place.output : queue_base(root.device, kArena),
            static_cast<ptrdiff_t>(place.offset) + offset};
  };
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *values) {
        addresses_.push_back(address_of(id));
        storage_.push_back(StorageOf(graph.values[id].spec.dtype));
      }
    }
    addresses_.push_back(
        {queue_base(node.device, kArena), static_cast<ptrdiff_t>(memory.scratch_offsets[n])});
    addresses_.push_back(
        {queue_base(node.device, kCounters),
         static_cast<ptrdiff_t>(executable_->steps[n].first_counter * sizeof(uint32_t))});
  }
  pointers_.resize(addresses_.size());
  calls_.resize(graph.nodes.size());
}

bool LinkedExecutable::Bind(BlobTable& blobs) {
  const Graph& graph = executable_->graph;
  auto base = bases_.begin();
  const Value* value = nullptr;
  try {
    for (const ValueId feed : executable_->feeds) {
      value = &graph.values[feed];
      *base++ = static_cast<std::byte*>(blobs.On(value->blob, value->device).raw_data());
    }
    for (size_t i = 0; i < derived_.size(); ++i) {
      value = &graph.values[graph.derivations[i].value];
      const Tensor& derived = derived_[i].Get(net_, graph, graph.derivations[i], blobs, queues_);
      if (!derived.defined()) return false;
      *base++ = static_cast<std::byte*>(derived.raw_data());
    }
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      value = &graph.values[graph.outputs[i].value];
      if (graph.end < net_.state_end()) blobs.HoldOldState(graph.outputs[i].blob);
      *base++ = static_cast<std::byte*>(blobs.Acquire(graph.outputs[i].blob, *value,
                                                      executable_->memory.overwrites_blob[i],
                                                      graph.end == net_.size()));
    }
    value = nullptr;
    for (const auto& [device, arena] : executable_->memory.arenas) {
      DeviceQueue& queue = queues_[device];
      const auto counters = executable_->counters.find(device);
      const size_t count = counters != executable_->counters.end() ? counters->second : 0;
      *base++ = queues_.Reserve(queue, queue.arena, arena.bytes);
      *base++ = queues_.Reserve(queue, queue.counters, count * sizeof(uint32_t));
      *base++ = static_cast<std::byte*>(queue.run_number.memory.get());
    }
  } catch (const Error& error) {
    // The arena is put down to the operator with the largest result.
    if (value == nullptr)
      value = &*std::ranges::max_element(
          graph.values, {}, [](const Value& v) { return v.op >= 0 ? v.extent_bytes() : 0; });
    if (value->op >= 0) net_.Rethrow(value->op, graph.input_specs(value->op));
    Fail("the blob ", Quoted(net_.name(value->blob)), ": ", error.what());
  }
  if (bases_ != relocated_for_) Relocate();
  return true;
}

void LinkedExecutable::Relocate() {
  for (size_t i = 0; i < addresses_.size(); ++i) {
    std::byte* base = bases_[addresses_[i].base];
    pointers_[i] = base != nullptr ? base + addresses_[i].offset : nullptr;
  }
  void* const* next = pointers_.data();
  std::span<const DType> storage = storage_;
  for (size_t n = 0; n < calls_.size(); ++n) {
    const Node& node = executable_->graph.nodes[n];
    void* const* outputs = next + node.inputs.size();
    void* const* rest = outputs + node.outputs.size();
    calls_[n] = {next,
                 outputs,
                 rest[0],
                 static_cast<uint32_t*>(rest[1]),
                 queues_.status(),
                 nullptr,
                 storage.first(node.inputs.size()),
                 storage.subspan(node.inputs.size(), node.outputs.size())};
    storage = storage.subspan(node.inputs.size() + node.outputs.size());
    next = rest + 2;
  }
  relocated_for_ = bases_;
}

LinkedExecutable::Recordings* LinkedExecutable::FindRecordings() {
  return recordings_.Find([&](const Recordings& seen) { return seen.bases == bases_; });
}

void LinkedExecutable::Record() {
  if (!is_replayed_) return;
  Recordings* recordings = FindRecordings();
  Record(recordings != nullptr ? *recordings : recordings_.Add({bases_, {}}));
}

void LinkedExecutable::Record(Recordings& recordings) {
  while (recordings.batches.size() < executable_->batches.size()) {
    const Executable::Batch& batch = executable_->batches[recordings.batches.size()];
    const bool is_own = batch.is_replayed && batch.collectives.empty();
    recordings.batches.push_back(is_own ? Record(batch) : nullptr);
  }
}

std::unique_ptr<Recording> LinkedExecutable::Record(const Executable::Batch& batch) {
  const DeviceScope scope(batch.device);
  return queues_[batch.device].gpu->Record(
      executable_->DependenciesOf(batch),
      [&](size_t i, CudaStream stream) { QueueOnGpu(batch.begin + static_cast<int>(i), stream); });
}

// NCCL needs the ranks to run the same collectives, and either all to replay graphs that they
// recorded together, or none to replay. Their addresses, however, repeat at different times.
// `own` is null if this rank would not replay.
Recording* LinkedExecutable::AgreeOnRecording(const Executable::Batch& batch,
                                              JointRecordings* own) {
  constexpr size_t kMostKept = 8;
  static std::atomic<uint64_t> last_number = 0;
  // Under a new number, no other rank finds the twins of what this one drops.
  if (own != nullptr && (own->number == 0 || own->by_numbers.size() > kMostKept)) {
    *own = {++last_number};
  }
  const std::vector<uint64_t> numbers =
      World::Join().Gather(batch.collectives, own != nullptr ? own->number : 0);
  if (own == nullptr || std::ranges::count(numbers, 0) > 0) return nullptr;
  std::unique_ptr<Recording>& recording = own->by_numbers[numbers];
  if (recording == nullptr) recording = Record(batch);
  return recording.get();
}

void LinkedExecutable::Queue(Profiler* profiler) {
  Recordings* recordings = nullptr;
  if (is_replayed_ && profiler == nullptr) {
    recordings = FindRecordings();
    if (recordings != nullptr) {
      Record(*recordings);
    } else {
      recordings_.Add({bases_, {}});
    }
  }
  for (size_t b = 0; b < executable_->batches.size(); ++b) {
    const Executable::Batch& batch = executable_->batches[b];
    if (batch.awaits_checks) {
      queues_.Wait();
      if (queues_.has_fault()) return;
    }
    if (batch.device.is_cpu()) {
      QueueOnCpu(batch, profiler);
      if (queues_.has_fault()) return;
      continue;
    }
    const bool may_replay = recordings != nullptr && batch.is_replayed;
    Recording* recording = may_replay ? recordings->batches[b].get() : nullptr;
    if (!batch.collectives.empty()) {
      recording = AgreeOnRecording(batch, may_replay ? &recordings->joint[b] : nullptr);
    }
    const DeviceScope scope(batch.device);
    const DeviceQueue& queue = queues_[batch.device];
    if (recording != nullptr) {
      recording->Replay(queue.stream);
      continue;
    }
    for (int step = batch.begin; step < batch.end; ++step) {
      if (profiler != nullptr) profiler->Start(queue);
      QueueOnGpu(step, queue.stream);
      if (profiler != nullptr) profiler->Stop(queue, *executable_, step);
    }
  }
  if (executable_->awaits_checks) queues_.Wait();
}

void LinkedExecutable::QueueOnCpu(const Executable::Batch& batch, Profiler* profiler) {
  const auto& poll = net_.options().poll;
  for (int step = batch.begin; step < batch.end && !queues_.has_fault(); ++step) {
    // The session has polled before the first.
    if (poll && step > 0 && step <= executable_->memory.first_update) poll();
    try {
      if (profiler != nullptr) profiler->Start(queues_[kCpu]);
      (*executable_->steps[step].kernel)(calls_[step]);
      if (profiler != nullptr) profiler->Stop(queues_[kCpu], *executable_, step);
    } catch (...) {
      RethrowFor(net_, executable_->graph, executable_->graph.nodes[step]);
    }
  }
}

void LinkedExecutable::QueueOnGpu(int step, CudaStream stream) {
  const Graph& graph = executable_->graph;
  const Node& node = graph.nodes[step];
  Gpu& gpu = *queues_[node.device].gpu;
  KernelCall& call = calls_[step];
  call.stream = stream;
  const NvtxRange range(gpu, executable_->steps[step].name);
  try {
    if (node.is<Transfer>()) {
      const Value& to = graph.values[node.outputs[0]];
      queues_.Copy(call.outputs[0], to.device, call.inputs[0], graph.values[node.inputs[0]].device,
                   to.spec.bytes());
    } else {
      (*executable_->steps[step].kernel)(call);
      gpu.CheckLaunch();
    }
  } catch (...) {
    RethrowFor(net_, graph, node);
  }
}

void LinkedExecutable::Commit(BlobTable& blobs) const {
  for (size_t i = 0; i < executable_->increments.size(); ++i) {
    blobs.Commit(executable_->graph.outputs[i].blob, executable_->increments[i]);
  }
}

}  // namespace doppio
