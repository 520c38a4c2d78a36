#include "doppio/runtime/graph/control_flow.h"

#include <functional>
#include <map>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/runtime/graph/calls.h"
#include "doppio/runtime/graph/check_operator.h"

namespace doppio {
namespace {

using Rename = std::function<std::string(const std::string&)>;

constexpr int kMaxNesting = 64;

const Net* NetArg(const Operator& op, const std::string& name) {
  const auto found = op.arguments.find(name);
  return found != op.arguments.end() ? found->second.as<ArgumentValue::NetPointer>().get()
                                     : nullptr;
}

bool IsWellFormed(const Operator& op) {
  try {
    CheckAgainstSchema(op, GetSchema(op));
    return true;
  } catch (const Error&) {
    return false;
  }
}

// The outer name of each blob that the net inside a Do shares. Its last input and its last output
// are a scope, and the indices count neither.
std::map<std::string, std::string> SharedBlobs(const Operator& op) {
  Strings outer(op.inputs.begin(), op.inputs.end() - 1);
  outer.insert(outer.end(), op.outputs.begin(), op.outputs.end() - 1);
  const auto given = [&](const char* name) {
    return op.arguments.contains(name) ? op.arguments.at(name) : ArgumentValue();
  };
  const Strings inner = given("inner_blobs").as<Strings>();
  const Ints indices = given("outer_blobs_idx").as<Ints>();
  Require(inner.size() == indices.size(), "`inner_blobs` and `outer_blobs_idx` differ in length");
  std::map<std::string, std::string> shared;
  for (size_t i = 0; i < inner.size(); ++i) {
    Require(indices[i] >= 0 && indices[i] < std::ssize(outer), "`outer_blobs_idx` holds ",
            indices[i], ", but there are ", outer.size(), " inputs and outputs besides the scope");
    shared[inner[i]] = outer[indices[i]];
  }
  return shared;
}

class Flattener {
 public:
  FlatNet Run(Net net) && {
    CheckNetArguments(net);
    std::vector<Operator> operators = std::exchange(net.operators, {});
    flat_.net = std::move(net);
    for (size_t i = 0; i < operators.size(); ++i)
      Add(std::move(operators[i]), std::to_string(i), nullptr);
    return std::move(flat_);
  }

 private:
  int next() const { return static_cast<int>(flat_.origins.size()); }

  void Emit(Operator op, std::string label, std::optional<Jump> jump = std::nullopt) {
    flat_.net.operators.push_back(std::move(op));
    flat_.origins.push_back({std::move(label), jump});
  }

  // The jump goes on to the next operator, until it is given a target.
  int EmitJump(const Operator& op, const std::string& label, Jump::When when, Strings inputs = {}) {
    Emit({.type = op.type,
          .inputs = std::move(inputs),
          .name = op.name,
          .line = op.line,
          .within = op.within},
         label, Jump{when, next() + 1});
    return next() - 1;
  }

  void Aim(int jump, int target) { flat_.origins[jump].jump->target = target; }

  void Add(Operator op, const std::string& label, const Rename& rename) {
    ResolveCall(op);
    for (Strings* names : {&op.inputs, &op.outputs}) {
      for (std::string& name : *names) name = rename ? rename(name) : name;
    }
    if (HasBody(op) && IsWellFormed(op)) return AddBody(op, label);
    const SchemaInfo* schema = FindSchema(op);
    if (schema != nullptr && schema->make_last_input != nullptr &&
        op.inputs.size() + 1 == schema->inputs.size() && IsWellFormed(op)) {
      AddKeptInput(op, schema->make_last_input(op), label);
    } else if (HoldsNets(op) && IsWellFormed(op)) {
      if (op.type == "If") return AddIf(op, label, rename);
      return op.type == "While" ? AddWhile(op, label, rename) : AddDo(op, label);
    }
    Emit(std::move(op), label);
  }

  void AddBody(const Operator& call, const std::string& label) {
    for (int i = 0; Operator & op : BodyOf(call)) {
      for (const std::string& blob : op.outputs) {
        if (std::ranges::count(call.outputs, blob) == 0) flat_.private_blobs.push_back(blob);
      }
      Add(std::move(op), StrCat(label, '.', call.type, '.', i++), nullptr);
    }
  }

  void AddNet(const Operator& owner, const std::string& argument, const std::string& label,
              const Rename& rename) {
    const Net* net = NetArg(owner, argument);
    if (net == nullptr) return;
    CheckNetArguments(*net);
    if (++depth_ > kMaxNesting)
      FailAt(owner, label, StrCat("nets nest past the limit of ", kMaxNesting));
    for (size_t i = 0; i < net->operators.size(); ++i) {
      Operator op = net->operators[i];
      if (!op.device) op.device = net->device ? net->device : owner.device;
      Add(std::move(op), StrCat(label, '.', argument, '.', i), rename);
    }
    --depth_;
  }

  void AddIf(const Operator& op, const std::string& label, const Rename& rename) {
    const int test = EmitJump(op, label, Jump::When::kInputIsFalse, {op.inputs[0]});
    AddNet(op, "then_net", label, rename);
    const int skip = EmitJump(op, label, Jump::When::kAlways);
    Aim(test, next());
    if (NetArg(op, "else_net") == nullptr) return;
    AddNet(op, "else_net", label, rename);
    EmitJump(op, label, Jump::When::kAlways);
    Aim(skip, next());
  }

  void AddWhile(const Operator& op, const std::string& label, const Rename& rename) {
    const int top = EmitJump(op, label, Jump::When::kAlways) + 1;
    AddNet(op, "cond_net", label, rename);
    const int test = EmitJump(op, label, Jump::When::kInputIsFalse, {op.inputs[0]});
    AddNet(op, "loop_net", label, rename);
    Aim(EmitJump(op, label, Jump::When::kAlways), top);
    Aim(test, next());
  }

  void AddDo(const Operator& op, const std::string& label) {
    std::map<std::string, std::string> shared;
    try {
      shared = SharedBlobs(op);
    } catch (const Error& error) {
      FailAt(op, label, error.what());
    }
    flat_.private_blobs.push_back(op.inputs.back());
    AddNet(op, "net", label, [&](const std::string& name) {
      return shared.contains(name)
                 ? shared.at(name)
                 : flat_.private_blobs.emplace_back(op.inputs.back() + '/' + name);
    });
  }

  void AddKeptInput(Operator& op, Operator maker, const std::string& label) {
    const std::string blob = maker.outputs.at(0);
    const int test = EmitJump(op, label, Jump::When::kInputExists, {blob});
    maker.device = op.device;
    maker.line = op.line;
    Emit(std::move(maker), label);
    EmitJump(op, label, Jump::When::kAlways);
    Aim(test, next());
    op.inputs.push_back(blob);
    flat_.made_once.push_back(blob);
  }

  [[noreturn]] void FailAt(const Operator& op, const std::string& label,
                           const std::string& cause) const {
    Fail(PlaceOf(flat_.net, op), "operator ", label, ", ", op.type, ": ", cause);
  }

  FlatNet flat_;
  int depth_ = 0;
};

}  // namespace

FlatNet Flatten(Net net) { return Flattener().Run(std::move(net)); }

}  // namespace doppio
