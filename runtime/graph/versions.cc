#include "doppio/runtime/graph/versions.h"

#include "doppio/runtime/graph/control_flow.h"

namespace doppio {

void FreshNames::Avoid(const Net& net) { taken_.merge(BlobVersions(net).names.taken_); }

std::string FreshNames::Take(const std::string& wish) {
  std::string name = wish;
  while (!taken_.insert(name).second) name = StrCat(wish, '_', ++tries_[wish] + 1);
  return name;
}

BlobVersions::BlobVersions(const Net& traced)
    : net(traced), reads(net.operators.size()), writes(net.operators.size()) {
  const auto add = [&](const std::string& blob, int writer) {
    std::vector<int>& earlier = of_blob[blob];
    if (!earlier.empty()) versions[earlier.back()].overwriter = writer;
    versions.push_back({blob, writer});
    names.Avoid(blob);
    return earlier.emplace_back(static_cast<int>(versions.size()) - 1);
  };
  const auto latest = [&](const std::string& blob) {
    return of_blob.contains(blob) ? of_blob[blob].back() : add(blob, -1);
  };
  for (int index = 0; index < std::ssize(net.operators); ++index) {
    const Operator& op = net.operators[index];
    Strings read = op.inputs;
    Strings written = op.outputs;
    if (HoldsNets(op)) {
      for (const Operator& inner : Flatten({.operators = {op}}).net.operators) {
        read.insert(read.end(), inner.inputs.begin(), inner.inputs.end());
        written.insert(written.end(), inner.outputs.begin(), inner.outputs.end());
      }
      read.insert(read.end(), written.begin(), written.end());
    }
    for (const std::string& blob : read) {
      const int version = reads[index].emplace_back(latest(blob));
      versions[version].readers.push_back(index);
    }
    for (const std::string& blob : written) writes[index].push_back(add(blob, index));
  }
  for (const Strings* blobs : {&net.external_inputs, &net.external_outputs}) {
    for (const std::string& blob : *blobs) latest(blob);
  }
}

}  // namespace doppio
