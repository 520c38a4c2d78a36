#include "doppio/runtime/transforms/quantize/dataflow.h"

#include <utility>

#include "doppio/runtime/runner.h"

namespace doppio::quantize {
namespace {

// Undefined unless the operator is a plain fill.
Tensor Filled(const Net& net, const Operator& op) {
  if (!op.inputs.empty() || (op.type != "ConstantFill" && op.type != "GivenTensorFill")) return {};
  Workspace filled;
  RunInitNet({.operators = {op}, .file = net.file}, filled, {.device = kCpu});
  return filled.Fetch(op.outputs[0]);
}

}  // namespace

Dataflow::Dataflow(BlobVersions traced, const Workspace& weights, const NamedTensors& feeds)
    : net(traced.net),
      reads(std::move(traced.reads)),
      writes(std::move(traced.writes)),
      names(std::move(traced.names)) {
  for (const BlobVersion& version : traced.versions) versions.push_back({version});
  const auto last = [&](const std::string& blob) -> Version& {
    return versions[traced.of_blob.at(blob).back()];
  };
  for (const std::string& blob : DefaultOutputs(net)) last(blob).is_result = true;
  for (Version& version : versions) {
    const std::string& blob = version.blob;
    if (version.writer >= 0) {
      version.constant = Filled(net, net.operators[version.writer]);
    } else if (feeds.contains(blob)) {
      version.is_fed = !version.readers.empty() || version.is_result;
    } else if (weights.Has(blob) && version.overwriter >= 0) {
      last(blob).is_result = true;
    } else if (weights.Has(blob) && weights.Get(blob).is_tensor()) {
      version.constant = weights.Fetch(blob);
    }
  }
  for (const auto& feed : feeds) names.Avoid(feed.first);
}

}  // namespace doppio::quantize
