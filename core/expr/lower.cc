#include "doppio/core/expr/lower.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "doppio/core/expr/node.h"

namespace doppio {
namespace {

// A loop is cut once it has this many operands, which a GPU takes as parameters, or this depth, to
// which Emit recurses.
constexpr int kMaxLoads = 64;
constexpr int kMaxDepth = 500;

template <class T>
const T* As(const ExprNode& node) {
  return std::get_if<T>(&node.what);
}

// The map of an operand that broadcasts to a node with the given map.
AxisMap BroadcastMap(const AxisMap& map, const Shape& operand) {
  AxisMap result(map.end() - std::ssize(operand), map.end());
  for (size_t d = 0; d < operand.size(); ++d) {
    if (operand[d] == 1) result[d] = kNoAxis;
  }
  return result;
}

// If the node only moves its operand's axes, that operand's map.
std::optional<AxisMap> MapThrough(const ExprNode& node, const AxisMap& map) {
  if (As<ExprNode::Reshape>(node) != nullptr) return ReshapeMap(map, node.args[0]->shape);
  if (As<ExprNode::Broadcast>(node) != nullptr) return BroadcastMap(map, node.args[0]->shape);
  const auto* transpose = As<ExprNode::Transpose>(node);
  if (transpose == nullptr) return std::nullopt;
  AxisMap turned(map.size());
  for (size_t d = 0; d < map.size(); ++d) turned[transpose->axes[d]] = map[d];
  return turned;
}

class Lowerer {
 public:
  Lowerer(int num_inputs, const FaultCodes& fault_code)
      : num_inputs_(num_inputs), fault_code_(fault_code) {}

  Lowered Run(const Exprs& outputs) && {
    std::vector<NodePtr> roots;  // Keeps alive the nodes that the maps below point to.
    std::map<Shape, Builder> by_shape;
    for (const Expr& output : outputs) {
      const ExprNode& root = *roots.emplace_back(Stored(output));
      output.spec().Validate();
      if (num_inputs_ > kMaxLoads || root.depth > kMaxDepth) CutIntoLoops(root);
      int result = WithoutLoop(root, output.spec());
      if (result < 0) {
        result = AddLocal(output.spec());
        Builder& builder = by_shape[root.shape];
        builder.stage.loop.domain = root.shape;
        Store(builder, root, result, IdentityMap(root.shape));
      }
      lowered_.results.push_back(result);
    }
    for (auto& [shape, builder] : by_shape) Finish(builder);
    return std::move(lowered_);
  }

 private:
  struct Builder {
    Lowered::Stage stage;
    std::map<std::pair<const ExprNode*, AxisMap>, int32_t> emitted;
  };

  // What a loop would need in order to compute a node.
  struct Needs {
    std::vector<const ExprNode*> loads;  // Sorted.
    int depth = 0;
  };

  // Has parts of a large expression stored, from the leaves up. Each is stored in the dtype in
  // which it is computed, so no bit changes.
  void CutIntoLoops(const ExprNode& root) {
    for (std::vector<const ExprNode*> path = {&root}; !path.empty();) {
      const ExprNode& node = *path.back();
      const auto next = std::ranges::find_if(
          node.args, [&](const NodePtr& arg) { return !needs_.contains(arg.get()); });
      if (next != node.args.end()) {
        path.push_back(next->get());
        continue;
      }
      path.pop_back();
      Needs needs;
      for (const NodePtr& arg : node.args) {
        const Needs& below = needs_[arg.get()];
        const auto others = std::exchange(needs.loads, {});
        std::ranges::set_union(others, below.loads, std::back_inserter(needs.loads));
        needs.depth = std::max(needs.depth, below.depth + 1);
      }
      const bool is_full = std::ssize(needs.loads) >= kMaxLoads || needs.depth >= kMaxDepth;
      if (&node != &root && (is_full || IsOperand(node))) {
        OperandOf(node);
        needs = {{&node}};
      }
      needs_[&node] = std::move(needs);
    }
  }

  bool IsOperand(const ExprNode& node) const {
    return As<ExprNode::Input>(node) != nullptr || As<Tensor>(node) != nullptr ||
           As<ExprNode::Reduce>(node) != nullptr || As<ExprNode::Regroup>(node) != nullptr ||
           operands_.contains(&node);
  }

  int AddLocal(TensorSpec spec, Tensor constant = {}, int reshapes = -1) {
    lowered_.locals.push_back({std::move(spec), std::move(constant), reshapes});
    return num_inputs_ + static_cast<int>(lowered_.locals.size()) - 1;
  }

  // The local for an output that is a constant or a reduction as it stands, or else -1.
  int WithoutLoop(const ExprNode& root, const TensorSpec& spec) {
    if (const Tensor* tensor = As<Tensor>(root)) {
      return AddLocal(spec, tensor->View(spec, tensor->strides()));
    }
    if (As<ExprNode::Regroup>(root) != nullptr) return AddRegrouped(root, spec);
    const ExprNode* node = &root;
    while (As<ExprNode::Reshape>(*node) != nullptr) node = node->args[0].get();
    if (As<ExprNode::Reduce>(*node) == nullptr || operands_.contains(node)) return -1;
    return operands_[node] = AddStage(*node, spec);
  }

  // The passes take the copy away, or fuse through it.
  int AddRegrouped(const ExprNode& node, const TensorSpec& spec) {
    const ExprNode& source = *node.args[0];
    return AddLocal(spec, {}, AddStage(source, {source.dtype, source.shape}) - num_inputs_);
  }

