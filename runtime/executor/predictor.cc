#include "doppio/runtime/predictor.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/session_pool.h"
#include "doppio/runtime/runner.h"

namespace doppio {
namespace {

Workspace Initialized(Net init_net, const Options& options) {
  Workspace weights;
  RunInitNet(std::move(init_net), weights, options);
  return weights;
}

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto bounds = [](const Tensor& tensor) {
    const Extent extent = ExtentOf(tensor.shape(), tensor.strides());
    const auto address = reinterpret_cast<intptr_t>(tensor.raw_data());
    const auto size = static_cast<intptr_t>(SizeOf(tensor.dtype()));
    return Extent{address + extent.begin * size, address + extent.end * size};
  };
  return a.device() == b.device() && bounds(a).begin < bounds(b).end &&
         bounds(b).begin < bounds(a).end;
}

}  // namespace

struct Predictor::Impl {
  Impl(Workspace workspace, Net net, Options options)
      : weights(std::move(workspace)),
        executables(std::move(net), std::move(options), kFeedAlignment) {}

  void Give(std::unique_ptr<Session> session) {
    session->blobs().Release();
    idle.Give(std::move(session));
  }

  void Feed(BlobTable& blobs, const NamedTensors& inputs, const NamedTensors& outputs) const {
    const CheckedNet& net = executables.net();
    for (const auto& [name, tensor] : inputs) {
      if (!tensor.defined()) Fail("the input ", Quoted(name), " is not a defined tensor");
      if (const BlobId blob = net.FindBlob(name); blob != kNoBlob) {
        blobs.Override(blob, tensor);
      } else if (std::ranges::count(net.net().external_inputs, name) == 0) {
        Fail("the net has no blob ", Quoted(name), DidYouMean(name, *net.blob_names()));
      }
    }
    for (const auto& [name, tensor] : outputs) {
      const Strings& known = net.options().outputs;
      if (std::ranges::count(known, name) == 0) {
        Fail(Quoted(name), " is not one of the outputs: ", Join(known, ", "));
      }
      if (!tensor.defined()) continue;
      if (!tensor.is_contiguous())
        Fail("the tensor for the output ", Quoted(name), " is not contiguous");
      // Memory that is also an input gets its result at the end, by a copy.
      const Tensor& memory = tensor;
      if (std::ranges::none_of(inputs,
                               [&](const auto& in) { return Overlap(in.second, memory); })) {
        blobs.Pin(net.FindBlob(name), tensor);
      }
    }
  }

  void Deliver(Session& session, NamedTensors& outputs) const {
    // What the net only passes on goes first, since another output's memory may be its source.
    for (const bool is_new : {false, true}) {
      for (const std::string& name : executables.net().options().outputs) {
        const BlobId id = executables.net().FindBlob(name);
        if (session.blobs().WasWritten(id) != is_new) continue;
        const Blob& blob = session.blobs().Read(id);
        if (blob.empty()) Fail("the output ", Quoted(name), kNotWrittenOnThisPath);
        if (!blob.is_tensor()) Fail("the output ", Quoted(name), " does not hold a tensor");
        Deliver(session.queues(), name, blob.tensor(), is_new, outputs[name]);
      }
    }
  }

  // The caller may write to what it gets, so it never gets a weight's or an input's memory.
  static void Deliver(DeviceQueues& queues, const std::string& name, const Tensor& result,
                      bool is_new, Tensor& output) {
    if (!output.defined())
      output = is_new && result.is_unique() ? result : Tensor(result.spec(), result.device());
    if (output.spec() != result.spec()) {
      Fail("the output ", Quoted(name), " is ", result.spec(), ", but the tensor for it is ",
           output.spec());
    }
    if (output.raw_data() != result.raw_data()) queues.Copy(result, output);
  }

  // The filters that the session's last run only read in a derived form are seldom needed again:
  // for other shapes, or beside an input that hides a weight.
  void PageOutPackedWeights(Session& session) {
    const CheckedNet& net = executables.net();
    bool has_freed = false;
    for (const Executable* executable : session.LatestExecutables()) {
      for (const BlobId blob : OnlyDerivedFrom(net, executable->graph, session.blobs()))
        has_freed |= weights.store().PageOut(net.name(blob));
    }
    if (!has_freed) return;
    executables.derived().KeepForGood();
    malloc_trim(0);
  }

  Workspace weights;
  ExecutableCache executables;
  // Calls wait for the first to succeed, since it changes what the workspace holds.
  std::mutex first_call;
  std::atomic<bool> is_warm = false;
  SessionPool idle{executables};
};

Predictor::Predictor(Net init_net, Net net, const Options& options)
    : Predictor(Initialized(std::move(init_net), options), std::move(net), options) {}

Predictor::Predictor(Workspace weights, Net net, Options options) {
  if (options.outputs.empty()) options.outputs = DefaultOutputs(net);
  options.keep_all = false;
  net.external_outputs.clear();
  impl_ = std::make_unique<Impl>(std::move(weights), std::move(net), std::move(options));
}

Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

NamedTensors Predictor::Run(const NamedTensors& inputs) const {
  NamedTensors outputs;
  Run(inputs, outputs);
  return outputs;
}

void Predictor::Run(const NamedTensors& inputs, NamedTensors& outputs,
                    std::optional<CudaStream> stream) const {
  std::unique_lock first(impl_->first_call, std::defer_lock);
  if (!impl_->is_warm) first.lock();
  if (first && impl_->is_warm) first.unlock();
  std::unique_ptr<Session> session = impl_->idle.Take();
  try {
    session->blobs().AttachShared(impl_->weights.store());
    impl_->Feed(session->blobs(), inputs, outputs);
    session->OnStream(stream, [&] {
      session->Queue(nullptr);
      impl_->Deliver(*session, outputs);
    });
    if (!stream || impl_->executables.net().can_fault()) session->Wait();
    if (first) {
      impl_->PageOutPackedWeights(*session);
      impl_->is_warm = true;
    }
  } catch (...) {
    impl_->Give(std::move(session));
    throw;
  }
  impl_->Give(std::move(session));
}

}  // namespace doppio
