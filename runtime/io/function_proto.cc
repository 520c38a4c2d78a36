// TakeNet and ToProto, which join a net's calls to the functions of its file.

#include "doppio/runtime/io/function_proto.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/net_proto.h"
#include "doppio/runtime/io/place.h"

namespace doppio::io {
namespace {

NetFunction TakeFunction(FunctionDef& def, const Source& source) {
  NetFunction function = {.name = def.name(),
                          .doc = def.doc(),
                          .inputs = {def.input().begin(), def.input().end()},
                          .own_weights = {def.weight().begin(), def.weight().end()},
                          .outputs = {def.output().begin(), def.output().end()},
                          .file = source.file,
                          .line = source.line};
  Require(std::ranges::none_of(def.arg(), &Argument::has_from), source.place(),
          ": a function's own `arg` takes a default, and no `from`");
  function.defaults = TakeArguments(def, source);
  for (int i = 0; i < def.op_size(); ++i) {
    function.operators.push_back(TakeOperator(
        *def.mutable_op(i), std::nullopt, source.Of<FunctionDef>(FunctionDef::kOpFieldNumber, i)));
  }
  for (int i = 0; i < def.formula_size(); ++i) {
    const Source at = source.Of<FunctionDef>(FunctionDef::kFormulaFieldNumber, i);
    function.formula.push_back(
        {def.formula(i), StrCat(function.PlaceOf(at.line > 0 ? at.line : source.line), ", in ",
                                Escaped(def.name()))});
  }
  return function;
}

// The functions of a file and of those that it imports, in any order.
class Linker {
 public:
  void Gather(NetDef& def, const Source& source) {
    for (int i = 0; i < def.import_size(); ++i)
      Import(def.import(i), source.Of<NetDef>(NetDef::kImportFieldNumber, i));
    for (int i = 0; i < def.function_size(); ++i) {
      const Source at = source.Of<NetDef>(NetDef::kFunctionFieldNumber, i);
      const auto [entry, is_new] = entries_.try_emplace(def.function(i).name());
      const NetFunction& earlier = entry->second.draft;
      Require(is_new, at.place(), ": the function ", Quoted(entry->first),
              " is already defined at ", earlier.PlaceOf(earlier.line));
      entry->second.draft = TakeFunction(*def.mutable_function(i), at);
      order_.push_back(entry->first);
    }
  }

  void Link(Net& net) {
    for (const std::string& name : order_) net.functions.push_back(Find(name));
    BindAll(net.operators, net.file);
    if (const auto init = net.arguments.find(kOwnInitNet);
        init != net.arguments.end() && init->second.kind() == ArgumentKind::kNet) {
      Net init_net = *init->second.as<ArgumentValue::NetPointer>();
      BindAll(init_net.operators, net.file);
      init->second = std::make_shared<const Net>(std::move(init_net));
    }
  }

 private:
  struct Entry {
    NetFunction draft{};
    FunctionPointer finished{};
  };

  void Import(const std::string& name, const Source& source) {
    const std::filesystem::path path = FileBeside(source, name);
    const std::string identity = std::filesystem::canonical(path);
    if (importing_.empty()) importing_.push_back(std::filesystem::canonical(source.file));
    Require(std::ranges::count(importing_, identity) == 0, source.place(),
            ": the imports form a cycle: ", Escaped(Join(importing_, " -> ") + " -> " + identity));
    Require(std::ssize(importing_) <= kDeepestCall, source.place(),
            ": imports nest past the limit of ", kDeepestCall);
    if (!imported_.insert(identity).second) return;

    constexpr std::string_view kWanted = "a file of functions";
    NetDef def;
    Locations locations;
    const std::string bytes = At(path.native(), [&] {
      InputFile file(path);
      return ReadMessageBytes(file, kWanted);
    });
    ParseMessage(bytes, path.native(), kWanted, def, &locations);
    Require(!def.function().empty() || !def.import().empty(), source.place(), ": ", Quoted(name),
            " defines no function");
    importing_.push_back(identity);
    Gather(def, {path.native(), &locations});
    importing_.pop_back();
  }

