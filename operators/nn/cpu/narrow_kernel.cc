// One row widens the weights as it multiplies. More rows widen a strip of them into the cache, for
// the product of floats. Both give the same bits.

#include <algorithm>
#include <array>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/nn/cpu/finisher.h"
#include "doppio/operators/nn/cpu/narrow_panels.h"
#include "doppio/operators/nn/cpu/product.h"
#include "doppio/operators/nn/narrow.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/nn/cpu/narrow_kernel.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"
#include "doppio/operators/nn/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Reads `kVectors` vectors of columns. `kStored` is uint8 for codes.
template <DType kStored, int kBits, int kVectors>
class NarrowReader {
  using C = Channels<float>;
  using Tag = hn::ScalableTag<float>;
  using Code = std::conditional_t<kBits == 16, uint16_t, uint8_t>;
  static constexpr int kTerms = kBits == 4 ? 2 : 1;  // In a code.

 public:
  HWY_INLINE NarrowReader(const NarrowPanels& w, int64_t column) : w_(w) {
    const int64_t blocks = kBits == 16 ? 0 : DivideUp(w.depth, w.block_size);
    const int64_t panel = w.depth / kTerms * kNarrowPanel;
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v, column += C::kLanes) {
      codes_[v] = reinterpret_cast<const Code*>(w.codes) + column / kNarrowPanel * panel +
                  column % kNarrowPanel;
      parameters_[v] = column / kNarrowPanel * blocks * kNarrowPanel + column % kNarrowPanel;
    }
    ahead_ = DivideUp(kVectors * C::kLanes, kNarrowPanel) * panel;
    parameters_ahead_ = DivideUp(kVectors * C::kLanes, kNarrowPanel) * blocks * kNarrowPanel;
  }

  // Calls `use(term, vector, weights)` for the terms [begin, end), in order.
  template <class Use>
  HWY_INLINE void Read(int64_t begin, int64_t end, const Use& use) const {
    const hn::Rebind<Code, Tag> narrow;
    const hn::RebindToSigned<Tag> words;
    std::array<C::Vector, kVectors> scales{};
    std::array<C::Vector, kVectors> offsets{};
    for (int64_t block = kBits == 16 ? 0 : begin / w_.block_size; begin < end; ++block) {
      const int64_t stop = kBits == 16 ? end : std::min(end, (block + 1) * w_.block_size);
#pragma GCC unroll 8
      for (int v = 0; v < (kBits == 16 ? 0 : kVectors); ++v) {
        const int64_t at = parameters_[v] + block * kNarrowPanel;
        __builtin_prefetch(w_.scales + at + parameters_ahead_);
        scales[v] = hn::LoadU(Tag(), w_.scales + at);
        offsets[v] = w_.offsets != nullptr ? hn::LoadU(Tag(), w_.offsets + at)
                                           : scales[v] * C::Splat(-w_.zero);
      }
      for (int64_t at = begin / kTerms * kNarrowPanel; begin < stop;
           begin += kTerms, at += kNarrowPanel) {
#pragma GCC unroll 8
        for (int v = 0; v < kVectors; ++v) {
          // The panels that come next are fetched meanwhile.
          if (v * C::kLanes % kNarrowPanel == 0) __builtin_prefetch(codes_[v] + at + ahead_, 0, 2);
          const auto code = hn::LoadU(narrow, codes_[v] + at);
          if constexpr (kBits == 16) {
            use(begin, v, HalfToFloat<kStored>(code));
          } else {
            const auto word = hn::PromoteTo(words, code);
            const auto weight = [&](auto number) HWY_ATTR {
              return hn::MulAdd(hn::ConvertTo(Tag(), number), scales[v], offsets[v]);
            };
            use(begin, v, weight(kBits == 4 ? hn::And(word, hn::Set(words, 15)) : word));
            if constexpr (kBits == 4) use(begin + 1, v, weight(hn::ShiftRight<4>(word)));
          }
        }
      }
    }
  }

 private:
  const NarrowPanels w_;
  std::array<const Code*, kVectors> codes_;
  std::array<int64_t, kVectors> parameters_;
  int64_t ahead_;
  int64_t parameters_ahead_;
};

// So many sums hide the latency of a multiply-add, and their parameters still fit the registers.
constexpr int kNarrowVectors = 4;

template <DType kStored, int kBits, int kVectors = kNarrowVectors>
void WidenStrip(const NarrowPanels& w, int64_t column, int64_t columns, int64_t first,
                int64_t terms, float* to) {
  using C = Channels<float>;
  if constexpr (kVectors > 1) {
    if (columns <= (kVectors - 1) * C::kLanes)
      return WidenStrip<kStored, kBits, kVectors - 1>(w, column, columns, first, terms, to);
  }
  NarrowReader<kStored, kBits, kVectors>(w, column).Read(
      first, first + terms, [=](int64_t term, int v, C::Vector weights) HWY_ATTR {
        const int64_t lane = v * C::kLanes;
        hn::StoreU(
            weights, hn::ScalableTag<float>(),
            to + (lane / kNarrowPanel * terms + term - first) * kNarrowPanel + lane % kNarrowPanel);
      });
}

