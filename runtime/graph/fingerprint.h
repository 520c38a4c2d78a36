#pragma once

// Graphs as plain numbers, so that two can be compared apart from their sizes.

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "doppio/runtime/graph/graph.h"

namespace doppio {

// Mixes numbers into 64 bits, which stand for them.
class Digest {
 public:
  template <class... Numbers>
  Digest& Add(Numbers... numbers) {
    (Mix(static_cast<uint64_t>(numbers)), ...);
    return *this;
  }
  Digest& AddBytes(const void* data, size_t bytes);
  template <class Range>
  Digest& AddAll(const Range& range) {
    for (const auto number : range) Add(number);
    return Add(range.size());
  }

  uint64_t value() const { return state_; }

 private:
  void Mix(uint64_t number) {
    const auto product = static_cast<__uint128_t>(state_ ^ number) * 0x9E3779B97F4A7C15;
    state_ = (static_cast<uint64_t>(product >> 64) ^ static_cast<uint64_t>(product)) + 0x2545F491;
  }

  uint64_t state_ = 0x243F6A8885A308D3;
};

// Of a dense tensor's dtype and bytes.
uint64_t DigestOf(const Tensor& tensor);
// Of an operator's type, arguments and kernel.
uint64_t DigestOf(const CheckedOperator& op);
// Of all that preparing the node's kernel depends on.
uint64_t DigestOf(const Graph& graph, const Node& node);
// Of all that a schema can learn of a value. `known` is the digest of its root's elements, or 0.
uint64_t DigestOf(const Graph& graph, ValueId value, uint64_t known);

struct Fingerprint {
  uint64_t structure = 0;  // The digest of all that is not below.
  // Each dimension, stride and offset. 0 and 1 change what an operator means, and so are structure.
  std::vector<int64_t> sizes;
  // The bits of each constant of a loop, and the digest of each known tensor and kernel.
  std::vector<uint64_t> constants;
};

Fingerprint FingerprintOf(const Graph& graph);

// What the digests among a fingerprint's constants stand for.
struct Digested {
  std::unordered_map<uint64_t, Tensor> tensors;
  std::unordered_map<uint64_t, KernelWork> kernels;
};
// The constants then include the elements of short tensors, which a pass may write into a loop.
Fingerprint FingerprintOf(const Graph& graph, Digested& known);

// Gives a graph whose fingerprint is `from` the sizes and constants of `to`.
void Refit(const CheckedNet& net, Graph& graph, const Fingerprint& from, const Fingerprint& to,
           const Digested& known);

}  // namespace doppio
