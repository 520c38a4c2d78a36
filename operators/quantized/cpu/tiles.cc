#include "doppio/operators/quantized/cpu/tiles.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/quantized/cpu/tiles.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<int32_t> kWords;
constexpr hn::ScalableTag<float> kFloats;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kWords));
using Words = hn::Vec<hn::ScalableTag<int32_t>>;

// Each of these kinds of product has a tile that fills the registers, and a way to add one word of
// weights times the input to the sums of a vector of channels.

// Four bytes times four weights, in 16 bits. The instruction that would take the bytes as they are
// saturates.
struct WideningProduct {
  static constexpr int kRows = 4;
  static constexpr int kVectors = 2;

  static HWY_INLINE Words Load(const uint8_t* input, int64_t /*column*/) {
    int32_t word = 0;
    std::memcpy(&word, input, sizeof word);
    return hn::Set(kWords, word);
  }

  static HWY_INLINE Words Add(Words sums, Words bytes, Words weights) {
#if HWY_TARGET == HWY_SCALAR
    for (int bit = 0; bit < 32; bit += 8) {
      sums += hn::Set(kWords, static_cast<uint8_t>(hn::GetLane(bytes) >> bit) *
                                  static_cast<int8_t>(hn::GetLane(weights) >> bit));
    }
    return sums;
#else
    const hn::Repartition<int16_t, hn::ScalableTag<int32_t>> pairs;
    const auto x = hn::BitCast(pairs, bytes);
    const auto w = hn::BitCast(pairs, weights);
    Words rest = hn::Zero(kWords);
    sums = hn::ReorderWidenMulAccumulate(kWords, hn::And(x, hn::Set(pairs, 0xFF)),
                                         hn::ShiftRight<8>(hn::ShiftLeft<8>(w)), sums, rest);
    sums = hn::ReorderWidenMulAccumulate(kWords, As<int16_t>(hn::ShiftRight<8>(As<uint16_t>(x))),
                                         hn::ShiftRight<8>(w), sums, rest);
    return hn::RearrangeToOddPlusEven(sums, rest);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
// The same in one instruction, for which Highway 1.0.3 has no function.
struct VnniProduct : WideningProduct {
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

  static HWY_INLINE Words Add(Words sums, Words bytes, Words weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(bytes.raw), "v"(weights.raw));
    return sums;
  }
};
#endif

struct DepthwiseProduct {
  static constexpr int kRows = 4;
  static constexpr int kVectors = 2;

  static HWY_INLINE Words Load(const uint8_t* input, int64_t column) {
    return hn::PromoteTo(kWords, hn::LoadU(Like<uint8_t, Words>(), input + column));
  }
  static HWY_INLINE Words Add(Words sums, Words bytes, Words weights) {
    return sums + bytes * weights;
  }
};

template <class V>
HWY_INLINE void StoreSome(V bytes, int64_t count, uint8_t* to) {
  const hn::DFromV<V> tag;
  if (HWY_LIKELY(count >= static_cast<int64_t>(hn::Lanes(tag)))) return hn::StoreU(bytes, tag, to);
  std::array<uint8_t, hn::MaxLanes(tag)> buffer;
  hn::StoreU(bytes, tag, buffer.data());
  for (int64_t i = 0; i < count; ++i) to[i] = buffer[i];
}

template <int kRows, int kVectors>
using Tile = std::array<std::array<Words, kVectors>, kRows>;

// Rows past the batch's end repeat its last window.
template <class Product, int kRows, int kVectors>
HWY_INLINE void Accumulate(const WindowBatch& batch, const FilterGroup& group, int64_t row,
                           int64_t column, Tile<kRows, kVectors>& sums) {
  std::array<const uint8_t*, kRows> starts;
  std::array<const int32_t*, kVectors> panels;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r)
    starts[r] = batch.starts[std::min(row + r, std::ssize(batch.starts) - 1)];
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v)
    panels[v] = group.panels + group.layout->WordOf(column + v * kLanes);
  const int64_t run = group.layout->run;
  int64_t word = 0;
  for (const int64_t offset : batch.offsets) {
    for (int64_t at = offset; at < offset + run; at += kBytesInWord, word += kPanelWidth) {
      std::array<Words, kVectors> weights;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(kWords, panels[v] + word);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          const Words bytes = Product::Load(starts[r] + at, column + v * kLanes);
          sums[r][v] = Product::Add(sums[r][v], bytes, weights[v]);
        }
      }
    }
  }
}