  FunctionPointer Find(const std::string& type) {
    const auto found = entries_.find(type);
    if (found == entries_.end()) return FindPublishedFunction(type);
    auto& [draft, finished] = found->second;
    if (finished) return finished;
    const std::string place = draft.PlaceOf(draft.line);
    Require(std::ranges::count(calling_, type) == 0, place, ": the function ", Escaped(type),
            " calls itself, and recursion is refused: ",
            Escaped(Join(calling_, " -> ") + " -> " + type));
    Require(std::ssize(calling_) < kDeepestCall, place, ": calls nest past the limit of ",
            kDeepestCall);
    calling_.push_back(type);
    BindAll(draft.operators, draft.file);
    calling_.pop_back();
    return finished = Finish(std::move(draft));
  }

  void BindAll(std::vector<Operator>& operators, const std::string& file) {
    for (Operator& outer : operators) {
      EditOperators(outer, [&](Operator& op) {
        FunctionPointer function = Find(op.type);
        if (!function) return;
        Require((expansion_ += function->size) <= kLargestExpansion,
                Source{file, nullptr, op.line}.place(), ": the calls expand past the limit of ",
                kLargestExpansion, " operators and weights");
        Bind(op, std::move(function));
      });
    }
  }

  std::map<std::string, Entry> entries_;
  Strings order_;
  Strings importing_;
  std::set<std::string> imported_;
  Strings calling_;
  int64_t expansion_ = 0;
};

// Writes each function that a net holds or calls, once, and after those that it calls.
class FunctionWriter {
 public:
  explicit FunctionWriter(NetDef& def) : def_(def) {}

  void AddCalled(const std::vector<Operator>& operators) {
    for (const Operator& outer : operators) {
      VisitOperators(outer, [&](const Operator& op) {
        if (const FunctionPointer called =
                op.function ? op.function : FindPublishedFunction(op.type))
          Add(called);
      });
    }
  }

  void Add(const FunctionPointer& function) {
    if (!seen_.insert(function).second) return;
    AddCalled(function->operators);
    NetDef body = PlainProto({.operators = function->operators, .arguments = function->defaults});
    FunctionDef def;
    def.set_name(function->name);
    if (!function->doc.empty()) def.set_doc(function->doc);
    def.mutable_input()->Add(function->inputs.begin(), function->inputs.end());
    def.mutable_weight()->Add(function->own_weights.begin(), function->own_weights.end());
    def.mutable_output()->Add(function->outputs.begin(), function->outputs.end());
    def.mutable_arg()->Swap(body.mutable_arg());
    def.mutable_op()->Swap(body.mutable_op());
    for (const FormulaLine& line : function->formula) def.add_formula(line.text);

    const std::string bytes = ToBinary(def);
    const auto [earlier, is_new] = written_.emplace(function->name, bytes);
    Require(earlier->second == bytes, "the net calls two different functions named ",
            function->name);
    if (is_new) *def_.add_function() = std::move(def);
  }

 private:
  NetDef& def_;
  std::set<FunctionPointer> seen_;
  std::map<std::string, std::string> written_;
};

}  // namespace

std::filesystem::path FileBeside(const Source& source, const std::string& name) {
  std::error_code ignored;
  Require(std::filesystem::is_regular_file(source.file, ignored), source.place(),
          ": it names the file ", Quoted(name), ", so it must itself be read from a file");
  std::filesystem::path path = std::filesystem::path(source.file).parent_path() / name;
  Require(std::filesystem::is_regular_file(path, ignored), source.place(), ": there is no file ",
          Quoted(path.native()));
  return path;
}

Net TakeNet(NetDef& def, const Locations* locations, const std::string& file) {
  const Source source = {file, locations};
  Linker linker;
  linker.Gather(def, source);
  Net net = TakeNetAt(def, source);
  linker.Link(net);
  return net;
}

NetDef ToProto(const Net& net) {
  NetDef def = PlainProto(net);
  FunctionWriter writer(def);
  for (const FunctionPointer& function : net.functions) writer.Add(function);
  writer.AddCalled(net.operators);
  return def;
}

}  // namespace doppio::io
