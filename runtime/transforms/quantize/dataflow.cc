#include "doppio/runtime/transforms/quantize/dataflow.h"

#include <map>

#include "doppio/runtime/runner.h"

namespace doppio::quantize {
namespace {

// A net inside an operator may skip a write, so it also needs what the blob held before.
void AddInnerBlobs(const Operator& op, Strings& read, Strings& written) {
  if (op.type == "Gradient") return;  // Its net only describes the forward operator.
  for (const auto& [name, value] : op.arguments) {
    std::vector<ArgumentValue::NetPointer> nets;
    if (value.kind() == ArgumentKind::kNet) nets = {value.as<ArgumentValue::NetPointer>()};
    if (value.kind() == ArgumentKind::kNets) nets = value.as<decltype(nets)>();
    for (const auto& net : nets) {
      read.insert(read.end(), op.outputs.begin(), op.outputs.end());
      for (const Operator& inner : net->operators) {
        read.insert(read.end(), inner.inputs.begin(), inner.inputs.end());
        read.insert(read.end(), inner.outputs.begin(), inner.outputs.end());
        written.insert(written.end(), inner.outputs.begin(), inner.outputs.end());
        AddInnerBlobs(inner, read, written);
      }
    }
  }
}

bool IsConstantFill(const Operator& op) {
  return op.inputs.empty() && (op.type == "ConstantFill" || op.type == "GivenTensorFill");
}

}  // namespace

Dataflow::Dataflow(const Net& traced)
    : net(traced), reads(net.operators.size()), writes(net.operators.size()) {
  std::map<std::string, int> latest;
  const auto current = [&](const std::string& blob) {
    const auto [entry, is_new] = latest.emplace(blob, std::ssize(versions));
    if (is_new) versions.push_back({.blob = blob});
    return entry->second;
  };
  for (int op = 0; op < std::ssize(net.operators); ++op) {
    Strings read = net.operators[op].inputs;
    Strings written = net.operators[op].outputs;
    AddInnerBlobs(net.operators[op], read, written);
    for (const std::string& blob : read)
      versions[reads[op].emplace_back(current(blob))].readers.push_back(op);
    for (const std::string& blob : written) {
      writes[op].push_back(latest[blob] = static_cast<int>(versions.size()));
      versions.push_back({.blob = blob, .writer = op});
    }
  }
  for (const std::string& blob : DefaultOutputs(net)) versions[current(blob)].is_result = true;
  for (const Version& version : versions) names_.insert(version.blob);
}

Dataflow::Dataflow(const Net& float_net, const Workspace& weights, const NamedTensors& feeds)
    : Dataflow(float_net) {
  std::map<std::string, Version*> latest;
  for (Version& version : versions) {
    version.is_fed = version.writer < 0 && feeds.contains(version.blob);
    latest[version.blob] = &version;
  }
  FindConstants(weights);
  for (Version& version : versions) {
    Version& last = *latest[version.blob];
    if (version.writer >= 0 || &last == &version || version.is_fed || !weights.Has(version.blob))
      continue;
    version.constant = {};
    last.is_result = true;
  }
  for (const auto& feed : feeds) names_.insert(feed.first);
}

void Dataflow::FindConstants(const Workspace& weights) {
  for (Version& version : versions) {
    if (version.writer < 0) {
      if (!version.is_fed && weights.Has(version.blob) && weights.Get(version.blob).is_tensor())
        version.constant = weights.Fetch(version.blob);
    } else if (IsConstantFill(net.operators[version.writer])) {
      Workspace filled;
      RunInitNet({.operators = {net.operators[version.writer]}, .file = net.file}, filled,
                 {.device = kCpu});
      version.constant = filled.Fetch(version.blob);
    }
  }
}

std::string Dataflow::NewName(const std::string& stem) {
  std::string name = stem;
  for (int n = 2; !names_.insert(name).second; ++n) name = StrCat(stem, '_', n);
  return name;
}

}  // namespace doppio::quantize
