#include <algorithm>
#include <bit>
#include <optional>
#include <unordered_map>
#include <utility>

#include "doppio/core/backend/abilities.h"
#include "doppio/core/expr/node.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/runtime/graph/expand.h"
#include "doppio/runtime/graph/expressions.h"
#include "doppio/runtime/graph/uses.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {
namespace {

enum LayerInput : uint8_t { kData, kFilter, kBias, kResidual };

// What is done to a layer's result: y * scale + shift, then + residual, then the clamp.
struct Epilogue {
  std::vector<ValueId> operands{};  // The inputs of `scale` and `shift`; the first is the bias.
  std::optional<Expr> scale{};
  std::optional<Expr> shift{};  // With the bias in it.
  ValueId residual = -1;
  bool relu = false;
  std::optional<float> ceiling{};
};

// x itself. If its magnitude passes `limit`, the loop divides by zero, which is how it tells.
Expr Bounded(const Expr& x, double limit) {
  return x * Cast(1 / Cast(Abs(x) <= limit, DType::kInt32), x.dtype());
}

// Reads one loop as more of an epilogue.
class LayerMatcher {
 public:
  LayerMatcher(Graph& graph, const Node& node, ValueId result, Epilogue epilogue)
      : graph_(graph), node_(node), result_(graph.values[result]), epilogue_(std::move(epilogue)) {}

  std::optional<Epilogue> Match() && {
    const Loop& loop = node_.loop();
    const Value& output = graph_.values[node_.outputs[0]];
    if (output.spec.dtype != result_.spec.dtype || output.spec.size() != result_.spec.size())
      return {};
    steps_ = StepsInDomain(output.strides, loop.outputs[0], loop.domain.size());
    return Follow(loop.program.results[0]) ? std::optional(std::move(epilogue_)) : std::nullopt;
  }

 private:
  // It looks past the casts between halves and float32. The kernel rounds only once.
  const Instruction& at(int32_t index) const {
    const Instruction& instruction = node_.code()[index];
    if (instruction.primitive != Primitive::kCast) return instruction;
    const DTypeSet both = {instruction.dtype, node_.code()[instruction.args[0]].dtype};
    return both == DTypeSet{result_.spec.dtype, Widened(result_.spec.dtype)}
               ? at(instruction.args[0])
               : instruction;
  }
  ValueId Loaded(int32_t index) const {
    return at(index).primitive == Primitive::kLoad ? node_.inputs[at(index).immediate] : -1;
  }
  Strides StepsOf(int32_t load) const {
    return StepsInDomain(graph_.values[Loaded(load)].strides,
                         node_.loop().inputs[at(load).immediate], steps_.size());
  }
  bool ReadsResult(int32_t index) const {
    if (index < 0 || Loaded(index) >= 0)
      return index >= 0 && graph_.root_id(Loaded(index)) == result_.root;
    return std::ranges::any_of(at(index).args, [&](int32_t arg) { return ReadsResult(arg); });
  }

  bool Follow(int32_t index) {
    const Instruction& instruction = at(index);
    if (Widened(instruction.dtype) != Widened(result_.spec.dtype)) return false;
    if (Loaded(index) >= 0)
      return graph_.values[Loaded(index)].offset == 0 && StepsOf(index) == steps_;
    const auto [a, b, c] = instruction.args;
    if (b < 0 || c >= 0 || ReadsResult(a) == ReadsResult(b)) return false;
    const bool is_left = ReadsResult(a);
    if (!Follow(is_left ? a : b)) return false;
    const int32_t other = is_left ? b : a;
    const Primitive primitive = instruction.primitive;
    if (primitive == Primitive::kMax || primitive == Primitive::kMin)
      return Clamp(primitive, at(other));
    if (epilogue_.relu || epilogue_.ceiling || epilogue_.residual >= 0) return false;
    if (const std::optional<Expr> factor = ByChannel(other))
      return Fold(primitive, is_left, *factor);
    if (primitive != Primitive::kAdd || Loaded(other) < 0 ||
        at(other).dtype != result_.spec.dtype || StepsOf(other) != steps_)
      return false;
    epilogue_.residual = graph_.AddView(Loaded(other), result_.spec, result_.strides, 0);
    return true;
  }

  bool Clamp(Primitive primitive, const Instruction& bound) {
    if (bound.primitive != Primitive::kConstant) return false;
    if (primitive == Primitive::kMax) return bound.immediate == 0 && (epilogue_.relu = true);
    const auto ceiling = std::bit_cast<float>(static_cast<uint32_t>(bound.immediate));
    if (bound.dtype != DType::kFloat32 || !(ceiling > 0) || epilogue_.ceiling) return false;
    epilogue_.ceiling = ceiling;
    return true;
  }

