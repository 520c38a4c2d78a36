#include <cmath>
#include <optional>

#include "doppio/operators/nn/cuda/cudnn.h"
#include "doppio/operators/nn/cuda/cudnn_engines.h"

namespace doppio::cuda {
namespace {

struct HeadLayout {
  Shape sizes;
  Strides strides;
};

// As [batch, heads, rows, columns]. Of three leading dimensions the last two are the heads, and
// an operand that stands still along the last has fewer of those.
std::optional<HeadLayout> InHeads(const GpuAttention& p, const AttentionProblem::Operand& operand,
                                  int64_t rows, int64_t columns, bool is_mask = false) {
  const auto [first, second, third] = p.sizes;
  const auto [a, b, c] = operand.leading;
  HeadLayout layout = {{first, second * third, rows, columns},
                       {a, third > 1 ? c : b, operand.row, 1}};
  const bool is_grouped = third > 1 && p.k.leading[2] == 0;
  if (first == 1 && !is_grouped) {
    layout = {{second, third, rows, columns}, {b, c, operand.row, 1}};
  } else if (c == 0 && (b == 0 || !is_mask)) {
    layout.sizes[1] = second;
    layout.strides[1] = b;
  } else if (second > 1 && b != c * third) {
    return std::nullopt;
  }
  for (int d = 2; d >= 0; --d) {
    if (layout.strides[d] != 0) continue;
    if (!is_mask && layout.sizes[d] > 1) return std::nullopt;
    layout.sizes[d] = 1;
    layout.strides[d] = layout.sizes[d + 1] * layout.strides[d + 1];
  }
  return layout;
}

// cuDNN gives zeros to a query that sees no key.
bool MeansTheSameToCudnn(const GpuAttention& p) {
  const bool has_band = p.band_first > -p.keys || p.band_last < p.queries;
  const bool is_window = p.band_first <= 0 && (p.is_causal ? p.band_last >= 0 : p.band_last == 0);
  return kHalfTypes.contains(p.arithmetic.dtype) && p.has_whole_vectors && p.num_masks <= 1 &&
         (p.num_masks == 0 || (!p.masks[0].is_bool && !p.masks[0].is_float32 && p.nan_to_zero)) &&
         (!has_band || (is_window && p.masked_score == -INFINITY)) &&
         (p.queries <= p.keys || (!p.is_causal && !has_band));
}

}  // namespace

Families CudnnFamilies(const GpuAttention& p) {
  if (!MeansTheSameToCudnn(p)) return {};
  const std::optional<HeadLayout> q = InHeads(p, p.q, p.queries, p.depth);
  const std::optional<HeadLayout> k = InHeads(p, p.k, p.keys, p.depth);
  const std::optional<HeadLayout> v = InHeads(p, p.v, p.keys, p.width);
  const std::optional<HeadLayout> y = InHeads(p, p.y, p.queries, p.width);
  const std::optional<HeadLayout> mask = InHeads(p, p.masks[0], p.queries, p.keys, true);
  if (!q || !k || !v || !y || !mask || q->sizes[1] != y->sizes[1] || !HasCudnn()) return {};
  const auto describe = [p, q = *q, k = *k, v = *v, y = *y, mask = *mask](CudnnGraph& graph) {
    fe::graph::SDPA_attributes options;
    options.set_generate_stats(false).set_attn_scale(p.scale);
    if (p.is_causal || p.band_last == 0) {
      options.set_diagonal_band_right_bound(0).set_diagonal_alignment(
          p.queries == p.keys ? fe::DiagonalAlignment_t::TOP_LEFT
                              : fe::DiagonalAlignment_t::BOTTOM_RIGHT);
    }
    if (p.band_first > -p.keys)
      options.set_diagonal_band_left_bound(static_cast<int>(1 - p.band_first));
    if (p.num_masks > 0)
      options.set_bias(graph.Input(CudnnGraph::kResidual, mask.sizes, mask.strides));
    graph.Output(graph.sdpa(graph.Input(CudnnGraph::kX, q.sizes, q.strides),
                            graph.Input(CudnnGraph::kW, k.sizes, k.strides),
                            graph.Input(CudnnGraph::kBias, v.sizes, v.strides), options)[0],
                 y.sizes, y.strides);
  };
  return {{"cuDNN", [=] {
             return CudnnGraph::Engines({p.arithmetic, kWorkspaceBytes, 1, true}, describe);
           }}};
}

}  // namespace doppio::cuda
