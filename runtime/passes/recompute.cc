// The gradient of a batch norm and a Relu reads the norm's input, and of the Relu's output only its
// sign, which follows from that input. Working it out again saves two passes in seven.

#include <algorithm>
#include <optional>
#include <unordered_map>
#include <utility>

#include "doppio/core/backend/abilities.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/fuse_groups.h"
#include "doppio/runtime/passes/inline_input.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// An operand that is this many times smaller than the loop comes from the cache.
constexpr int64_t kSmallerBy = 32;

class Recomputer {
 public:
  explicit Recomputer(Graph& graph) : graph_(graph), uses_(graph), counts_(uses_.Counts()) {
    for (const Graph::Output& output : graph.outputs)
      overwritten_at_[output.blob] = uses_.producer(graph.root_id(output.value));
  }

  void Run() {
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (!IsPlainLoop(graph_.nodes[n])) continue;
      for (const ValueId value : std::vector(graph_.nodes[n].inputs)) TryToRecompute(n, value);
    }
    std::erase_if(graph_.nodes,
                  [](const Node& node) { return IsPlainLoop(node) && node.outputs.empty(); });
  }

 private:
  static bool IsPlainLoop(const Node& node) {
    return node.is<Loop>() && AbilitiesOf(node.device).free_instructions > 0 && !node.left_alone &&
           node.inputs.size() <= kMaxFusedOperands;
  }

  void CountUses(const Node& node, int change) {
    for (const ValueId input : node.inputs) counts_[graph_.root_id(input)] += change;
  }

  // The part of a value's producer that computes it, in the domain of a reader with this map.
  std::optional<Node> SliceFor(ValueId value, const AxisMap& map, int64_t size) const {
    if (uses_.producer(value) < 0 || !IsPlainLoop(graph_.nodes[uses_.producer(value)]))
      return std::nullopt;
    Node slice = graph_.nodes[uses_.producer(value)];
    Loop& loop = slice.loop();
    if (graph_.values[value].spec.size() != size || NumElements(loop.domain) != size)
      return std::nullopt;
    const size_t index = std::ranges::find(slice.outputs, value) - slice.outputs.begin();
    AxisMap pairing(loop.domain.size(), kNoAxis);
    for (size_t d = 0; d < map.size(); ++d) {
      if (map[d] != kNoAxis) pairing[loop.outputs[index][d]] = map[d];
    }
    loop.program.results = {loop.program.results[index]};
    PruneNode(slice);
    if (!loop.affines.empty() || slice.is_indexed() ||
        Cost(loop.program) > AbilitiesOf(slice.device).free_instructions)
      return std::nullopt;
    for (AxisMap& input : loop.inputs) input = Compose(input, pairing);
    return slice;
  }

  // Whether node n moves fewer bytes with the slice in place of its value.
  bool Pays(int n, ValueId value, const Node& slice) const {
    const Node& reader = graph_.nodes[n];
    const TensorSpec& spec = graph_.values[value].spec;
    size_t added = 0;
    for (size_t i = 0; i < slice.inputs.size(); ++i) {
      if (FindInput(graph_, reader, slice.inputs[i], slice.loop().inputs[i]) < reader.inputs.size())
        continue;
      // State that is read after its new value is there cannot be updated in place.
      const Value& root = graph_.root(slice.inputs[i]);
      const auto overwrite = overwritten_at_.find(root.blob);
      if (root.source == Value::Source::kBlob && overwrite != overwritten_at_.end() &&
          overwrite->second <= n)
        return false;
      const TensorSpec& operand = graph_.values[slice.inputs[i]].spec;
      if (operand.size() * kSmallerBy > spec.size()) added += operand.bytes();
    }
    // For its only reader the value need not be stored either, and no more memory stays alive.
    return (added == 0 || (counts_[value] == 1 && added <= spec.bytes())) &&
           reader.inputs.size() + reader.outputs.size() + slice.inputs.size() <=
               kMaxFusedOperands &&
           reader.loop().program.code.size() + slice.loop().program.code.size() <= kMaxInstructions;
  }

  void StopStoring(ValueId value) {
    Node& producer = graph_.nodes[uses_.producer(value)];
    const auto index = std::ranges::find(producer.outputs, value) - producer.outputs.begin();
    CountUses(producer, -1);
    producer.outputs.erase(producer.outputs.begin() + index);
    producer.loop().outputs.erase(producer.loop().outputs.begin() + index);
    producer.loop().program.results.erase(producer.loop().program.results.begin() + index);
    PruneNode(producer);
    CountUses(producer, 1);
  }

  void TryToRecompute(int n, ValueId value) {
    Node& reader = graph_.nodes[n];
    const int64_t size = NumElements(reader.loop().domain);
    if (size < kSmallerBy || std::ranges::count(reader.inputs, value) != 1) return;
    const size_t input = std::ranges::find(reader.inputs, value) - reader.inputs.begin();
    if (IsIndexed(reader.loop().inputs[input])) return;
    const std::optional<Node> slice = SliceFor(value, reader.loop().inputs[input], size);
    if (!slice || !Pays(n, value, *slice)) return;
    CountUses(reader, -1);
    InlineInput(graph_, reader, input, *slice);
    CountUses(reader, 1);
    if (counts_[value] == 0) StopStoring(value);
    if (const int op = graph_.values[value].op; op >= 0 && !reader.operators.empty()) {
      graph_.notes.push_back({Graph::Note::Topic::kRewritten, op,
                              "computed again, to save a read, for", reader.operators.back()});
    }
  }

  Graph& graph_;
  const Uses uses_;
  std::vector<int> counts_;  // Of each root's uses, as they change.
  std::unordered_map<BlobId, int> overwritten_at_;
};

}  // namespace

void Recompute(Graph& graph) { Recomputer(graph).Run(); }

}  // namespace doppio