  // A constant, or a weight with one element or one for each channel.
  std::optional<Expr> ByChannel(int32_t index) {
    const DType dtype = at(index).dtype;
    if (at(index).primitive == Primitive::kConstant) {
      return Widen(Wrap(Apply(Primitive::kConstant, dtype, {}, at(index).immediate), dtype));
    }
    const ValueId id = Loaded(index);
    if (id < 0 || !graph_.IsWeight(id)) return {};
    // In a batch of one, a fed residual has one element for each channel too.
    if (graph_.root(id).steadiness == Steadiness::kUnknown &&
        graph_.values[id].spec.shape == node_.loop().domain)
      return {};
    const int64_t channels = result_.spec.shape.back();
    const Strides steps = StepsOf(index);
    int64_t stride = 0;
    for (size_t d = 0; d < steps.size(); ++d) {
      if (steps[d] == 0) continue;
      if (steps_[d] != 1 || node_.loop().domain[d] != channels) return {};
      stride = steps[d];
    }
    epilogue_.operands.push_back(graph_.AddView(id, {dtype, {channels}}, {stride}, 0));
    return Widen(InputExprs(graph_, epilogue_.operands).back());
  }

  bool Fold(Primitive primitive, bool is_left, const Expr& factor) {
    const Expr shift = epilogue_.shift.value_or(Widen(InputExprs(graph_, epilogue_.operands)[0]));
    const std::optional<Expr>& scale = epilogue_.scale;
    if (primitive == Primitive::kAdd || (primitive == Primitive::kSub && is_left)) {
      epilogue_.shift = primitive == Primitive::kAdd ? shift + factor : shift - factor;
    } else if (primitive == Primitive::kMul) {
      epilogue_.scale = scale ? *scale * factor : factor;
      epilogue_.shift = shift * factor;
    } else if (primitive == Primitive::kDiv && is_left) {
      epilogue_.scale = scale.value_or(1) / factor;
      epilogue_.shift = shift / factor;
    } else {
      return false;
    }
    return true;
  }

  Graph& graph_;
  const Node& node_;
  const Value result_;
  Epilogue epilogue_;
  Strides steps_;  // Of the result, in the loop's domain.
};

class Fuser {
 public:
  Fuser(const CheckedNet& net, Graph& graph, Folding folding)
      : net_(net), graph_(graph), folding_(folding), uses_(graph), counts_(uses_.Counts()) {}

  void Run() {
    std::vector<bool> absorbed(graph_.nodes.size());
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      for (const ValueId input : node.inputs) graph_.Resolve(input);
      if (node.kernel() != nullptr && node.kernel()->schema->linear_layer && IsPlainLayer(node)) {
        layers_[node.outputs[0]] = {n, n, {.operands = {node.inputs[kBias]}}};
      }
      absorbed[n] = TryToAbsorb(n);
    }
    // A layer moves down to the last loop that it took in, by when all that it reads is there.
    std::unordered_map<int, const Layer*> ending_at;
    for (const auto& [result, layer] : layers_) {
      if (layer.last == layer.node) continue;
      absorbed[layer.node] = true;
      ending_at[layer.last] = &layer;
    }
    graph_.ResolveAll();
    std::vector<Node> nodes;
    for (int n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (!absorbed[n]) nodes.push_back(graph_.nodes[n]);
      if (ending_at.contains(n)) Rewrite(*ending_at[n], nodes);
    }
    graph_.nodes = std::move(nodes);
  }

 private:
  struct Layer {
    int node;
    int last;
    Epilogue epilogue;
    std::vector<int> operators{};
  };

  bool IsPlainLayer(const Node& node) const {
    const TensorSpec& result = graph_.values[node.outputs[0]].spec;
    return node.inputs.size() == kResidual && !node.kernel()->def->arguments.contains("relu") &&
           graph_.values[node.inputs[kBias]].spec.dtype == result.dtype && result.size() > 0;
  }

  bool TryToAbsorb(int n) {
    const Node& node = graph_.nodes[n];
    if (!node.is<Loop>() || node.outputs.size() != 1 || node.left_alone || node.reduces() ||
        node.is_indexed() || node.loop().program.code.size() > kLongestEpilogue) {
      return false;
    }
    // Of two layers that are summed, the later takes the sum.
    std::vector<ValueId> results;
    for (const ValueId input : node.inputs) {
      const ValueId root = graph_.root_id(input);
      if (layers_.contains(root) && counts_[root] == 1) results.push_back(root);
    }
    std::ranges::sort(results, std::greater(), [&](ValueId root) { return layers_.at(root).last; });
    for (const ValueId result : results) {
      Layer& layer = layers_.at(result);
      const Node& kernel = graph_.nodes[layer.node];
      std::optional<Epilogue> epilogue = LayerMatcher(graph_, node, result, layer.epilogue).Match();
      if (!epilogue || (epilogue->ceiling && !epilogue->relu)) continue;
      if (epilogue->scale &&
          (folding_ == Folding::kShifts || !graph_.IsWeight(kernel.inputs[kFilter])))
        continue;
      if (layer.operators.size() == kMostLoopsAbsorbed) continue;
      if (epilogue->shift && !graph_.IsWeight(kernel.inputs[kBias])) continue;
      const bool folds = !epilogue->relu && epilogue->residual < 0;
      graph_.notes.push_back(
          {Graph::Note::Topic::kRewritten, node.operators[0],
           folds ? "folded, with other rounding, into the weights of" : "moved into the kernel of",
           kernel.operators[0]});
      layer.epilogue = std::move(*epilogue);
      layer.last = n;
      layer.operators.push_back(node.operators[0]);
      counts_[result] = counts_[node.outputs[0]];
      graph_.values[result].blob = graph_.values[node.outputs[0]].blob;
      graph_.Alias(node.outputs[0], result);
      return true;
    }
    return false;
  }