  // A loop that stores this node alone, in a new local.
  int AddStage(const ExprNode& node, const TensorSpec& spec) {
    const auto* reduce = As<ExprNode::Reduce>(node);
    const ExprNode& terms = reduce != nullptr ? *node.args[0] : node;
    const int local = AddLocal(spec);
    Builder builder;
    Loop& loop = builder.stage.loop;
    loop.domain = terms.shape;
    Store(builder, terms, local, ReshapeMap(IdentityMap(node.shape), spec.shape));
    if (reduce != nullptr) {
      loop.row = AxesOf(IdentityMap(terms.shape)) & ~AxesOf(loop.outputs[0]);
      loop.program.code.push_back(
          {reduce->primitive, node.dtype, {loop.program.results[0], -1, -1}});
      loop.program.results[0] = static_cast<int32_t>(loop.program.code.size()) - 1;
    }
    Finish(builder);
    return local;
  }

  void Store(Builder& builder, const ExprNode& node, int operand, AxisMap map) {
    const int32_t value = Emit(builder, node, IdentityMap(node.shape));
    builder.stage.loop.program.results.push_back(value);
    builder.stage.loop.outputs.push_back(std::move(map));
    builder.stage.outputs.push_back(operand);
  }

  void Finish(Builder& builder) {
    Lowered::Stage& stage = lowered_.stages.emplace_back(std::move(builder.stage));
    std::vector<int> used = Prune(stage.loop);
    for (int& input : used) input = stage.inputs[input];
    stage.inputs = std::move(used);
  }

  int32_t Emit(Builder& builder, const ExprNode& node, const AxisMap& map) {
    const bool is_loaded = IsOperand(node);
    if (const auto moved = is_loaded ? std::nullopt : MapThrough(node, map))
      return Emit(builder, *node.args[0], *moved);
    const auto [entry, is_new] = builder.emitted.try_emplace({&node, map});
    if (is_new) {
      const Instruction instruction =
          is_loaded ? Load(builder, node, map) : Translate(builder, node, map);
      std::vector<Instruction>& code = builder.stage.loop.program.code;
      entry->second = static_cast<int32_t>(code.size());
      code.push_back(instruction);
    }
    return entry->second;
  }

  Instruction Translate(Builder& builder, const ExprNode& node, const AxisMap& map) {
    if (const auto* coordinates = As<ExprNode::Coordinates>(node)) {
      Loop& loop = builder.stage.loop;
      const auto& [base, steps] = coordinates->affine;
      loop.affines.push_back({base, StepsInDomain(steps, map, loop.domain.size())});
      return {.primitive = coordinates->primitive,
              .dtype = node.dtype,
              .immediate = loop.affines.size() - 1};
    }
    if (const auto* take = As<ExprNode::Take>(node)) return LoadAt(builder, node, *take, map);
    const auto& [primitive, immediate] = std::get<ExprNode::Apply>(node.what);
    Instruction instruction = {.primitive = primitive, .dtype = node.dtype, .immediate = immediate};
    if (instruction.has_fault_code())
      instruction.immediate =
          fault_code_(primitive == Primitive::kDiv ? kDivisionByZero : kIndexOutOfRange);
    for (size_t i = 0; i < node.args.size(); ++i) {
      instruction.args[i] = Emit(builder, *node.args[i], BroadcastMap(map, node.args[i]->shape));
    }
    return instruction;
  }

  Instruction LoadAt(Builder& builder, const ExprNode& node, const ExprNode::Take& take,
                     const AxisMap& map) {
    const ExprNode* source = node.args[0].get();
    AxisMap source_map = BroadcastMap(map, source->shape);
    std::array<int32_t, 3> indices = {-1, -1, -1};
    for (int k = 0; k < std::ssize(take.axes); ++k) {
      indices.at(k) = Emit(builder, *node.args[k + 1], BroadcastMap(map, node.args[k + 1]->shape));
      if (source->shape[take.axes[k]] != 1) source_map[take.axes[k]] = ByIndex(k);
    }
    while (const auto moved = IsOperand(*source) ? std::nullopt : MapThrough(*source, source_map)) {
      source_map = *moved;
      source = source->args[0].get();
    }
    return {Primitive::kLoadAt, node.dtype, indices, Load(builder, *source, source_map).immediate};
  }

  Instruction Load(Builder& builder, const ExprNode& node, const AxisMap& map) {
    const int operand = OperandOf(node);
    const bool is_input = operand < num_inputs_;
    std::vector<AxisMap>& inputs = builder.stage.loop.inputs;
    inputs.push_back(is_input ? map
                              : ReshapeMap(map, lowered_.locals[operand - num_inputs_].spec.shape));
    builder.stage.inputs.push_back(operand);
    return {.primitive = Primitive::kLoad, .dtype = node.dtype, .immediate = inputs.size() - 1};
  }

  // Where the elements of an input, a constant, a reduction or a cut are read.
  int OperandOf(const ExprNode& node) {
    if (const auto* input = As<ExprNode::Input>(node)) return input->index;
    if (const auto found = operands_.find(&node); found != operands_.end()) return found->second;
    if (As<ExprNode::Regroup>(node) != nullptr) {
      const int regrouped = AddRegrouped(node, {node.dtype, node.shape});
      return operands_[&node] = regrouped;
    }
    const Tensor* tensor = As<Tensor>(node);
    const int operand = tensor != nullptr ? AddLocal(tensor->spec(), *tensor)
                                          : AddStage(node, {node.dtype, node.shape});
    return operands_[&node] = operand;
  }

  const int num_inputs_;
  const FaultCodes& fault_code_;
  Lowered lowered_;
  std::map<const ExprNode*, int> operands_;
  std::map<const ExprNode*, Needs> needs_;
};

}  // namespace

Lowered Lower(const Exprs& outputs, int num_inputs, const FaultCodes& fault_code) {
  return Lowerer(num_inputs, fault_code).Run(outputs);
}

}  // namespace doppio
