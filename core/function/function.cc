#include "doppio/core/function/function.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <ranges>
#include <set>
#include <utility>

#include "doppio/core/backward.h"
#include "doppio/core/base/text.h"

namespace doppio {
namespace {

using NetPointer = ArgumentValue::NetPointer;

struct Published {
  std::mutex mutex;
  std::map<std::string, FunctionPointer, std::less<>> functions;
};

Published& AllPublished() {
  static auto* const kPublished = new Published;
  return *kPublished;
}

std::string Dotted(const std::string& outer, const std::string& inner) {
  return outer.empty() || inner.empty() ? outer + inner : StrCat(outer, '.', inner);
}

Strings Joined(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Strings ArgumentNames(const NetFunction& function) {
  const auto names = std::views::keys(function.defaults);
  return {names.begin(), names.end()};
}

void CheckSignature(const NetFunction& function) {
  const std::string& name = function.name;
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  Require(!name.empty() && name[0] != '_' && std::ranges::all_of(name, is_word),
          "it needs a `name` of letters, digits and underscores, with no underscore first");
  Require(function.operators.empty() != function.formula.empty(),
          "give it a `formula` or operators, and not both");
  Require(!function.outputs.empty(), "it has no `output`");
  const Strings given = Joined(function.inputs, function.own_weights);
  for (const Strings& names : {Joined(given, ArgumentNames(function)), function.outputs}) {
    std::set<std::string> seen;
    for (const std::string& each : names)
      Require(seen.insert(each).second, "it declares ", Quoted(each), " twice");
  }
}

// Follows the blobs through a body, and gathers the weights of its calls.
class BodyTracer {
 public:
  explicit BodyTracer(NetFunction& function) : function_(function) {
    known_.insert(function.inputs.begin(), function.inputs.end());
    known_.insert(function.weights.begin(), function.weights.end());
  }

  void Run() {
    for (const Operator& outer : function_.operators) {
      VisitOperators(outer, [&](const Operator& op) {
        // The nets of a While write its condition.
        Trace(op, &op == &outer && outer.type != "While");
      });
    }
    for (const std::string& output : function_.outputs) {
      Require(known_.contains(output), function_.PlaceOf(function_.line), ": no operator of ",
              function_.name, " writes its output ", Quoted(output));
    }
  }

 private:
  void Trace(const Operator& op, bool needs_inputs) {
    const auto place = [&] { return StrCat(function_.PlaceOf(op.line), ": in ", function_.name); };
    Require(op.type != "Do", place(), ", a Do has no place; call another function");
    const size_t written = InputsAsWritten(op).size();
    for (size_t i = 0; i < op.inputs.size(); ++i) {
      const std::string& blob = op.inputs[i];
      if (i >= written && known_.insert(blob).second) function_.weights.push_back(blob);
      if (!needs_inputs || known_.contains(blob)) continue;
      Fail(place(), ", ", Quoted(blob), " is no input, weight or earlier result",
           DidYouMean(blob, {known_.begin(), known_.end()}));
    }
    known_.insert(op.outputs.begin(), op.outputs.end());
    for (const auto& [name, value] : op.arguments) {
      if (!name.starts_with(kFromPrefix)) continue;
      const std::string& source = value.as<std::string>();
      if (function_.defaults.contains(source)) continue;
      Fail(place(), ", there is no argument ", Quoted(source),
           DidYouMean(source, ArgumentNames(function_)));
    }
    function_.size += op.function ? op.function->size : 1;
    if (op.function) function_.depth = std::max(function_.depth, op.function->depth + 1);
  }

  NetFunction& function_;
  std::set<std::string> known_;
};

Schema SchemaOf(const NetFunction& function) {
  using enum ArgumentKind;
  Schema schema(function.name);
  schema.Doc(function.doc);
  const DTypeSet dtypes = function.formula.empty() ? kAllTypes : kUnquantizedTypes;
  for (const std::string& name : function.inputs) schema.Input(name, dtypes);
  for (const std::string& name : function.weights)
    schema.OptionalInput(name, dtypes, "A weight, found under the call's name.");
  for (const std::string& name : function.outputs) schema.Output(name);
  for (const auto& [name, value] : function.defaults) {
    value.kind() == kEmptyList
        ? schema.RequiredArg(name, {kInt, kFloat, kString, kInts, kFloats, kStrings}, "")
        : schema.Arg(name, value, "");
  }
  schema.Validate(
      [inputs = function.inputs.size(), weights = function.weights.size()](const Operator& op) {
        Require(op.inputs.size() == inputs || op.inputs.size() == inputs + weights, "it takes ",
                Counted(inputs, "input"), ", or those and all ", weights, " weights, but has ",
                op.inputs.size());
      });
  if (function.formula.empty()) {
    return schema.Gradient(Differentiate).Composite([](Composer&) -> Parts {
      Fail("a function of operators can be called only by a net or another function");
    });
  }
  const Formula::Names names = {Joined(function.inputs, function.weights), ArgumentNames(function),
                                function.outputs};
  return schema.Expression(
      [formula = std::make_shared<const Formula>(function.formula, names)](
          const OpContext& op, const Exprs& in) { return formula->Evaluate(op, in); });
}

// The names of one call's blobs. A body never changes the caller's inputs, and may read them after
// it has written an output of the same name; an Alias, which costs nothing, keeps them apart.
class CallWriter {
 public:
  explicit CallWriter(const Operator& call)
      : call_(call),
        function_(*call.function),
        prefix_(StrCat(call.name, call.name.empty() ? "" : "/", call.type, '/')) {}

  std::vector<Operator> Run() && {
    std::set<std::string> written;
    for (const Operator& outer : function_.operators) {
      VisitOperators(
          outer, [&](const Operator& op) { written.insert(op.outputs.begin(), op.outputs.end()); });
    }
    const Strings given = Joined(function_.inputs, function_.weights);
    for (size_t i = 0; i < given.size(); ++i) {
      const bool is_copied = i < function_.inputs.size() && written.contains(given[i]);
      names_[given[i]] = is_copied ? prefix_ + given[i] : call_.inputs.at(i);
      if (is_copied) AddAlias(call_.inputs[i], prefix_ + given[i]);
    }
    for (size_t i = 0; i < function_.outputs.size(); ++i) {
      if (std::ranges::count(call_.inputs, call_.outputs.at(i)) == 0)
        names_.emplace(function_.outputs[i], call_.outputs[i]);
    }
    for (Operator op : function_.operators) {
      EditOperators(op, [&](Operator& each) { Adapt(each); });
      body_.push_back(std::move(op));
    }
    for (size_t i = 0; i < function_.outputs.size(); ++i) {
      const std::string result = BlobOf(function_.outputs[i]);
      if (result != call_.outputs[i]) AddAlias(result, call_.outputs[i]);
    }
    return std::move(body_);
  }

 private:
  std::string BlobOf(const std::string& name) const {
    return names_.contains(name) ? names_.at(name) : prefix_ + name;
  }

  void Place(Operator& op) const {
    op.within =
        StrCat(call_.within, "in ", call_.type, call_.name.empty() ? "" : ' ' + Quoted(call_.name),
               " (", function_.PlaceOf(op.line), "): ");
    op.line = call_.line;
    op.name = Dotted(call_.name, op.name);
    op.is_gradient = call_.is_gradient;
    if (!op.device) op.device = call_.device;
    if (op.engine.empty()) op.engine = call_.engine;
    if (!op.random_seed && call_.random_seed) op.random_seed = *call_.random_seed + body_.size();
  }

  void Adapt(Operator& op) const {
    Place(op);
    for (Strings* blobs : {&op.inputs, &op.outputs}) {
      for (std::string& blob : *blobs) blob = BlobOf(blob);
    }
    for (const auto& [name, value] : std::exchange(op.arguments, {})) {
      if (!name.starts_with(kFromPrefix)) {
        op.arguments[name] = value;
        continue;
      }
      const std::string& source = value.as<std::string>();
      op.arguments[name.substr(kFromPrefix.size())] =
          (call_.arguments.contains(source) ? call_.arguments : function_.defaults).at(source);
    }
  }

  void AddAlias(const std::string& from, const std::string& to) {
    Operator alias = {.type = "Alias", .inputs = {from}, .outputs = {to}, .line = function_.line};
    Place(alias);
    body_.push_back(std::move(alias));
  }

  const Operator& call_;
  const NetFunction& function_;
  const std::string prefix_;
  std::map<std::string, std::string> names_;
  std::vector<Operator> body_;
};

}  // namespace

std::string NetFunction::PlaceOf(int body_line) const {
  return StrCat(file.empty() ? "the net" : Escaped(file),
                body_line > 0 ? StrCat(':', body_line) : "");
}

FunctionPointer Finish(NetFunction function) {
  const std::string place =
      StrCat(function.PlaceOf(function.line), ": the function ", Quoted(function.name));
  try {
    CheckSignature(function);
  } catch (const Error& error) {
    Fail(place, ": ", error.what());
  }
  function.weights = function.own_weights;
  if (function.formula.empty()) BodyTracer(function).Run();
  function.size += std::ssize(function.weights);
  Require(function.depth <= kDeepestCall, place, ": calls nest past the limit of ", kDeepestCall);
  function.schema = SchemaOf(function);
  return std::make_shared<const NetFunction>(std::move(function));
}

void Bind(Operator& call, FunctionPointer function) {
  if (call.inputs.size() == function->inputs.size()) {
    for (const std::string& weight : function->weights)
      call.inputs.push_back(Dotted(call.name, weight));
  }
  call.function = std::move(function);
}

Strings InputsAsWritten(const Operator& op) {
  if (!op.function || op.inputs.size() <= op.function->inputs.size()) return op.inputs;
  Operator plain = {.inputs = op.inputs, .name = op.name};
  plain.inputs.resize(op.function->inputs.size());
  const Strings written = plain.inputs;
  Bind(plain, op.function);
  return plain.inputs == op.inputs ? written : op.inputs;
}

std::vector<Operator> BodyOf(const Operator& call) { return CallWriter(call).Run(); }

void VisitOperators(const Operator& op, const std::function<void(const Operator&)>& visit) {
  visit(op);
  for (const ArgumentValue& value : std::views::values(op.arguments)) {
    if (value.kind() != ArgumentKind::kNet) continue;
    for (const Operator& inner : value.as<NetPointer>()->operators) VisitOperators(inner, visit);
  }
}

void EditOperators(Operator& op, const std::function<void(Operator&)>& edit) {
  edit(op);
  for (ArgumentValue& value : std::views::values(op.arguments)) {
    if (value.kind() != ArgumentKind::kNet) continue;
    Net net = *value.as<NetPointer>();
    for (Operator& inner : net.operators) EditOperators(inner, edit);
    value = std::make_shared<const Net>(std::move(net));
  }
}

void PublishFunction(const FunctionPointer& function) {
  const std::lock_guard lock(AllPublished().mutex);
  AllPublished().functions[function->name] = function;
}

FunctionPointer FindPublishedFunction(std::string_view name) {
  const std::lock_guard lock(AllPublished().mutex);
  const auto found = AllPublished().functions.find(name);
  return found != AllPublished().functions.end() ? found->second : nullptr;
}

}  // namespace doppio
