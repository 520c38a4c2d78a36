// Vectors along the channels, of which the last may be partial.

#if defined(DOPPIO_OPERATORS_NN_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_NN_CPU_LANES_INL_H_
#undef DOPPIO_OPERATORS_NN_CPU_LANES_INL_H_
#else
#define DOPPIO_OPERATORS_NN_CPU_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class T, class Tag = hn::ScalableTag<T>>
struct Channels {
  using Vector = hn::Vec<Tag>;
  static constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Tag()));
  static constexpr auto kBytes = static_cast<int64_t>(kLanes * sizeof(T));

  static HWY_INLINE Vector Splat(T value) { return hn::Set(Tag(), value); }

  // These two touch only the first `count` lanes.
  static HWY_INLINE Vector Load(const std::byte* from, int64_t count = kLanes) {
    const auto* lanes = reinterpret_cast<const T*>(from);
    if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(Tag(), lanes);
#if HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), lanes);
#else
    std::array<T, kLanes> buffer{};
    std::memcpy(buffer.data(), lanes, count * sizeof(T));
    return hn::LoadU(Tag(), buffer.data());
#endif
  }
  static HWY_INLINE void Store(Vector v, std::byte* to, int64_t count = kLanes) {
    auto* lanes = reinterpret_cast<T*>(to);
    if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(v, Tag(), lanes);
#if HWY_TARGET <= HWY_AVX2
    hn::BlendedStore(v, hn::FirstN(Tag(), count), Tag(), lanes);
#else
    std::array<T, kLanes> buffer;
    hn::StoreU(v, Tag(), buffer.data());
    std::memcpy(lanes, buffer.data(), count * sizeof(T));
#endif
  }

  // To [0, ceiling], passing NaN on.
  static HWY_INLINE Vector Clamped(Vector v, Vector ceiling) {
#if HWY_TARGET <= HWY_SSE4
    // x86 gives the second operand if either is NaN.
    return hn::Min(ceiling, hn::Max(Splat(0), v));
#else
    return hn::IfThenElse(hn::Gt(v, ceiling), ceiling, hn::IfThenZeroElse(hn::Lt(v, Splat(0)), v));
#endif
  }
};

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
