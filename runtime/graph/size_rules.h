#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "doppio/runtime/graph/fingerprint.h"

namespace doppio {

// Tells the sizes of a graph after the passes from those of its outline.
//
// The passes only copy the numbers that operators gave them, and multiply sizes. Which number
// became which is read off examples of one structure. That is ambiguous wherever two numbers or
// products happened to change alike, so each such coincidence is a condition: an outline that
// breaks one gets no answer, and is worth adding as an example.
class SizeRules {
 public:
  struct Example {
    Fingerprint outline;
    Fingerprint graph;
  };

  // Nothing, if there are too few examples or they leave a number unexplained.
  static std::optional<SizeRules> From(const std::vector<Example>& examples);

  // `first` is the first of the examples.
  std::optional<Fingerprint> Apply(const Example& first, const Fingerprint& outline) const;

 private:
  // A product of up to two of the outline's sizes, by their places.
  using Term = std::pair<int, int>;
  static constexpr int kOne = -1;
  struct Range {
    int place;
    int64_t lowest;
    int64_t highest;
  };

  bool ExplainSizes(const std::vector<Example>& examples);
  bool ExplainConstants(const std::vector<Example>& examples);

  std::vector<std::pair<Term, Term>> proportional_;
  std::vector<Range> ranges_;
  std::vector<std::pair<size_t, Term>> sizes_;  // Those of the graph that change, and with what.
  // For each constant of the outline, the first that has always equalled it; kOne if it is fixed.
  std::vector<int> equal_;
  std::vector<std::pair<size_t, int>> constants_;
};

}  // namespace doppio
