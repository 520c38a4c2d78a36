#pragma once

// _Attention(Q [..., queries, depth], K [..., keys, depth], V [..., keys, width], masks...)
//     -> Y [..., queries, width]
// is the kernel of Attention, and takes the same arguments. Q, K and V have equal leading
// dimensions and any strides, and none is empty. A mask is bool, float32 or of their dtype,
// broadcasts to the scores and is dense along the keys. Y is dense along the width.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "doppio/core/kernel.h"

namespace doppio {

// What both devices' kernels know of one _Attention. Steps are in elements.
struct AttentionProblem {
  static constexpr int kMostMasks = 3;
  static constexpr int kMostLeadingDimensions = 3;
  // A score that is this much below another has no weight beside it.
  static constexpr float kNegligible = 104;

  using Leading = std::array<int64_t, kMostLeadingDimensions>;

  // One matrix for each head.
  struct Operand {
    Leading leading{};
    int64_t row = 0;
    int64_t column = 0;
    bool is_bool = false;
    bool is_float32 = false;
  };

  explicit AttentionProblem(const KernelSetup& setup)
      : queries(setup.input(0).shape.end()[-2]),
        keys(setup.input(1).shape.end()[-2]),
        depth(setup.input(0).shape.back()),
        width(setup.input(2).shape.back()),
        q(InputOf(setup, 0)),
        k(InputOf(setup, 1)),
        v(InputOf(setup, 2)),
        y(OperandOf(setup.output(0), setup.output_strides(0))),
        num_masks(setup.num_inputs() - 3),
        scale(setup.arg<float>("scale")),
        masked_score(setup.arg<float>("masked_score")),
        is_causal(setup.arg<bool>("causal")),
        nan_to_zero(setup.arg<bool>("nan_to_zero")) {
    const Shape& shape = setup.input(0).shape;
    std::copy_backward(shape.begin(), shape.end() - 2, sizes.end());
    for (int i = 0; i < num_masks; ++i) masks.at(i) = InputOf(setup, 3 + i);
    if (!setup.has_arg("band")) return;
    const Ints& band = setup.arg<Ints>("band");
    band_first = std::clamp(band[0], band_first, band_last);
    band_last = std::clamp(band[1], -keys, band_last);
  }

  constexpr int64_t heads() const { return sizes[0] * sizes[1] * sizes[2]; }

  // The steps to a head's matrix are these coordinates times Operand::leading.
  constexpr Leading CoordinatesOf(int64_t head) const {
    const int64_t outer = head / sizes[2];
    return {outer / sizes[1], outer % sizes[1], head % sizes[2]};
  }
  static constexpr int64_t Offset(const Operand& operand, const Leading& head, int64_t row) {
    return head[0] * operand.leading[0] + head[1] * operand.leading[1] +
           head[2] * operand.leading[2] + row * operand.row;
  }

  // How many of the keys a query sees, from the first on.
  constexpr int64_t KeysSeenBy(int64_t query) const {
    return is_causal ? AmongKeys(keys - queries + query + 1) : keys;
  }

  struct Keys {
    int64_t begin;
    int64_t end;
  };
  // Those that are in the band of any of these queries.
  constexpr Keys BandOf(int64_t first_query, int64_t last_query) const {
    const int64_t past = keys - queries;
    return {AmongKeys(past + first_query + band_first),
            AmongKeys(past + last_query + band_last + 1)};
  }
  // Whether the keys outside a query's band have any weight, if its highest score in it is this.
  constexpr bool NeedsAllKeys(float highest) const {
    return (band_first > -keys || band_last < queries) && masked_score > -INFINITY &&
           !(highest - masked_score > kNegligible);
  }

  Leading sizes = {1, 1, 1};
  int64_t queries;
  int64_t keys;
  int64_t depth;
  int64_t width;
  Operand q;
  Operand k;
  Operand v;
  Operand y;
  std::array<Operand, kMostMasks> masks{};
  int num_masks;
  float scale;
  float masked_score;
  bool is_causal;
  bool nan_to_zero;
  int64_t band_first = -keys;
  int64_t band_last = queries;

 private:
  // std::clamp takes references, for which a GPU's thread would need a stack.
  constexpr int64_t AmongKeys(int64_t place) const {
    return place < 0 ? 0 : place < keys ? place : keys;
  }

  static Operand OperandOf(const TensorSpec& spec, const Strides& strides) {
    const auto step = [&](int from_end) {
      const int d = spec.rank() - from_end;
      return d >= 0 && spec.shape[d] > 1 ? strides[d] : 0;
    };
    return {{step(5), step(4), step(3)},
            step(2),
            step(1),
            spec.dtype == DType::kBool,
            spec.dtype == DType::kFloat32};
  }
  static Operand InputOf(const KernelSetup& setup, int index) {
    return OperandOf(setup.input(index), setup.input_strides(index));
  }
};

namespace cpu {
Kernel PrepareAttention(KernelSetup& setup);
}  // namespace cpu

}  // namespace doppio
