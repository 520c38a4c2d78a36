#include "doppio/core/backend/evaluate.h"

#include "doppio/core/backend/backend.h"
#include "doppio/core/base/integers.h"
#include "doppio/core/expr/lower.h"
#include "doppio/core/loop/layout.h"

namespace doppio {
namespace {

std::vector<Placement> Placements(const std::vector<Tensor>& tensors) {
  std::vector<Placement> placements;
  placements.reserve(tensors.size());
  for (const Tensor& tensor : tensors)
    placements.push_back({&tensor.spec(), &tensor.strides(), AlignmentOf(tensor.raw_data())});
  return placements;
}

std::vector<void*> Addresses(const std::vector<Tensor>& tensors) {
  std::vector<void*> addresses;
  addresses.reserve(tensors.size());
  for (const Tensor& tensor : tensors) addresses.push_back(tensor.raw_data());
  return addresses;
}

std::vector<DType> Storage(const std::vector<Tensor>& tensors) {
  std::vector<DType> storage;
  storage.reserve(tensors.size());
  for (const Tensor& tensor : tensors) storage.push_back(StorageOf(tensor.dtype()));
  return storage;
}

}  // namespace

int32_t RunKernel(const Kernel& kernel, const Reservations& reserved,
                  const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  const Device device = reserved.device();
  // One block holds the scratch memory, then the counters, then the status word.
  const int64_t scratch_bytes = RoundUp(static_cast<int64_t>(reserved.scratch_bytes()), kAlignment);
  const size_t word_bytes = (reserved.counters() + 1) * sizeof(int32_t);
  const std::shared_ptr<void> block = Allocate(device, scratch_bytes + word_bytes);
  auto* counters =
      reinterpret_cast<uint32_t*>(static_cast<std::byte*>(block.get()) + scratch_bytes);
  auto* status = reinterpret_cast<int32_t*>(counters + reserved.counters());
  ZeroBytes(counters, device, word_bytes, nullptr);

  kernel({Addresses(inputs).data(), Addresses(outputs).data(), block.get(), counters, status,
          nullptr, Storage(inputs), Storage(outputs)});
  if (device.is_cpu()) return *status;
  int32_t code = 0;
  GetGpu(device.index).CheckLaunch();
  GetGpu(device.index).Download(&code, status, sizeof(code), nullptr);
  return code;
}

int32_t RunLoop(const Loop& loop, const std::vector<Tensor>& inputs,
                const std::vector<Tensor>& outputs) {
  if (NumElements(loop.domain) == 0) return 0;
  const DeviceScope scope(outputs[0].device());
  Reservations reserved(outputs[0].device(), 0);
  const Kernel kernel = PrepareLoop(Bind(loop, Placements(inputs), Placements(outputs)), reserved);
  return RunKernel(kernel, reserved, inputs, outputs);
}

void CopyElements(const Tensor& from, const Tensor& to) {
  RunLoop(CopyLoop(from.dtype(), from.shape()), {from}, {to});
}

Tensor Evaluate(const Expr& expression, Device device) {
  std::vector<const char*> causes = {""};
  const Lowered lowered = Lower({expression}, 0, [&](const char* cause) {
    causes.push_back(cause);
    return static_cast<int32_t>(causes.size()) - 1;
  });
  std::vector<Tensor> locals;
  locals.reserve(lowered.locals.size());
  for (const auto& [spec, constant, reshapes] : lowered.locals) {
    locals.push_back(constant.defined() ? constant.To(device)
                     : reshapes >= 0    ? locals[reshapes].View(spec, ContiguousStrides(spec.shape))
                                        : Tensor(spec, device));
  }
  const auto pick = [&](const std::vector<int>& operands) {
    std::vector<Tensor> tensors;
    tensors.reserve(operands.size());
    for (const int operand : operands) tensors.push_back(locals[operand]);
    return tensors;
  };
  for (const Lowered::Stage& stage : lowered.stages) {
    const int32_t status = RunLoop(stage.loop, pick(stage.inputs), pick(stage.outputs));
    Require(status == 0, causes.at(status));
  }
  return locals[lowered.results[0]];
}

}  // namespace doppio