// It is apart from the products, so that they have all the registers. Each stage takes a whole row
// before the next, as one vector's chain of operations is too long for the processor to look past.
template <int kVectors>
HWY_NOINLINE void Requantize(const std::array<Words, kVectors>* sums, int64_t rows,
                             const WindowBatch& batch, const FilterGroup& group, int64_t row,
                             int64_t column) {
  const FilterGroup g = group;  // A store of bytes might change anything but a local.
  const auto inverse_scale = hn::Set(kFloats, g.inverse_output_scale);
  const auto lowest = hn::Set(kFloats, static_cast<float>(g.lowest_output - g.output_zero_point));
  const auto highest = hn::Set(kFloats, static_cast<float>(UINT8_MAX - g.output_zero_point));
  const auto zero_point = hn::Set(Like<uint8_t, Words>(), g.output_zero_point);
  const int64_t count = g.layout->width - column;
  const int64_t pitch = batch.output_pitch;
  uint8_t* output = batch.output + row * pitch + column;
  for (int64_t r = 0; r < rows; ++r, output += pitch) {
    std::array<hn::Vec<hn::ScalableTag<float>>, kVectors> x;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) {
      Words sum = sums[r][v];
      if (g.window_sums != nullptr) {
        sum -= hn::LoadU(kWords, g.zero_points + column + v * kLanes) *
               hn::Set(kWords, g.window_sums[row + r]);
      }
      x[v] = hn::ConvertTo(kFloats, sum) * hn::LoadU(kFloats, g.scales + column + v * kLanes);
    }
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      x[v] = (x[v] + hn::LoadU(kFloats, g.biases + column + v * kLanes)) * inverse_scale;
#pragma GCC unroll 8
    for (auto& steps : x) steps = hn::IfThenElseZero(IsNumber(steps), hn::Max(steps, lowest));
#pragma GCC unroll 8
    for (auto& steps : x) steps = hn::Min(steps, highest) + hn::Set(kFloats, kRounder);
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v)
      StoreSome(Narrow<uint8_t>(x[v]) + zero_point, count - v * kLanes, output + v * kLanes);
  }
}

template <class Product, int kRows, int kVectors>
HWY_NOINLINE void ConvolveTile(const WindowBatch& batch, const FilterGroup& group, int64_t row,
                               int64_t column) {
  Tile<kRows, kVectors> sums;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r)
      sums[r][v] = hn::LoadU(kWords, group.initial_sums + column + v * kLanes);
  }
  Accumulate<Product, kRows, kVectors>(batch, group, row, column, sums);
  // A tile whose address escapes would not stay in registers.
  Tile<kRows, kVectors> stored;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) stored[r][v] = sums[r][v];
  }
  Requantize<kVectors>(stored.data(), std::min<int64_t>(kRows, std::ssize(batch.starts) - row),
                       batch, group, row, column);
}

template <class Product, int kVectors = Product::kVectors>
void Convolve(const WindowBatch& batch, const FilterGroup& group, int64_t begin, int64_t end) {
  const int64_t rows = std::ssize(batch.starts);
  for (; end - begin > (kVectors - 1) * kLanes; begin += kVectors * kLanes) {
    int64_t row = 0;
    for (; rows - row > Product::kRows / 3; row += Product::kRows)
      ConvolveTile<Product, Product::kRows, kVectors>(batch, group, row, begin);
    for (; row < rows; ++row) ConvolveTile<Product, 1, kVectors>(batch, group, row, begin);
  }
  if constexpr (kVectors > 1) Convolve<Product, kVectors / 2>(batch, group, begin, end);
}

template <class Product>
void Sum(const WindowBatch& batch, const FilterGroup& group, int32_t* sums) {
  constexpr int kRows = Product::kRows;
  for (int64_t row = 0; row < std::ssize(batch.starts); row += kRows) {
    Tile<kRows, 1> tile;
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) tile[r][0] = hn::Zero(kWords);
    Accumulate<Product, kRows, 1>(batch, group, row, 0, tile);
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) sums[row + r] = hn::GetLane(tile[r][0]);
  }
}

void Maximum(const WindowBatch& batch, int64_t channels) {
  const hn::ScalableTag<uint8_t> tag;
  uint8_t* output = batch.output;
  for (const uint8_t* start : batch.starts) {
    for (int64_t c = 0; c < channels; c += static_cast<int64_t>(hn::Lanes(tag))) {
      auto most = hn::Zero(tag);
      for (const int64_t offset : batch.offsets)
        most = hn::Max(most, hn::LoadU(tag, start + offset + c));
      StoreSome(most, channels - c, output + c);
    }
    output += batch.output_pitch;
  }
}

}  // namespace

Int8Loops Loops(bool depthwise) {
  if (depthwise) return {Convolve<DepthwiseProduct>, nullptr, Maximum};
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512vnni"))
    return {Convolve<VnniProduct>, Sum<VnniProduct>, Maximum};
#endif
  return {Convolve<WideningProduct>, Sum<WideningProduct>, Maximum};
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

Int8Loops FindInt8Loops(bool depthwise) { return DOPPIO_DISPATCH(Loops)(depthwise); }

}  // namespace doppio::cpu
#endif
