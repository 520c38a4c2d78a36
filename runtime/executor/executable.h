#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/runtime/graph/build.h"
#include "doppio/runtime/graph/graph.h"
#include "doppio/runtime/passes/memory_layout.h"
#include "doppio/runtime/passes/passes.h"

namespace doppio {

// Which blobs outlive a run, by BlobId.
using KeptBlobs = std::shared_ptr<const std::vector<bool>>;

// A graph, ready to run: one prepared step for each node. It holds no memory of any one run, so
// threads share it.
struct Executable {
  struct Step {
    std::shared_ptr<const Kernel> kernel{};  // Null for a transfer. Steps that are alike share one.
    std::string name{};
    std::string method{};  // If its kernel chose among several.
    uint64_t digest = 0;   // Of its node, if the kernel may be shared.
    size_t scratch_bytes = 0;
    size_t counters = 0;
    size_t first_counter = 0;
  };
  // Steps on one device that are queued together.
  struct Batch {
    int begin = 0;
    int end = 0;
    std::string collectives{};  // Its NCCL steps, which the ranks compare before each run.
    Device device{};
    // It writes over state, so a fault before it must be heard of first.
    bool awaits_checks = false;
    bool is_replayed = false;  // As a CUDA Graph.
  };

  size_t bytes = 0;  // About how much memory it holds.
  Folding folding = Folding::kScalesAndShifts;
  bool is_random = false;
  // It completes the net's state, after checks that no batch has waited for.
  bool awaits_checks = false;
  Graph graph;
  MemoryLayout memory;
  std::vector<Step> steps;
  std::vector<Batch> batches;
  std::map<Device, size_t> counters;
  std::vector<ValueId> feeds;           // The roots that are blobs, and that a step reads.
  std::map<ValueId, Tensor> constants;  // On their devices.
  std::vector<int64_t> increments;      // For each output: see Increments; else 0.

  // Whether the blobs are as the graph assumes.
  bool Fits(BlobReader& blobs) const;
  // Adds the blobs that it took for constants, and that have changed.
  void RefuteGuesses(BlobReader& blobs, std::vector<BlobId>& refuted) const;
  // For each of its steps, those that it follows.
  std::vector<std::vector<int>> DependenciesOf(const Batch& batch) const;
};

// The blobs that those operators change only by counting up, and by how much.
std::unordered_map<BlobId, int64_t> Increments(const CheckedNet& net, int begin, int end);

// Finishes a graph that has been through RunPasses. The memory of the outputs will be aligned to
// `output_alignment`. It shares what it can with `earlier`, which is null or of the same stretch.
std::shared_ptr<Executable> Compile(const CheckedNet& net, Graph built, size_t output_alignment,
                                    const Executable* earlier);

}  // namespace doppio
