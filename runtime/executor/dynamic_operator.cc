#include "doppio/runtime/executor/dynamic_operator.h"

#include <array>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/operator_context.h"

namespace doppio {
namespace {

class Call final : public OperatorContext<RuntimeCall> {
 public:
  Call(const CheckedNet& net, const CheckedOperator& op, std::span<const TensorSpec> specs,
       BlobTable& blobs, DeviceQueues& queues)
      : OperatorContext(op, specs),
        net_(net),
        blobs_(blobs),
        stream_(queues[op.device].stream),
        outputs_(op.outputs.size()) {
    if (op.schema->stateful) lock_ = std::unique_lock(op.state_mutex);
    for (const BlobId blob : op.inputs) {
      if (!blobs.Read(blob).is_tensor()) {
        inputs_.push_back(blobs.Read(blob));
        continue;
      }
      const Tensor& tensor = blobs.On(blob, op.device);
      if (!tensor.is_contiguous()) queues.Wait();  // Contiguous has its own stream.
      inputs_.emplace_back(tensor.Contiguous());
    }
  }

  Device device() const override { return op().device; }
  int threads() const override { return ResolveThreads(net_.options().threads); }
  CudaStream stream() const override { return stream_; }

  const Blob& input_blob(int index) const override {
    RequireInput(index);
    return inputs_[index];
  }

  void SetOutput(int index, Blob blob) override {
    RequireOutput(index);
    outputs_[index] = std::move(blob);
  }

  const Operator& def() const override { return *op().def; }
  void SetUnlistedOutput(const std::string& name, Blob blob) override {
    blobs_.Replace(name, std::move(blob));
  }

  void Commit() {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      Require(!outputs_[i].empty() || WritesAnyBlob(def()), "its kernel did not set output ", i);
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (!outputs_[i].empty()) blobs_.Replace(op().outputs[i], std::move(outputs_[i]));
    }
  }

 private:
  Tensor KnownInput(int index) const override { return blobs_.ReadValues(op().inputs[index]); }

  // From here to the end of the call, no other thread has the state.
  std::shared_ptr<void>& state_slot() override {
    if (!lock_.owns_lock()) lock_ = std::unique_lock(op().state_mutex);
    return op().state;
  }

  const CheckedNet& net_;
  BlobTable& blobs_;
  CudaStream stream_;
  std::vector<Blob> inputs_;
  std::vector<Blob> outputs_;
  std::unique_lock<std::mutex> lock_;
};

const Blob& RequireBlob(const CheckedNet& net, const CheckedOperator& op, BlobId id,
                        const BlobTable& blobs) {
  const Blob& blob = blobs.Read(id);
  if (blob.empty())
    Fail(net.Message(op.index, {}, "the blob " + Quoted(net.name(id)) + kNotWrittenOnThisPath));
  return blob;
}

}  // namespace

void AddRuntimeKernel(Registry& registry, std::string type, void (*kernel)(RuntimeCall&)) {
  registry.AddDynamicKernel(std::move(type), DeviceType::kCpu, [kernel](DynamicCall& call) {
    kernel(dynamic_cast<RuntimeCall&>(call));
  });
}

bool IsTaken(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs) {
  if (op.jump->when == Jump::When::kAlways) return true;
  if (op.jump->when == Jump::When::kInputExists) return !blobs.Read(op.inputs[0]).empty();
  const Blob& blob = RequireBlob(net, op, op.inputs[0], blobs);
  if (!blob.is_tensor() || blob.tensor().dtype() != DType::kBool || blob.tensor().size() != 1) {
    const std::array specs = {blob.is_tensor() ? blob.tensor().spec() : NotATensor()};
    Fail(net.Message(op.index, specs, "the condition must be one bool"));
  }
  return !*blobs.ReadValues(op.inputs[0]).data<bool>();
}

void RunDynamicOperator(const CheckedNet& net, const CheckedOperator& op, BlobTable& blobs,
                        DeviceQueues& queues) {
  std::vector<TensorSpec> specs;
  for (const BlobId input : op.inputs) {
    const Blob& blob = RequireBlob(net, op, input, blobs);
    specs.push_back(blob.is_tensor() ? blob.tensor().spec() : NotATensor());
  }
  try {
    CheckInputDTypes(*op.schema, specs);
    const DeviceScope scope(op.device);
    Call call(net, op, specs, blobs, queues);
    op.kernel->dynamic(call);
    if (!op.device.is_cpu()) queues[op.device].gpu->CheckLaunch();
    call.Commit();
  } catch (...) {
    net.Rethrow(op.index, specs);
  }
}

}  // namespace doppio