template <DType kStored, int kBits, int kVectors = kNarrowVectors>
void MultiplyNarrowRow(const NarrowPanels& w, const float* x, const std::byte* bias, Range columns,
                       std::byte* y) {
  using C = Channels<float>;
  int64_t column = columns.begin;
  for (; columns.end - column > (kVectors - 1) * C::kLanes; column += kVectors * C::kLanes) {
    const NarrowReader<kStored, kBits, kVectors> reader(w, column);
    for (int64_t first = 0; first < w.depth; first += kChunkDepth) {
      std::array<C::Vector, kVectors> sums;
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = column + v * C::kLanes;
        sums[v] = first == 0 ? C::Load(bias + at * sizeof(float), columns.end - at) : C::Splat(0);
      }
      reader.Read(first, std::min(first + kChunkDepth, w.depth),
                  [&](int64_t term, int v, C::Vector weights)
                      HWY_ATTR { sums[v] = hn::MulAdd(C::Splat(x[term]), weights, sums[v]); });
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int64_t at = column + v * C::kLanes;
        std::byte* const to = y + at * sizeof(float);
        C::Store(first == 0 ? sums[v] : sums[v] + C::Load(to, columns.end - at), to,
                 columns.end - at);
      }
    }
  }
  if constexpr (kVectors > 1) {
    if (column < columns.end)
      MultiplyNarrowRow<kStored, kBits, kVectors - 1>(w, x, bias, {column, columns.end}, y);
  }
}

template <DType kStored, int kBits>
constexpr std::pair kNarrowLoops = {&WidenStrip<kStored, kBits>,
                                    &MultiplyNarrowRow<kStored, kBits>};

auto NarrowLoops(DType stored, int bits) {
  if (stored == DType::kFloat16) return kNarrowLoops<DType::kFloat16, 16>;
  if (stored == DType::kBFloat16) return kNarrowLoops<DType::kBFloat16, 16>;
  return bits == 8 ? kNarrowLoops<DType::kUInt8, 8> : kNarrowLoops<DType::kUInt8, 4>;
}

}  // namespace
}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

Kernel PrepareNarrowFC(KernelSetup& setup) {
  const Geometry g(setup);
  const int bits = setup.arg<int>("bits");
  const auto loops = DOPPIO_DISPATCH(NarrowLoops)(setup.input(kNarrowWeights).dtype, bits);
  const auto panels_of = [bits, has_offsets = setup.arg<bool>("has_offsets"),
                          form = NarrowPanels{.depth = g.channels,
                                              .block_size = setup.arg<int64_t>("block_size"),
                                              .zero = static_cast<float>(setup.arg<int>("zero")),
                                              .widen = loops.first}](const KernelCall& call) {
    NarrowPanels panels = form;
    panels.codes = call.input<std::byte>(kNarrowWeights);
    if (bits < 16) panels.scales = call.input<float>(kNarrowScales);
    if (has_offsets) panels.offsets = call.input<float>(kNarrowOffsets);
    return panels;
  };
  const int threads = ThreadsFor(
      static_cast<double>(g.images) * static_cast<double>(g.channels * g.output_channels), setup);
  if (g.images == 1) {
    constexpr int64_t kUnit = 4 * kNarrowPanel;
    return [=, finish = Finisher(setup, threads, 0)](const KernelCall& call) {
      Share(threads, DivideUp(g.output_channels, kUnit),
            [&](int thread, int64_t begin, int64_t end) {
              const Range columns = {begin * kUnit, std::min(end * kUnit, g.output_channels)};
              loops.second(panels_of(call), call.input<float>(kNarrowX),
                           call.input<std::byte>(kNarrowBias), columns, call.output<std::byte>(0));
              finish(call, thread, {0, 1}, columns);
            });
    };
  }
  ProductShape shape = {.spans = {{0, 0, g.channels}},
                        .a_step = g.element,
                        .depth = g.channels,
                        .columns = g.output_channels};
  shape.rows.back() = {g.images, {g.x_pitch, g.y_pitch}};
  const Product product(std::move(shape), threads);
  const Finisher finish(setup, threads,
                        BusyThreads(threads, product.items()) * product.scratch_bytes());
  return [=](const KernelCall& call) {
    const NarrowPanels panels = panels_of(call);
    Balance(threads, product.items(), [&](int thread, Queues::Taker& items) {
      Operands operands = Operands::Of(call, kNarrowScales);
      operands.scratch += thread * product.scratch_bytes();
      operands.narrow = &panels;
      product.RunAndFinish(items, operands,
                           [&](Range rows, Range columns) { finish(call, thread, rows, columns); });
    });
  };
}

}  // namespace doppio::cpu
#endif
