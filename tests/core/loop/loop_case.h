#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "doppio/core/loop/loop_nest.h"

namespace doppio::test {

// A loop with its tensors, which lie in one block of memory with guard bytes between them. Copy
// `memory` to an address that kAlignment divides, run an engine there, and check what it left.
struct LoopCase {
  LoopNest nest{};
  std::vector<std::byte> memory{};
  std::vector<int64_t> input_offsets{};  // Of each tensor's first element, in bytes.
  std::vector<int64_t> output_offsets{};

  // These make room for a tensor, `misalignment` elements past a multiple of kAlignment.
  void AddInput(DType dtype, const Strides& strides, int misalignment = 0);
  void AddInput(const Access& access, int misalignment = 0);
  void AddOutput(DType dtype, const Strides& strides, int misalignment = 0);
  // Appends to the program, and returns the instruction's number.
  int32_t Emit(Primitive primitive, DType dtype, std::array<int32_t, 3> args = {-1, -1, -1},
               uint64_t immediate = 0);

  // The same for a reduction, over the dimensions in which `result` has a zero stride.
  int32_t Reduce(Primitive primitive, int32_t term, const Strides& result);

  // The address of each tensor in a copy of `memory` at `base`.
  std::vector<void*> Inputs(void* base) const;
  std::vector<void*> Outputs(void* base) const;
};

std::string Describe(const LoopNest& nest);

// The byte offset of each element of a tensor from its first, in the loop's row-major order.
std::vector<int64_t> ElementOffsets(const Shape& sizes, const Access& access);

// What a plain evaluation of a case gives.
class ExpectedResult {
 public:
  explicit ExpectedResult(const LoopCase& loop);

  // Results must have the same bits, NaN payloads aside, and no other byte may have changed. A sum
  // of floats over several dimensions (which only an output may use) must be within the bound for a
  // tree, and a transcendental function (which only an output may use) within `max_ulps`. After a
  // division by zero, only the status counts.
  testing::AssertionResult Matches(std::span<const std::byte> memory, int32_t status,
                                   double max_ulps) const;

 private:
  struct Element {
    int64_t offset;
    size_t output;
    uint64_t bits;
    long double exact = 0;      // For a transcendental function or a float's reduction.
    long double magnitude = 0;  // The sum of the absolute values of a sum's terms.
  };

  bool Accepts(const Element& element, uint64_t bits, double max_ulps) const;

  const LoopCase& loop_;
  std::vector<Element> elements_;
  std::vector<int32_t> faults_;
};

}  // namespace doppio::test
