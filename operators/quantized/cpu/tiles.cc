#include "doppio/operators/quantized/cpu/tiles.h"

#include <algorithm>
#include <array>
#include <cstring>

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/quantized/cpu/tiles.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"
#include "doppio/operators/common/partial_vectors-inl.h"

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
  static constexpr int kTakenFromBytes = 0;  // Before they are multiplied.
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
    // Only x86 leaves each sum in its own lane meanwhile.
    Words some = HWY_ARCH_X86 ? sums : hn::Zero(kWords);
    Words rest = hn::Zero(kWords);
    some = hn::ReorderWidenMulAccumulate(kWords, hn::And(x, hn::Set(pairs, 0xFF)),
                                         hn::ShiftRight<8>(hn::ShiftLeft<8>(w)), some, rest);
    some = hn::ReorderWidenMulAccumulate(kWords, As<int16_t>(hn::ShiftRight<8>(As<uint16_t>(x))),
                                         hn::ShiftRight<8>(w), some, rest);
    return (HWY_ARCH_X86 ? hn::Zero(kWords) : sums) + hn::RearrangeToOddPlusEven(some, rest);
#endif
  }
};

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
// The same in one instruction, for which Highway 1.0.3 has no function.
struct DotProduct : WideningProduct {
  static constexpr int kRows = 6;
  static constexpr int kVectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;

  static bool IsSupported() {
    static const bool kIsSupported = [] {
      std::array<unsigned, 4> r{};
      __get_cpuid_count(7, HWY_TARGET == HWY_AVX3 ? 0 : 1, r.data(), &r[1], &r[2], &r[3]);
      return (HWY_TARGET == HWY_AVX3 ? r[2] & bit_AVX512VNNI : r[0] & bit_AVXVNNI) != 0;
    }();
    return kIsSupported;
  }

  static HWY_INLINE Words Add(Words sums, Words bytes, Words weights) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(bytes.raw), "v"(weights.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(bytes.raw), "x"(weights.raw));
#endif
    return sums;
  }
};
#elif HWY_TARGET == HWY_NEON
// Arm's instruction takes only signed bytes.
struct DotProduct : WideningProduct {
  static constexpr int kTakenFromBytes = 128;
  static constexpr int kRows = 6;
  static constexpr int kVectors = 4;

  static bool IsSupported() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

  static HWY_INLINE Words Load(const uint8_t* input, int64_t column) {
    return hn::Xor(WideningProduct::Load(input, column),
                   hn::Set(kWords, static_cast<int32_t>(0x80808080)));
  }

