#include "doppio/runtime/executor/explain.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

std::string Named(const CheckedNet& net, int op) {
  return StrCat("operator ", net.label(op), " (", net.net().operators[op].type, ')');
}

// "0-3, 7".
std::string Ranges(const CheckedNet& net, const std::vector<int>& numbers) {
  Strings parts;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    parts.push_back(
        StrCat(net.label(numbers[first]), last > first ? '-' + net.label(numbers[last]) : ""));
  }
  return Join(parts, ", ");
}

std::string Values(const CheckedNet& net, const Graph& graph, const std::vector<ValueId>& ids) {
  Strings parts;
  for (const ValueId id : ids) {
    const Value& value = graph.values[id];
    const Value::Source source = graph.root(id).source;
    const std::string name = value.blob != kNoBlob                 ? Quoted(net.name(value.blob))
                             : source == Value::Source::kConstant  ? "a constant"
                             : source == Value::Source::kDerived   ? "a derived weight"
                             : source == Value::Source::kRunNumber ? "the run's number"
                                                                   : "a temporary";
    parts.push_back(StrCat(name, ' ', value.spec,
                           value.is_contiguous() ? "" : StrCat(" with strides ", value.strides)));
  }
  return Join(parts, ", ");
}

void ExplainSteps(std::ostream& out, const CheckedNet& net, const Executable& executable) {
  const Graph& graph = executable.graph;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    out << "step " << n << " on " << node.device << ": " << executable.steps[n].name;
    if (!node.operators.empty()) {
      out << (node.operators.size() > 1 ? " (fused operators " : " (operator ")
          << Ranges(net, node.operators) << ')';
    }
    if (!executable.steps[n].method.empty()) out << "\n  method " << executable.steps[n].method;
    if (!node.inputs.empty()) out << "\n  reads  " << Values(net, graph, node.inputs);
    if (!node.outputs.empty()) out << "\n  writes " << Values(net, graph, node.outputs);
    out << '\n';
  }
  for (const Executable::Batch& batch : executable.batches) {
    if (!batch.is_replayed || batch.end - batch.begin < 2) continue;
    out << "steps " << batch.begin << '-' << batch.end - 1 << " are replayed as a CUDA Graph; "
        << std::ranges::count(executable.DependenciesOf(batch), std::vector<int>())
        << " can start at once\n";
  }
}

void ExplainNotes(std::ostream& out, const CheckedNet& net, const Graph& graph) {
  std::set<int> running;
  for (const Node& node : graph.nodes) running.insert(node.operators.begin(), node.operators.end());
  // A later pass may have joined what an earlier one left apart.
  std::set<std::pair<int, int>> together;
  for (const Node& node : graph.nodes) {
    for (const int a : node.operators) {
      for (const int b : node.operators) together.emplace(a, b);
    }
  }
  std::set<std::tuple<Graph::Note::Topic, int, int, std::string>> notes;
  for (const Graph::Note& note : graph.notes) {
    if (note.topic != Graph::Note::Topic::kNotFused || !together.contains({note.op, note.other_op}))
      notes.emplace(note.topic, note.op, note.other_op, note.text);
  }
  for (const auto& [topic, op, other, text] : notes) {
    if (topic == Graph::Note::Topic::kNotFused) {
      out << "not fused: " << Named(net, op) << " with " << Named(net, other) << ": " << text
          << '\n';
    } else if (topic == Graph::Note::Topic::kLeftAlone) {
      out << "left alone: " << Named(net, op) << ": " << text << '\n';
    } else if (topic == Graph::Note::Topic::kRewritten) {
      running.insert(op);
      out << "rewritten: " << Named(net, op) << ": " << text
          << (other >= 0 ? ' ' + Named(net, other) : "") << '\n';
    } else if (running.insert(op).second) {
      out << "removed: " << Named(net, op) << ": " << text
          << (other >= 0 ? ' ' + Named(net, other) : "") << '\n';
    }
  }
  for (int op = graph.begin; op < graph.end; ++op) {
    if (running.contains(op)) continue;
    out << "no step: " << Named(net, op) << " gives a view, a constant or no elements\n";
  }
}

}  // namespace

std::string Explain(const CheckedNet& net, const std::vector<const Executable*>& executables) {
  detail::TextStream out;
  if (net.size() == 0) out << "0 operators in 0 steps\n";
  int end = 0;
  for (const Executable* executable : executables) {
    const Graph& graph = executable->graph;
    if (graph.begin > 0)
      out << "\nfrom " << Named(net, graph.begin) << ", with its latest shapes: ";
    out << Counted(graph.end - graph.begin, "operator") << " in "
        << Counted(std::ssize(executable->steps), "step")
        << (graph.is_resized ? ", resized from an earlier shape\n" : "\n");
    ExplainSteps(out, net, *executable);
    ExplainNotes(out, net, graph);
    for (const auto& [device, arena] : executable->memory.arenas) {
      out << "arena on " << device << ": " << arena.bytes << " bytes, for at most "
          << arena.most_alive << " alive at one step\n";
    }
    end = graph.end;
  }
  const auto is_periodic = [](const CheckedOperator& op) {
    return !op.jump && !op.schema->period.empty();
  };
  while (end < net.size() && is_periodic(net.operators()[end])) ++end;
  if (end < net.size()) {
    out << "from " << Named(net, end)
        << " on, shapes depend on data: the rest is compiled during the run\n";
  }
  return std::move(out).str();
}

}  // namespace doppio
