// Products of one input, such as queries, keys and values, become one with all their columns.

#include <algorithm>
#include <map>

#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

// Every part then starts on a boundary that suits any kernel.
constexpr int64_t kJoinedUnit = 16;

class ProductJoiner {
 public:
  explicit ProductJoiner(Graph& graph) : graph_(graph), uses_(graph) {}

  // The joined product takes the place of the first, and its weights are derived before it.
  void Run() {
    std::map<int, std::vector<int>> siblings;  // By the first of them.
    std::multimap<ValueId, int> firsts;        // By the root that they read.
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (!CanJoin(graph_.nodes[n])) continue;
      const ValueId x = graph_.nodes[n].inputs[0];
      const auto [begin, end] = firsts.equal_range(graph_.root_id(x));
      const auto first = std::find_if(begin, end, [&](const auto& entry) {
        return AreAlike(graph_.nodes[entry.second], graph_.nodes[n]);
      });
      siblings[(first != end ? first : firsts.emplace(graph_.root_id(x), n))->second].push_back(n);
    }
    std::erase_if(siblings, [](const auto& entry) { return entry.second.size() < 2; });
    if (siblings.empty()) return;

    std::vector<Node> nodes;
    is_placed_.resize(graph_.nodes.size());
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (siblings.contains(n)) Join(siblings[n], nodes);
      if (!is_placed_[n]) nodes.push_back(graph_.nodes[n]);
      is_placed_[n] = true;
    }
    graph_.nodes = std::move(nodes);
    RemoveDeadNodes(graph_);
  }

 private:
  enum Input : uint8_t { kX, kWeights, kShifts, kInputs };

  int64_t ColumnsOf(const Node& product) const {
    return graph_.values[product.outputs[0]].spec.shape.back();
  }

  // The kernel that packs the product's weights, if there is one.
  const Node* PackerOf(const Node& product) const {
    const int n = uses_.producer(graph_.root_id(product.inputs[kWeights]));
    return n >= 0 && graph_.nodes[n].is<KernelWork>() && graph_.nodes[n].is_derived
               ? &graph_.nodes[n]
               : nullptr;
  }

  // The view, if the rows of its root were `pitch` apart and began at `first`. Nothing if it runs
  // from one row into the next.
  static std::optional<Value> InWiderRows(Value view, int64_t columns, int64_t pitch,
                                          int64_t first) {
    int64_t reach = view.offset % columns;
    view.offset = view.offset / columns * pitch + view.offset % columns + first;
    for (int d = 0; d < view.spec.rank(); ++d) {
      int64_t& stride = view.strides[d];
      if (stride % columns == 0) {
        stride = stride / columns * pitch;
      } else if (view.spec.shape[d] > 1) {
        reach += stride * (view.spec.shape[d] - 1);
        if (stride < 0 || reach >= columns) return std::nullopt;
      }
    }
    return view;
  }

  // Its readers must take their views with wider rows.
  bool CanJoin(const Node& node) const {
    const bool is_plain =
        (node.runs("_FC") && node.inputs.size() == kInputs) || node.runs("_NarrowFC");
    const auto is_weight = [&](ValueId id) { return graph_.IsWeight(id); };
    if (!is_plain || node.is_derived ||
        !std::all_of(node.inputs.begin() + kWeights, node.inputs.end(), is_weight))
      return false;
    const ValueId y = node.outputs[0];
    const int64_t columns = ColumnsOf(node);
    const auto takes_it = [&](const Uses::Read& read) {
      const Node& reader = graph_.nodes[read.node];
      const std::optional<Value> view =
          InWiderRows(graph_.values[reader.inputs[read.input]], columns, 2 * columns, 0);
      return view && view->spec.dtype == graph_.values[y].spec.dtype &&
             AcceptsLayout(reader, false, read.input, view->spec, view->strides);
    };
    return columns % kJoinedUnit == 0 && !uses_.is_output(y) && graph_.values[y].is_contiguous() &&
           std::ranges::all_of(uses_.reads(y), takes_it);
  }

  bool AreAlike(const Node& a, const Node& b) const {
    const auto dtype = [&](ValueId id) { return graph_.values[id].spec.dtype; };
    return graph_.SameElements(a.inputs[kX], b.inputs[kX]) &&
           std::ranges::equal(a.inputs, b.inputs, {}, dtype, dtype) &&
           (PackerOf(a) == nullptr) == (PackerOf(b) == nullptr) &&
           a.kernel()->def->arguments == b.kernel()->def->arguments;
  }

  // Adds what computes a weight, if that has not been reached yet.
  void PlaceSourcesOf(ValueId weight, std::vector<Node>& nodes) {
    const int n = uses_.producer(graph_.root_id(weight));
    if (n < 0 || is_placed_[n]) return;
    is_placed_[n] = true;
    for (const ValueId input : graph_.nodes[n].inputs) PlaceSourcesOf(input, nodes);
    nodes.push_back(graph_.nodes[n]);
  }

  ValueId Stacked(const Node& like, std::vector<ValueId> parts, std::vector<Node>& nodes) {
    Value whole = {
        .spec = graph_.values[parts[0]].spec, .device = like.device, .op = like.operators[0]};
    whole.spec.shape[0] = 0;
    for (const ValueId part : parts) {
      whole.spec.shape[0] += graph_.values[part].spec.shape[0];
      PlaceSourcesOf(part, nodes);
    }
    return graph_
        .Append({.device = like.device,
                 .inputs = std::move(parts),
                 .outputs = {graph_.AddRoot(std::move(whole))},
                 .operators = like.operators,
                 .work = Concatenation{0},
                 .is_derived = true},
                nodes)
        .outputs[0];
  }

  void Join(const std::vector<int>& members, std::vector<Node>& nodes) {
    Node joined = graph_.nodes[members[0]];
    const Node* packer = PackerOf(joined);
    std::vector<std::vector<ValueId>> stacks(joined.inputs.size());
    int64_t pitch = 0;
    int64_t packed_size = 0;
    for (const int n : members) {
      const Node& product = graph_.nodes[n];
      for (size_t i = kWeights; i < stacks.size(); ++i)
        stacks[i].push_back(i == kWeights && packer != nullptr ? PackerOf(product)->inputs[0]
                                                               : product.inputs[i]);
      pitch += ColumnsOf(product);
      packed_size += graph_.values[product.inputs[kWeights]].spec.size();
      is_placed_[n] = true;
      if (n == members[0]) continue;
      joined.operators.insert(joined.operators.end(), product.operators.begin(),
                              product.operators.end());
      graph_.notes.push_back({Graph::Note::Topic::kRewritten, product.operators[0],
                              "joined into one product with", joined.operators[0]});
    }
    const Node& first = graph_.nodes[members[0]];
    for (size_t i = kWeights; i < stacks.size(); ++i)
      joined.inputs[i] = Stacked(first, std::move(stacks[i]), nodes);
    if (packer != nullptr) {
      Node pack = *packer;
      Value packed = {.spec = {graph_.values[pack.outputs[0]].spec.dtype, {packed_size}},
                      .device = pack.device,
                      .op = pack.operators[0]};
      pack.inputs[0] = joined.inputs[kWeights];
      pack.outputs[0] = graph_.AddRoot(std::move(packed));
      joined.inputs[kWeights] = graph_.Append(std::move(pack), nodes).outputs[0];
    }

    Value y = {.spec = graph_.values[first.outputs[0]].spec,
               .device = first.device,
               .op = first.operators[0]};
    y.spec.shape.back() = pitch;
    joined.outputs[0] = graph_.AddRoot(std::move(y));
    int64_t column = 0;
    for (const int n : members) {
      const int64_t columns = ColumnsOf(graph_.nodes[n]);
      for (const Uses::Read& read : uses_.reads(graph_.nodes[n].outputs[0])) {
        ValueId& input = graph_.nodes[read.node].inputs[read.input];
        Value view = InWiderRows(graph_.values[input], columns, pitch, column).value();
        input = graph_.AddView(joined.outputs[0], std::move(view.spec), std::move(view.strides),
                               view.offset);
        graph_.values[input].blob = view.blob;
      }
      column += columns;
    }
    nodes.push_back(std::move(joined));
  }

  Graph& graph_;
  const Uses uses_;
  std::vector<bool> is_placed_;
};

}  // namespace

void JoinProducts(Graph& graph) { ProductJoiner(graph).Run(); }

}  // namespace doppio