  static HWY_INLINE Words Add(Words sums, Words bytes, Words weights) {
    asm(".arch armv8.2-a+crypto+dotprod\nsdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(bytes.raw), "w"(weights.raw));
    return sums;
  }
};
#endif

struct DepthwiseProduct {
  static constexpr int kTakenFromBytes = 0;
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
HWY_INLINE void StoreSome(V lanes, int64_t count, hn::TFromV<V>* to) {
  const hn::DFromV<V> tag;
  if (HWY_LIKELY(count >= static_cast<int64_t>(hn::Lanes(tag)))) return hn::StoreU(lanes, tag, to);
  StoreFirst(lanes, tag, to, count);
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

// One of the group's parameters for a vector of columns, or zeros if it has none.
template <class T>
HWY_INLINE auto OfColumns(const T* parameters, const FilterGroup& group, int64_t column) {
  const hn::ScalableTag<T> d;
  const int64_t count = group.layout->width - column;
  if (parameters == nullptr) return hn::Zero(d);
  return HWY_LIKELY(count >= kLanes) ? hn::LoadU(d, parameters + column)
                                     : LoadFirst(d, parameters + column, count);
}

// It is apart from the products, so that they have all the registers.
template <DType kResult>
HWY_NOINLINE void StoreColumns(const Words* sums, int64_t rows, int64_t vectors,
                               const WindowBatch& batch, const FilterGroup& group, int64_t row,
                               int64_t column) {
  const FilterGroup g = group;  // A store of bytes might change anything but a local.
  const auto inverse_scale = hn::Set(kFloats, g.inverse_output_scale);
  const auto lowest = hn::Set(kFloats, static_cast<float>(g.lowest_output - g.output_zero_point));
  const auto highest = hn::Set(kFloats, static_cast<float>(UINT8_MAX - g.output_zero_point));
  const auto zero_point = hn::Set(Like<uint8_t, Words>(), g.output_zero_point);
  const int64_t pitch = batch.output_pitch;
  uint8_t* const first_row = batch.output + row * pitch;
  const int32_t* const weight_sums = g.panels + g.layout->rows() * kPanelWidth;
  for (int64_t v = 0; v < vectors; ++v, column += kLanes) {
    const Words offset = OfColumns(g.integer_biases, g, column) -
                         hn::Set(kWords, g.input_zero_point) *
                             hn::LoadU(kWords, weight_sums + g.layout->WordOf(column));
    const Words zero_points =
        OfColumns(g.window_sums != nullptr ? g.zero_points : nullptr, g, column);
    const auto scale = OfColumns(g.scales, g, column);
    const auto bias = OfColumns(g.biases, g, column);
    const int64_t count = g.layout->width - column;
    uint8_t* output = first_row + column * (kResult == DType::kUInt8 ? 1 : kBytesInWord);
    for (int64_t r = 0; r < rows; ++r, output += pitch) {
      Words sum = sums[r * vectors + v] + offset;
      if (g.window_sums != nullptr) sum -= zero_points * hn::Set(kWords, g.window_sums[row + r]);
      const auto real = hn::ConvertTo(kFloats, sum) * scale + bias;
      if constexpr (kResult == DType::kUInt8) {
        const auto steps = real * inverse_scale;
        const auto clamped =
            hn::Min(hn::IfThenElseZero(IsNumber(steps), hn::Max(steps, lowest)), highest);
        StoreSome(Narrow<uint8_t>(clamped + hn::Set(kFloats, kRounder)) + zero_point, count,
                  output);
      } else {
        StoreSome(kResult == DType::kInt32 ? sum : As<int32_t>(real), count,
                  reinterpret_cast<int32_t*>(output));
      }
    }
  }
}

template <class Product, int kRows, int kVectors>
HWY_NOINLINE void ConvolveTile(const WindowBatch& batch, const FilterGroup& group, int64_t row,
                               int64_t column) {
  Tile<kRows, kVectors> sums;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
    // What is taken from the bytes is taken from their zero point too, by way of the weights' sums.
    const int32_t* const totals = group.panels + group.layout->rows() * kPanelWidth;
    const Words first =
        Product::kTakenFromBytes == 0
            ? hn::Zero(kWords)
            : hn::Set(kWords, Product::kTakenFromBytes) *
                  hn::LoadU(kWords, totals + group.layout->WordOf(column + v * kLanes));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) sums[r][v] = first;
  }
  Accumulate<Product, kRows, kVectors>(batch, group, row, column, sums);
  // A tile whose address escapes would not stay in registers.
  std::array<Words, size_t{kRows} * kVectors> stored;
#pragma GCC unroll 8
  for (int v = 0; v < kVectors; ++v) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) stored[r * kVectors + v] = sums[r][v];
  }
  const auto store = group.result == DType::kUInt8   ? StoreColumns<DType::kUInt8>
                     : group.result == DType::kInt32 ? StoreColumns<DType::kInt32>
                                                     : StoreColumns<DType::kFloat32>;
  store(stored.data(), std::min<int64_t>(kRows, std::ssize(batch.starts) - row), kVectors, batch,
        group, row, column);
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
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_NEON
  if (DotProduct::IsSupported()) return {Convolve<DotProduct>, Sum<DotProduct>, Maximum};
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
