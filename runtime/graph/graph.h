#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "doppio/core/loop/layout.h"
#include "doppio/core/loop/loop.h"
#include "doppio/core/tensor.h"
#include "doppio/runtime/graph/checked_net.h"

namespace doppio {

using ValueId = int;

// Whether a value may be a weight: something that stays the same from run to run.
enum class Steadiness : uint8_t {
  kChanges,
  kUnknown,  // It comes from a workspace's blob that the net does not write.
  kSteady,
};

// A tensor that is written once. It owns memory (a root), or is a view of a root.
struct Value {
  enum class Source : uint8_t { kComputed, kBlob, kConstant, kDerived, kRunNumber };

  TensorSpec spec{};
  Device device{};
  Strides strides{};
  ValueId root = -1;
  int64_t offset = 0;     // In elements of the root.
  BlobId blob = kNoBlob;  // Its name, if it has one.
  int op = -1;            // The operator that it comes from, if any.

  // Of a root.
  Source source = Source::kComputed;
  Steadiness steadiness = Steadiness::kChanges;
  size_t alignment = kAlignment;
  BlobId appends_to = kNoBlob;  // It begins with that blob, and lies in that blob's Room.
  Tensor known{};  // On the host: the elements of a constant, or ones worked out while compiling.

  bool is_contiguous() const { return IsContiguous(spec.shape, strides); }
  int64_t byte_offset() const { return offset * static_cast<int64_t>(SizeOf(spec.dtype)); }
  size_t extent_bytes() const { return ExtentOf(spec.shape, strides).size() * SizeOf(spec.dtype); }
};

// Memory past the end of a blob, into which a concatenation that makes `output` may continue it.
struct Room {
  BlobId output = kNoBlob;
  int axis = 0;
  int64_t capacity = 0;  // Along the axis, with what is there.

  bool operator==(const Room&) const = default;
};

struct KernelWork {
  std::shared_ptr<const CheckedOperator> op{};
  std::vector<Tensor> known_inputs{};  // Where its schema asked for the values.
};
struct Concatenation {
  int axis = 0;
};
// Loops that share a launch. Their inputs follow one another, as do their outputs, and none reads
// what another writes.
struct Bundle {
  std::vector<Loop> loops{};
};

// Copies its input's memory to the device of its output.
struct Transfer {};

// Work that becomes one step of an executable. Its outputs are roots, until PlaceConcats.
struct Node {
  Device device{};  // For a transfer, the GPU whose stream carries it.
  std::vector<ValueId> inputs{};
  std::vector<ValueId> outputs{};
  std::vector<int> operators{};  // Of the net, in order: the ones whose work it does.
  std::variant<Loop, KernelWork, Concatenation, Transfer, Bundle> work{};
  bool left_alone = false;  // Random or stateful: not removed, merged or folded.
  bool is_derived = false;  // It prepares a filter, a bias or a scale.

