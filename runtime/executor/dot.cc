#include <nlohmann/json.hpp>
#include <unordered_map>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/explain.h"
#include "doppio/runtime/graph/bindings.h"

namespace doppio {
namespace {

// Lines of any bytes, as a DOT string. Graphviz reads entities in it, refuses a very long one, and
// wants UTF-8. With no control characters but newlines, its escapes are those of JSON.
std::string Label(const Strings& lines) {
  constexpr size_t kLongestLine = 200;
  Strings shown;
  for (const std::string& line : lines) {
    std::string& text = shown.emplace_back();
    for (const char c : line.substr(0, kLongestLine)) {
      text += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
      if (c == '&') text += "amp;";
    }
    if (line.size() > kLongestLine) text += "...";
  }
  using Json = nlohmann::json;
  return Json(Join(shown, "\n")).dump(-1, ' ', false, Json::error_handler_t::replace);
}

class Drawing {
 public:
  Drawing(const CheckedNet& net, const Executable* executable)
      : net_(net), executable_(executable) {}

  std::string Draw() && {
    out_ << "digraph net {\n"
            "  graph [fontname=Helvetica, fontsize=11, labeljust=l, ranksep=0.3];\n"
            "  node [fontname=Helvetica, fontsize=12, shape=box, style=\"rounded,filled\", "
            "fillcolor=white, height=0.3];\n"
            "  edge [fontname=Helvetica, fontsize=9, color=\"#666666\", arrowsize=0.7];\n";
    DrawOperators();
    DrawBlobs();
    out_ << "}\n";
    return std::move(out_).str();
  }

 private:
  bool IsCompiled(int op) const { return executable_ != nullptr && op < executable_->graph.end; }

  void DrawOperator(int op, const char* style) {
    const Operator& def = net_.net().operators[op];
    Strings lines = {def.type};
    if (!def.within.empty()) lines.push_back(net_.label(op) + ' ' + def.name);
    out_ << "  op" << op << " [label=" << Label(lines) << style << "];\n";
  }

  // An operator of several steps stands in the first.
  void DrawOperators() {
    std::vector<bool> drawn(net_.size());
    for (size_t n = 0; executable_ != nullptr && n < executable_->steps.size(); ++n) {
      const Node& node = executable_->graph.nodes[n];
      out_ << "  subgraph cluster_" << n << " {\n  label=\"step " << n << " on " << node.device
           << "\"; style=\"rounded,filled\"; color=\""
           << (node.device.is_cpu() ? "#dbe9f6" : "#dcefd5") << "\";\n";
      for (const int op : node.operators) {
        if (!drawn[op]) DrawOperator(op, "");
        drawn[op] = true;
      }
      out_ << "  }\n";
    }
    for (int op = 0; op < net_.size(); ++op) {
      const CheckedOperator& checked = net_.operators()[op];
      if (checked.jump && checked.inputs.empty()) continue;
      if (!drawn[op]) DrawOperator(op, IsCompiled(op) ? ", style=\"rounded,dashed\"" : "");
    }
  }

  void DrawTerminal(const std::string& id, const Strings& lines) {
    out_ << "  " << id << " [label=" << Label(lines)
         << ", shape=ellipse, fillcolor=\"#fdf1d6\", fontsize=10];\n";
  }

  Strings Describe(BlobId blob, int op, bool is_input, size_t index) const {
    if (!IsCompiled(op)) return {net_.name(blob)};
    const Graph::OperatorSpecs& specs = executable_->graph.specs_of(op);
    return {net_.name(blob), StrCat((is_input ? specs.inputs : specs.outputs)[index])};
  }

  void DrawBlobs() {
    std::unordered_map<BlobId, std::string> sources;
    std::vector<bool> is_output(net_.num_blobs());
    for (const BlobId blob : net_.outputs()) is_output[blob] = true;
    for (const CheckedOperator& op : net_.operators()) {
      const std::string id = StrCat("op", op.index);
      for (size_t i = 0; i < op.inputs.size(); ++i) {
        const Strings lines = Describe(op.inputs[i], op.index, true, i);
        const auto [source, is_new] = sources.emplace(op.inputs[i], StrCat("feed", op.inputs[i]));
        if (is_new) DrawTerminal(source->second, lines);
        out_ << "  " << source->second << " -> " << id;
        if (source->second.starts_with("op"))
          out_ << " [label=" << Label({' ' + Join(lines, " ")}) << ']';
        out_ << ";\n";
      }
      for (size_t i = 0; i < op.outputs.size(); ++i) {
        const BlobId blob = op.outputs[i];
        sources[blob] = id;
        if (!op.is_final[i] || !(net_.outputs().empty() ? op.last_reader[i] < 0 : is_output[blob]))
          continue;
        DrawTerminal(StrCat("result", blob), Describe(blob, op.index, false, i));
        out_ << "  " << id << " -> result" << blob << ";\n";
      }
    }
  }

  const CheckedNet& net_;
  const Executable* executable_;
  detail::TextStream out_;
};

}  // namespace

std::string Dot(const CheckedNet& net, const Executable* executable) {
  return Drawing(net, executable).Draw();
}

std::string ToDot(const Net& net) { return Dot(CheckedNet(net, {.device = kCpu}), nullptr); }

}  // namespace doppio
