#include "doppio/operators/distributed/exchange.h"

#include <iomanip>
#include <utility>
#include <vector>

#include "doppio/core/world/world.h"
#include "doppio/operators/builtin.h"

namespace doppio {
namespace {

constexpr const char* kNcclExchange = "_NcclExchange";
constexpr const char* kHostExchange = "_HostExchange";

Collective CollectiveOf(const OpContext& op) {
  return {.kind = static_cast<Collective::Kind>(op.arg<int>("kind")),
          .dtype = op.input(0).dtype,
          .count = static_cast<size_t>(op.input(0).size()),
          .root = op.arg<int>("root")};
}

std::vector<TensorSpec> ExchangedSpec(const OpContext& op) {
  const TensorSpec& x = op.input(0);
  if (CollectiveOf(op).kind != Collective::Kind::kGather) return {x};
  return {WithRows(x, NumElements({RowsOf(x), World::Join().size()}))};
}

Schema ExchangeSchema(std::string type) {
  return Schema(std::move(type))
      .Input("X")
      .Output("Y")
      .Arg("kind", 0, "")
      .Arg("root", 0, "")
      .Arg("description", std::string(), "")
      .Shapes(ExchangedSpec)
      .InPlace(0, 0)
      .HasEffect();
}

Kernel PrepareOnHost(KernelSetup& setup) {
  return [collective = CollectiveOf(setup),
          description = setup.arg<std::string>("description")](const KernelCall& call) {
    World::Join().Run(description, collective, call.inputs[0], call.outputs[0]);
  };
}

// The executor compares the descriptions, once for all the steps of a CUDA Graph.
Kernel PrepareOnNccl(KernelSetup& setup) {
  return [collective = CollectiveOf(setup),
          nccl = World::Join().Nccl(setup.device())](const KernelCall& call) {
    nccl->Queue(collective, call.inputs[0], call.outputs[0], call.stream);
  };
}

}  // namespace

Part Exchange(Composer& op, const Part& part, Collective::Kind kind, int root,
              const std::string& description) {
  const bool has_nccl = World::Join().Nccl(op.device()) != nullptr;
  if (!has_nccl && World::Join().size() == 1) {
    const bool adds_dimension = kind == Collective::Kind::kGather && part.rank() == 0;
    return adds_dimension ? op.Reshape(part, {1}) : part;
  }
  const Part result =
      op.Add(has_nccl ? kNcclExchange : kHostExchange, {part},
             {{"kind", static_cast<int>(kind)}, {"root", root}, {"description", description}});
  // It goes back to the GPU whole, rather than a slice at a time.
  return has_nccl || op.device().is_cpu() ? result : op.Add("Copy", {result});
}

std::string DescribeFully(const TensorSpec& spec) {
  std::string text = StrCat(spec);
  const auto& [scales, zero_points, axis] = spec.quantization;
  for (size_t i = 0; i < scales.size(); ++i) {
    text += StrCat(std::setprecision(9), " (scale ", scales[i], ", zero ", zero_points[i], ')');
  }
  return text;
}

TensorSpec WithRows(TensorSpec spec, int64_t rows) {
  Require(spec.quantization.axis != 0, "cannot join tensors along the axis of their scales");
  if (spec.rank() == 0) spec.shape = {1};
  spec.shape[0] = rows;
  return spec;
}

DOPPIO_OPERATORS(exchange, registry) {
  registry.Add(ExchangeSchema(kHostExchange).RunsOn(DeviceType::kCpu));
  registry.AddKernel(kHostExchange, DeviceType::kCpu, PrepareOnHost);
  registry.Add(ExchangeSchema(kNcclExchange).Collective("description"));
  registry.AddKernel(kNcclExchange, DeviceType::kCuda, PrepareOnNccl);
}

}  // namespace doppio