  template <class Work>
  bool is() const {
    return std::holds_alternative<Work>(work);
  }
  Loop& loop() { return std::get<Loop>(work); }
  const Loop& loop() const { return std::get<Loop>(work); }
  // Any node may be asked these. They give null, nothing, false and 0 for the wrong kind.
  const CheckedOperator* kernel() const {
    return is<KernelWork>() ? std::get<KernelWork>(work).op.get() : nullptr;
  }
  std::span<const Instruction> code() const {
    return is<Loop>() ? loop().program.code : std::span<const Instruction>();
  }
  std::span<const Loop> loops() const {
    if (is<Bundle>()) return std::get<Bundle>(work).loops;
    return {std::get_if<Loop>(&work), is<Loop>() ? 1U : 0U};
  }
  bool runs(std::string_view type) const { return is<KernelWork>() && kernel()->def->type == type; }
  bool reduces() const { return is<Loop>() && loop().row != 0; }
  bool is_indexed() const { return std::ranges::any_of(code(), &Instruction::is_indexed); }
  int axis() const { return is<Concatenation>() ? std::get<Concatenation>(work).axis : 0; }
  bool is_collective() const { return is<KernelWork>() && !kernel()->schema->collective.empty(); }
  // Whether some data could make it fail.
  bool may_fail() const;
};

// The status with which a derivation says that folding a scale into it would change more than
// rounding. No fault has this code.
inline constexpr int32_t kUnsafeFold = -1;

// A stretch of a net in single-assignment form, for inputs of known specs. It ends before the
// first operator that is dynamic or whose shapes depend on values that the stretch computes.
struct Graph {
  // What the graph assumes of a blob that it finds.
  struct Assumption {
    BlobId blob = kNoBlob;
    TensorSpec spec{};
    Steadiness steadiness = Steadiness::kChanges;
    Room room{};
    Tensor values{};        // Contiguous, on the host; defined if the graph depends on them.
    bool is_guess = false;  // That they stay as they are. No shape needs them.
  };
  struct Output {
    BlobId blob = kNoBlob;
    ValueId value = -1;
    // It is state, and the run writes none after this graph; so it may replace the old value.
    bool replaces_state = false;
  };
  struct OperatorSpecs {
    std::vector<TensorSpec> inputs{};
    std::vector<TensorSpec> outputs{};
    int twin = -1;  // In place of those: an earlier operator that has the same.
  };
  // How a root is worked out from weights, outside the run.
  struct Derivation {
    ValueId value = -1;
    std::shared_ptr<const Graph> recipe{};  // Its one output is the result.
    uint64_t key = 0;                       // Equal for the same work on the same blobs.
    std::vector<ValueId> blobs{};           // The roots that it reads from the workspace.
  };
  // What a pass has to say of an operator, for Runner::Explain.
  struct Note {
    enum class Topic : uint8_t { kRemoved, kRewritten, kNotFused, kLeftAlone };
    Topic topic = Topic::kRemoved;
    int op = -1;
    const char* text = "";
    int other_op = -1;
  };

  int begin = 0;
  int end = 0;
  std::vector<OperatorSpecs> specs;  // From operator `begin` on.
  std::vector<Assumption> assumptions;
  std::vector<Value> values;
  std::vector<Node> nodes;  // Each after those that it reads from.
  std::vector<Derivation> derivations;
  std::vector<Output> outputs;
  std::vector<Note> notes;
  bool is_resized = false;  // The passes made it for other sizes.

  // A contiguous root, unless `value` has strides.
  ValueId AddRoot(Value value);
  // A contiguous root with the spec and the name of another value.
  ValueId AddRootLike(ValueId value, Device device);
  ValueId AddView(ValueId of, TensorSpec spec, Strides strides, int64_t offset);
  // Adds a node to a list of nodes, and works out whether its outputs are weights.
  const Node& Append(Node node, std::vector<Node>& to);
  // Adds to `to` a node that copies the value to a new contiguous root, and returns that.
  ValueId AddCopy(ValueId value, std::vector<Node>& to);
  // Makes a root a view of `target`, whose elements lie as its own did. Its views follow once
  // Resolve is called on them.
  void Alias(ValueId root, ValueId target);
  void Resolve(ValueId id);
  void ResolveAll();

  ValueId root_id(ValueId value) const { return values[value].root; }
  const Value& root(ValueId value) const { return values[root_id(value)]; }
  bool IsWeight(ValueId value) const { return root(value).steadiness != Steadiness::kChanges; }
  // Whether both are the same elements of the same root.
  bool SameElements(ValueId a, ValueId b) const;
  // The elements, if the root's are known.
  Tensor Known(ValueId id) const;
  const OperatorSpecs& specs_of(int op) const {
    const OperatorSpecs& own = specs[op - begin];
    return own.twin < 0 ? own : specs[own.twin - begin];
  }
  const std::vector<TensorSpec>& input_specs(int op) const { return specs_of(op).inputs; }
  // Replaces the values by those of `all` that the nodes, the outputs and the derivations use.
  void TakeUsedValues(const std::vector<Value>& all);
  // About how much memory it holds.
  size_t bytes() const;
};

// Rethrows the exception that is being handled as an Error of the node's operator.
[[noreturn]] void RethrowFor(const CheckedNet& net, const Graph& graph, const Node& node);

// Whether the node takes an input or an output that is laid out with these strides.
bool AcceptsLayout(const Node& node, bool is_output, size_t index, const TensorSpec& spec,
                   const Strides& strides);

}  // namespace doppio
