// A thread packs a head's keys and values once. It then takes the queries a block at a time,
// through both products and the softmax between them, so the scores never leave the cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/nn/attention.h"
#include "doppio/operators/nn/cpu/softmax.h"
#include "doppio/operators/nn/cpu/strips.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/attention_kernel.cc"
#include <hwy/foreach_target.h>

#include "doppio/operators/common/partial_vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {

// Multiplies each score by `scale`, and applies the mask if there is one. Its rows are `mask_pitch`
// bytes apart. A row of scores is padded to whole vectors.
void MaskScores(const Rows& scores, float scale, const std::byte* mask, int64_t mask_pitch,
                bool is_bool, float masked_score) {
  const hn::ScalableTag<float> d;
  const hn::Rebind<uint8_t, decltype(d)> bytes;
  const hn::RebindToSigned<decltype(d)> integers;
  constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(d));
  const int64_t columns = scores.columns;
  const auto load = [&](auto tag, const auto* from, int64_t i) HWY_ATTR {
    return i + kLanes <= columns ? hn::LoadU(tag, from + i) : LoadFirst(tag, from + i, columns - i);
  };
  for (int64_t r = 0; r < scores.count; ++r) {
    float* const row = scores.y + r * scores.pitch;
    const std::byte* const mask_row = mask + r * mask_pitch;
    for (int64_t i = 0; i < columns; i += kLanes) {
      auto score = hn::LoadU(d, row + i) * hn::Set(d, scale);
      if (is_bool) {
        const auto sees =
            hn::PromoteTo(integers, load(bytes, reinterpret_cast<const uint8_t*>(mask_row), i));
        score = hn::IfThenElse(hn::RebindMask(d, hn::Eq(sees, hn::Zero(integers))),
                               hn::Set(d, masked_score), score);
      } else if (mask != nullptr) {
        score += load(d, reinterpret_cast<const float*>(mask_row), i);
      }
      hn::StoreU(score, d, row + i);
    }
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {
namespace {

constexpr int64_t kFloat = sizeof(float);
constexpr int64_t kPanelColumns = kLineBytes / kFloat;
constexpr int64_t kBlockQueries = 48;
// The values of so many keys stay in the second-level cache while a block's rows pass over them.
constexpr int64_t kChunkKeys = 512;
// Keys before a band are skipped in such runs, which leaves the others in their lanes.
constexpr int64_t kSkippedKeys = 64;

class AttentionKernel {
 public:
  explicit AttentionKernel(KernelSetup& setup)
      : p_(setup),
        threads_(ThreadsFor(static_cast<double>(setup.input(0).size() + setup.output(0).size()) *
                                static_cast<double>(p_.keys),
                            setup)),
        blocks_(DivideUp(p_.queries, kBlockQueries)),
        // An odd number of lines keeps the rows from crowding into a few of the cache's sets.
        pitch_((DivideUp(p_.keys, kPanelColumns) | 1) * kPanelColumns),
        key_bytes_(RoundUp(p_.keys, kPanelColumns) * p_.depth * kFloat),
        value_bytes_(RoundUp(p_.width, kPanelColumns) * p_.keys * kFloat),
        thread_bytes_(key_bytes_ + value_bytes_ +
                      std::min(kBlockQueries, p_.queries) * pitch_ * kFloat) {
    setup.ReserveScratch(threads_ * thread_bytes_);
    for (int64_t r = 0; r < kBlockQueries; ++r) {
      score_rows_[r] = {.a = r * p_.q.row * kFloat, .y = r * pitch_ * kFloat};
      output_rows_[r] = {.a = r * pitch_ * kFloat, .y = r * p_.y.row * kFloat};
    }
  }

  void operator()(const KernelCall& call) const {
    Share(threads_, p_.heads() * blocks_, [&](int thread, int64_t begin, int64_t end) {
      std::byte* const keys = static_cast<std::byte*>(call.scratch) + thread * thread_bytes_;
      std::byte* const values = keys + key_bytes_;
      auto* const scores = reinterpret_cast<float*>(values + value_bytes_);
      for (int64_t item = begin; item < end; ++item) {
        const Head head = p_.CoordinatesOf(item / blocks_);
        const int64_t block = item % blocks_;
        if (item == begin || block == 0) {
          Pack(Address(call, 1, p_.k, head, 0), {p_.k.column * kFloat, p_.k.row * kFloat}, p_.depth,
               p_.keys, keys);
          Pack(Address(call, 2, p_.v, head, 0), {p_.v.row * kFloat, p_.v.column * kFloat}, p_.keys,
               p_.width, values);
        }
        const int64_t first = p_.queries * block / blocks_;
        const int64_t end_query = p_.queries * (block + 1) / blocks_;
        const int64_t seen = std::max<int64_t>(p_.KeysSeenBy(end_query - 1), 1);
        const auto [band_begin, band_end] = p_.BandOf(first, end_query - 1);
        const int64_t end_key = std::clamp<int64_t>(band_end, 1, seen);
        int64_t key = std::min(band_begin, end_key - 1) / kSkippedKeys * kSkippedKeys;
        Rows rows = {scores, scores, end_query - first, end_key - key, pitch_};
        const auto score = [&] {
          Score(Address(call, 0, p_.q, head, first), keys + key * p_.depth * kFloat, rows);
          Mask(call, head, first, key, rows);
        };
        score();
        if (rows.columns < seen && NeedsAllKeys(first, key, rows)) {
          key = 0;
          rows.columns = seen;
          score();
        }
        Weigh(rows);
        Mix(rows, values + key * kLineBytes,
            call.output<float>(0) + AttentionProblem::Offset(p_.y, head, first));
      }
    });
  }

 private:
  using Head = AttentionProblem::Leading;

  static int64_t ElementBytes(const AttentionProblem::Operand& operand) {
    return operand.is_bool ? 1 : kFloat;
  }

  static const std::byte* Address(const KernelCall& call, int input,
                                  const AttentionProblem::Operand& operand, const Head& head,
                                  int64_t row) {
    return call.input<std::byte>(input) +
           AttentionProblem::Offset(operand, head, row) * ElementBytes(operand);
  }

  void Pack(const std::byte* from, MatrixSteps steps, int64_t depth, int64_t columns,
            std::byte* to) const {
    for (int64_t c = 0; c < columns; c += kPanelColumns)
      strips_.pack(from + c * steps.column, steps, depth, columns - c, to + c * depth * kFloat);
  }

  // `strip` is for all the columns.
  void Multiply(Strip strip) const {
    for (int64_t left = strip.columns; left > 0; left -= strips_.columns) {
      Strip part = strip;
      const int64_t at = (strip.columns - left) * kFloat;
      part.columns = std::min(left, strips_.columns);
      part.b += at / kLineBytes * strip.panel_bytes + at % kLineBytes;
      part.y += at;
      strips_.multiply(part);
    }
  }

  void Score(const std::byte* queries, const std::byte* keys, const Rows& scores) const {
    const Span span = {.depth = p_.depth};
    Multiply({.rows = std::span(score_rows_).first(scores.count),
              .spans = {&span, 1},
              .columns = scores.columns,
              .a = queries,
              .a_step = p_.q.column * kFloat,
              .b = keys,
              .panel_bytes = p_.depth * kLineBytes,
              .y = reinterpret_cast<std::byte*>(scores.y)});
  }

  // The scores are those of the queries from `first` on, and of the keys from `key` on.
  void Mask(const KernelCall& call, const Head& head, int64_t first, int64_t key,
            const Rows& scores) const {
    if (p_.num_masks == 0) mask_(scores, p_.scale, nullptr, 0, false, 0);
    for (int i = 0; i < p_.num_masks; ++i) {
      const AttentionProblem::Operand& mask = p_.masks[i];
      mask_(scores, i == 0 ? p_.scale : 1,
            Address(call, 3 + i, mask, head, first) + key * ElementBytes(mask),
            mask.row * ElementBytes(mask), mask.is_bool, p_.masked_score);
    }
    for (int64_t r = 0; r < scores.count; ++r) {
      const auto place = [&](int64_t of) {
        return scores.y + r * pitch_ + std::clamp<int64_t>(of - key, 0, scores.columns);
      };
      const auto [begin, end] = p_.BandOf(first + r, first + r);
      std::fill(place(0), place(begin), p_.masked_score);
      std::fill(place(end), place(p_.keys), p_.masked_score);
      std::fill(place(p_.KeysSeenBy(first + r)), place(p_.keys),
                -std::numeric_limits<float>::infinity());
    }
  }

  // The last score of each band stands in for its highest.
  bool NeedsAllKeys(int64_t first, int64_t key, const Rows& scores) const {
    for (int64_t r = 0; r < scores.count; ++r) {
      const int64_t last = std::min(p_.BandOf(first + r, first + r).end, p_.KeysSeenBy(first + r));
      if (p_.NeedsAllKeys(scores.y[r * pitch_ + std::max<int64_t>(last - 1 - key, 0)])) return true;
    }
    return false;
  }

  void Weigh(const Rows& scores) const {
    softmax_(scores);
    for (int64_t r = 0; p_.nan_to_zero && r < scores.count; ++r) {
      float* const row = scores.y + r * pitch_;
      if (std::isnan(row[0])) std::fill_n(row, scores.columns, 0.0F);  // All are NaN, or none is.
    }
  }

  void Mix(const Rows& weights, const std::byte* values, float* y) const {
    for (int64_t key = 0; key < weights.columns; key += kChunkKeys) {
      const Span span = {key * kFloat, key * kLineBytes,
                         std::min(kChunkKeys, weights.columns - key)};
      Multiply({.rows = std::span(output_rows_).first(weights.count),
                .spans = {&span, 1},
                .columns = p_.width,
                .a = reinterpret_cast<const std::byte*>(weights.x),
                .a_step = kFloat,
                .b = values,
                .panel_bytes = p_.keys * kLineBytes,
                .y = reinterpret_cast<std::byte*>(y),
                .continues = key > 0});
    }
  }

  AttentionProblem p_;
  int threads_;
  int64_t blocks_;  // Of a head.
  int64_t pitch_;   // Of the scores.
  int64_t key_bytes_;
  int64_t value_bytes_;
  int64_t thread_bytes_;
  std::array<Row, kBlockQueries> score_rows_;
  std::array<Row, kBlockQueries> output_rows_;
  StripKernel strips_ = FindStripKernel(DType::kFloat32);
  SoftmaxFunction softmax_ = FindSoftmax();
  decltype(&N_SCALAR::MaskScores) mask_ = DOPPIO_DISPATCH(MaskScores);
};

}  // namespace

Kernel PrepareAttention(KernelSetup& setup) {
  Require(setup.input(0).dtype == DType::kFloat32, "the CPU's kernel takes only float32");
  return AttentionKernel(setup);
}

}  // namespace doppio::cpu
#endif