  ValueId Derive(const Node& layer, const std::vector<ValueId>& operands, const Expr& expression,
                 std::vector<Node>& nodes) {
    const Node like = {.device = layer.device, .operators = layer.operators, .is_derived = true};
    const auto inputs = static_cast<int>(operands.size());
    return AddLoops(
        graph_, nodes, like, Lower({expression}, inputs, [](const char*) { return kUnsafeFold; }),
        inputs, [&](int i) { return operands[i]; }, false)[0];
  }

  ValueId ScaleFilter(const Node& layer, const Epilogue& epilogue, std::vector<Node>& nodes) {
    const int packer = uses_.producer(graph_.root_id(layer.inputs[kFilter]));
    const bool is_packed = packer >= 0 && graph_.nodes[packer].is<KernelWork>();
    std::vector<ValueId> operands = epilogue.operands;
    operands.push_back(is_packed ? graph_.nodes[packer].inputs[0] : layer.inputs[kFilter]);
    const Expr filter = InputExprs(graph_, operands).back();
    const Expr& scale = *epilogue.scale;
    Shape column(filter.rank(), 1);
    column[0] = scale.spec().size();
    // With larger weights, products could overflow whose sum does not.
    const double limit = filter.dtype() == DType::kFloat16 ? 0x1p15 : 0x1p24;
    const Expr scaled =
        Cast(Bounded(Widen(filter) * Widen(Reshape(scale, column)), limit), filter.dtype());
    const ValueId folded = Derive(layer, operands, scaled, nodes);
    if (!is_packed) return folded;
    Node pack = graph_.nodes[packer];
    pack.inputs[0] = folded;
    pack.outputs[0] = graph_.AddRootLike(pack.outputs[0], pack.device);
    return graph_.Append(std::move(pack), nodes).outputs[0];
  }

  void Rewrite(const Layer& layer, std::vector<Node>& nodes) {
    const Epilogue& epilogue = layer.epilogue;
    Node node = graph_.nodes[layer.node];
    if (epilogue.scale) node.inputs[kFilter] = ScaleFilter(node, epilogue, nodes);
    if (epilogue.shift) {
      // An infinite shift that was added as such is the same in the bias.
      const Expr& shift = *epilogue.shift;
      const DType dtype = graph_.values[node.inputs[kBias]].spec.dtype;
      const double limit = dtype == DType::kFloat16 ? 0x1p15 : 0x1p127;
      node.inputs[kBias] =
          Derive(node, epilogue.operands,
                 Cast(epilogue.scale ? Bounded(shift, limit) : shift, dtype), nodes);
    }
    if (epilogue.residual >= 0) node.inputs.push_back(epilogue.residual);
    Arguments clamp;
    if (epilogue.relu) clamp["relu"] = true;
    if (epilogue.ceiling) clamp["ceiling"] = *epilogue.ceiling;
    Redefine(net_, node, clamp);
    node.operators.insert(node.operators.end(), layer.operators.begin(), layer.operators.end());
    node.operators.erase(std::unique(node.operators.begin(), node.operators.end()),
                         node.operators.end());
    nodes.push_back(std::move(node));
  }

  // These keep the pass linear.
  static constexpr size_t kLongestEpilogue = 12;
  static constexpr size_t kMostLoopsAbsorbed = 16;

  const CheckedNet& net_;
  Graph& graph_;
  const Folding folding_;
  const Uses uses_;
  std::vector<int> counts_;                    // Of each root's uses, as they change.
  std::unordered_map<ValueId, Layer> layers_;  // By result.
};

// A library's plain engines are the fastest, and need no pass after them if there is no bias.
void MarkZeroBias(const CheckedNet& net, const Graph& graph, Node& node) {
  if (node.kernel() == nullptr || node.kernel()->schema->FindArg("zero_bias") == nullptr) return;
  const Tensor bias = graph.Known(node.inputs[kBias]);
  if (!bias.defined() ||
      std::ranges::count(bias.Cast(DType::kFloat64).ToVector<double>(), 0) != bias.size())
    return;
  Redefine(net, node, {{"zero_bias", true}});
}

}  // namespace

void FuseLinearLayers(const CheckedNet& net, Graph& graph, Folding folding) {
  const auto is_layer = [](const Node& node) {
    return node.kernel() != nullptr && node.kernel()->schema->linear_layer;
  };
  if (std::ranges::any_of(graph.nodes, is_layer)) Fuser(net, graph, folding).Run();
  for (Node& node : graph.nodes) {
    if (AbilitiesOf(node.device).skips_zero_bias) MarkZeroBias(net, graph, node);
  }
}

}  // namespace doppio
