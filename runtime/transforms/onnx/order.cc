#include "doppio/runtime/transforms/onnx/order.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace doppio::onnx {
namespace {

// The node's inputs, and the names that the graphs inside it take from around them.
std::vector<std::string_view> Reads(const NodeDef& node) {
  std::vector<std::string_view> names(node.inputs.begin(), node.inputs.end());
  for (const AttributeDef& attribute : std::views::values(node.attributes)) {
    if (attribute.graph == nullptr) continue;
    const GraphDef& graph = *attribute.graph;
    std::unordered_set<std::string_view> own;
    for (const ValueDef& input : graph.inputs) own.insert(input.name);
    for (const TensorDef& initializer : graph.initializers) own.insert(initializer.name);
    for (const NodeDef& inner : graph.nodes) own.insert(inner.outputs.begin(), inner.outputs.end());
    const auto read = [&](std::string_view name) {
      if (!own.contains(name)) names.push_back(name);
    };
    for (const NodeDef& inner : graph.nodes) std::ranges::for_each(Reads(inner), read);
    for (const ValueDef& output : graph.outputs) read(output.name);
  }
  return names;
}

}  // namespace

std::vector<const NodeDef*> InOrder(const GraphDef& graph) {
  std::unordered_map<std::string_view, const NodeDef*> writers;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& output : node.outputs) writers.emplace(output, &node);
  }
  writers.erase("");
  struct Visit {
    const NodeDef* node;
    bool is_over;
  };
  std::vector<Visit> visits;
  for (const NodeDef& node : std::views::reverse(graph.nodes)) visits.push_back({&node, false});
  std::unordered_set<const NodeDef*> seen;
  std::vector<const NodeDef*> order;
  while (!visits.empty()) {
    const auto [node, is_over] = visits.back();
    visits.pop_back();
    if (is_over) order.push_back(node);
    if (!seen.insert(node).second) continue;
    visits.push_back({node, true});
    for (const std::string_view name : Reads(*node)) {
      if (const auto writer = writers.find(name); writer != writers.end())
        visits.push_back({writer->second, false});
    }
  }
  return order;
}

}  // namespace doppio::onnx
