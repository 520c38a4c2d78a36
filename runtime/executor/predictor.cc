#include "doppio/runtime/predictor.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/carrier.h"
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
  Impl(Workspace workspace, Net net, Options options, Carries carried)
      : weights(std::move(workspace)),
        carries(std::move(carried)),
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

  void Run(const NamedTensors& inputs, NamedTensors& outputs, Carrier* carrier,
           std::optional<CudaStream> stream) {
    std::shared_lock cold(weights_mutex, std::defer_lock);
    if (!is_warm) cold.lock();
    std::unique_ptr<Session> session = idle.Take();
    try {
      session->blobs().AttachShared(weights.store());
      Feed(session->blobs(), inputs, outputs);
      std::vector<Tensor> carried;
      session->OnStream(stream, [&] {
        if (carrier != nullptr) carrier->Lend(*session);
        session->Queue(nullptr);
        if (carrier != nullptr) carried = carrier->Collect(*session);
        Deliver(*session, outputs);
      });
      if (!stream || executables.net().can_fault()) session->Wait();
      if (cold) {
        cold.unlock();
        const std::unique_lock alone(weights_mutex, std::try_to_lock);
        if (alone && !is_warm) PageOutPackedWeights(*session);
        if (alone) is_warm = true;
      }
      if (carrier != nullptr) carrier->Keep(std::move(carried));
    } catch (...) {
      Give(std::move(session));
      throw;
    }
    Give(std::move(session));
  }

  Workspace weights;
  ModelDescription description;
  const Carries carries;
  ExecutableCache executables;
  // The first call that ends with no other under way changes what the workspace holds.
  std::shared_mutex weights_mutex;
  std::atomic<bool> is_warm = false;
  SessionPool idle{executables};
};

Predictor::Predictor(Net init_net, Net net, const Options& options)
    : Predictor(Initialized(std::move(init_net), options), std::move(net), options) {}

Predictor::Predictor(Workspace weights, Net net, Options options) {
  Carries carries = FindCarries(net, options.state);
  const bool has_outputs = !options.outputs.empty();
  if (!has_outputs) options.outputs = DefaultOutputs(net);
  options.keep_all = false;
  net.external_outputs = options.outputs;
  ModelDescription description = DescribeModel({.net = net});
  std::erase_if(description.inputs, [&](const auto& port) { return weights.Has(port.name); });
  net.external_outputs.clear();
  for (const auto& [output, input] : carries) {
    net.external_outputs.push_back(output);
    if (!has_outputs) std::erase(options.outputs, output);
  }
  impl_ = std::make_shared<Impl>(std::move(weights), std::move(net), std::move(options),
                                 std::move(carries));
  impl_->description = std::move(description);
}

const ModelDescription& Predictor::description() const { return impl_->description; }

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
  Require(impl_->carries.empty(), "this Predictor carries state, so each call needs a State");
  impl_->Run(inputs, outputs, nullptr, stream);
}

State Predictor::NewState() const {
  Require(!impl_->carries.empty(), "this Predictor carries nothing; give it the option `state`");
  return State(std::make_unique<State::Impl>(
      State::Impl{impl_, Carrier(impl_->executables.net(), impl_->carries)}));
}

NamedTensors Predictor::Run(const NamedTensors& inputs, State& state) const {
  NamedTensors outputs;
  Run(inputs, outputs, state);
  return outputs;
}

void Predictor::Run(const NamedTensors& inputs, NamedTensors& outputs, State& state,
                    std::optional<CudaStream> stream) const {
  const std::weak_ptr<const void>& owner = state.impl().owner;
  Require(!owner.owner_before(impl_) && !impl_.owner_before(owner),
          "another Predictor made the State");
  impl_->Run(inputs, outputs, &state.impl().carrier, stream);
}

const Strings& Predictor::outputs() const { return impl_->executables.net().options().outputs; }

}  // namespace doppio
