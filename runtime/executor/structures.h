#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "doppio/runtime/executor/recently_used.h"
#include "doppio/runtime/graph/size_rules.h"

namespace doppio {

// The graphs that the passes have made of one stretch of a net, from which those for other sizes
// follow without the passes. Threads may share it.
class Structures {
 public:
  // What BuildOutline gave for the blobs as they are now.
  struct Outline {
    explicit Outline(Graph built) : graph(std::move(built)), print(FingerprintOf(graph, known)) {}

    Graph graph;
    Digested known;
    Fingerprint print;
  };

  // If it succeeds, the graph has taken the outline's specs and assumptions.
  std::optional<Graph> Resize(const CheckedNet& net, Outline& outline);
  void Learn(const Outline& outline, const Graph& graph, size_t budget);

 private:
  struct Structure {
    std::shared_ptr<const Graph> first;
    std::vector<SizeRules::Example> examples;
    std::optional<SizeRules> rules;
  };

  std::mutex mutex_;
  RecentlyUsed<std::shared_ptr<const Structure>> structures_;
};

}  // namespace doppio
