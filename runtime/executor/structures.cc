#include "doppio/runtime/executor/structures.h"

#include <utility>

#include <glog/logging.h>

#include "doppio/runtime/graph/verify.h"

namespace doppio {
namespace {

constexpr size_t kMostExamples = 12;

size_t BytesOf(const Fingerprint& print) {
  return (print.sizes.size() + print.constants.size()) * sizeof(uint64_t);
}

}  // namespace

std::optional<Graph> Structures::Resize(const CheckedNet& net, Outline& outline) {
  std::optional<Fingerprint> print;
  std::unique_lock lock(mutex_);
  const auto* found = structures_.Find([&](const auto& structure) {
    const SizeRules::Example& first = structure->examples[0];
    if (structure->rules && first.outline.structure == outline.print.structure)
      print = structure->rules->Apply(first, outline.print);
    return print.has_value();
  });
  if (found == nullptr) return std::nullopt;
  const std::shared_ptr<const Structure> structure = *found;
  lock.unlock();

  Graph graph = *structure->first;
  try {
    Refit(net, graph, structure->examples[0].graph, *print, outline.known);
    Verify(graph);
  } catch (const std::exception&) {
    return std::nullopt;  // The passes will do it, and the rules will learn from that.
  }
  graph.specs = std::move(outline.graph.specs);
  graph.assumptions = std::move(outline.graph.assumptions);
  graph.is_resized = true;
  return graph;
}

void Structures::Learn(const Outline& outline, const Graph& graph, size_t budget) {
  SizeRules::Example example = {outline.print, FingerprintOf(graph)};
  const size_t example_bytes = BytesOf(example.outline) + BytesOf(example.graph);
  const auto is_alike = [outline = example.outline.structure,
                         graph = example.graph.structure](const auto& structure) {
    return structure->examples[0].outline.structure == outline &&
           structure->examples[0].graph.structure == graph;
  };
  auto structure = std::make_shared<Structure>();
  std::unique_lock lock(mutex_);
  if (const auto* alike = structures_.Find(is_alike)) {
    structure->first = (*alike)->first;
    structure->examples = (*alike)->examples;
  }
  lock.unlock();
  if (structure->first == nullptr) {
    auto first = std::make_shared<Graph>(graph);
    first->specs = {};
    first->assumptions = {};
    structure->first = std::move(first);
  }
  std::vector<SizeRules::Example>& examples = structure->examples;
  if (examples.size() == kMostExamples) examples.erase(examples.begin() + 1);
  examples.push_back(std::move(example));
  structure->rules = SizeRules::From(examples);
  VLOG(1) << "A structure has " << examples.size() << " examples, which "
          << (structure->rules ? "explain" : "do not explain") << " its sizes";
  const size_t bytes = structure->first->bytes() + (examples.size() + 2) * example_bytes;
  lock.lock();
  structures_.Remove(is_alike);
  structures_.Add(std::move(structure), bytes, budget);
}

}  // namespace doppio
