#include "doppio/runtime/transforms/gradients/history.h"

#include "doppio/runtime/transforms/gradients/names.h"

namespace doppio {

History::History(const Net& net) {
  const auto add = [&](const std::string& blob, int writer) {
    std::vector<int>& earlier = of_blob[blob];
    if (!earlier.empty()) versions[earlier.back()].overwriter = writer;
    versions.push_back({blob, writer});
    return earlier.emplace_back(static_cast<int>(versions.size()) - 1);
  };
  for (const std::string& blob : net.external_inputs) {
    if (!of_blob.contains(blob)) add(blob, -1);
  }
  for (const Operator& outer : net.operators) {
    const Operator op = WithInnerBlobs(outer);
    const int index = static_cast<int>(operators.size());
    Access& access = operators.emplace_back();
    for (const std::string& blob : op.inputs) {
      access.inputs.push_back(of_blob.contains(blob) ? of_blob[blob].back() : add(blob, -1));
    }
    for (const std::string& blob : op.outputs) access.outputs.push_back(add(blob, index));
  }
}

}  // namespace doppio
