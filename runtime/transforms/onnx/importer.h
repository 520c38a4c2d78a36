#pragma once

// Walks a model's graphs, keeps track of names and constants, and has each node translated.

#include <map>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "doppio/runtime/files.h"
#include "doppio/runtime/io/onnx_file.h"

namespace doppio::onnx {

inline constexpr int kNewestOpset = 29;

struct Deferred;

// What an ONNX name stands for.
struct Value {
  std::string blob{};
  TensorDef stored{};           // If it is an initializer or a constant.
  bool is_initializer = false;  // Of the main graph.
  bool may_be_fed = false;      // It is an initializer and also an input.
  std::shared_ptr<const Deferred> deferred{};
  Strings labels{};  // It stands for text: its elements number these. For a map, its keys.
  bool is_map = false;
};

// An operator that is written only where its result is used. A reader may do its work instead.
struct Deferred {
  std::string type{};
  std::vector<Value> inputs{};
  Arguments arguments{};
  std::string name{};
};

// An optional is a list of at most one item.
enum class Holding : uint8_t { kTensor, kSequence, kOptional };

// A net that is being written.
struct Block {
  Net net{};
  std::unordered_set<std::string> constants{};  // Those that it has made since its last jump.
};

// The names of one graph, or of one call of a function.
struct Scope {
  Block* block = nullptr;
  const Opsets* opsets = nullptr;
  const Scope* outer = nullptr;
  const AttributeDefs* arguments = nullptr;  // Of the function that it is in.
  bool keeps_names = false;                  // Whether its blobs are named as its values are.
  std::unordered_map<std::string, Value> values{};

  const Value& Find(const std::string& name) const;
  void Define(const std::string& name, Value value);
};

class Importer {
 public:
  Importer(const ModelDef& model, std::string file) : model_(model), file_(std::move(file)) {}

  Model Run() &&;

  // Translates a graph that has these inputs into the scope's block, and returns its outputs.
  std::vector<Value> AddGraph(const GraphDef& graph, const std::vector<Value>& inputs, Scope scope);
  // A name that no other blob has.
  std::string NewBlob(const std::string& like);
  // The value's blob. A constant is made here: a weight in the init net, and anything that a shape
  // may depend on in the block, where the compiler sees it.
  std::string Use(const Value& value, Block& block);
  Holding& holding(const std::string& blob) { return holdings_[blob]; }

 private:
  void AddInputs(Scope& scope);
  void AddOutputs(const Scope& scope);
  void AddNodes(const GraphDef& graph, Scope& scope);
  void AddNode(const NodeDef& def, Scope& scope);
  void AddCall(const NodeDef& def, const FunctionDef& function, Scope& scope);
  // Notes what goes wrong in `work`, so that all faults are reported together.
  template <class Work>
  void Try(const std::string& place, const Work& work);
  void ReportFaults() const;

  const ModelDef& model_;
  std::string file_;
  Net init_net_;
  Block main_;
  std::unordered_set<std::string> taken_;
  std::unordered_set<std::string> weights_;
  std::unordered_map<std::string, Holding> holdings_;
  std::map<std::string, int> unsupported_;  // How many nodes there are of each.
  Strings faults_;
  int64_t num_nodes_ = 0;
  int depth_ = 0;
};

inline bool IsFourBits(int64_t data_type) { return data_type == kInt4 || data_type == kUInt4; }

// Fails if Doppio has no such dtype.
DType SupportedDType(int64_t data_type);

}  // namespace doppio::onnx
