// Loads and stores of fewer elements than a vector holds, which touch no memory past them.

#if defined(DOPPIO_OPERATORS_PARTIAL_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef DOPPIO_OPERATORS_PARTIAL_VECTORS_INL_H_
#undef DOPPIO_OPERATORS_PARTIAL_VECTORS_INL_H_
#else
#define DOPPIO_OPERATORS_PARTIAL_VECTORS_INL_H_
#endif

#include <algorithm>
#include <array>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {

template <class T>
inline constexpr bool kHasMaskedAccess =
    HWY_TARGET <= HWY_AVX3 || (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4);

// The other lanes are zero.
template <class D, class T>
HWY_INLINE hn::Vec<D> LoadFirst(D d, const T* from, int64_t count) {
  if constexpr (kHasMaskedAccess<T>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, from);
  } else {
    std::array<T, hn::MaxLanes(D())> lanes{};
    std::copy_n(from, std::min<size_t>(count, lanes.size()), lanes.data());
    return hn::LoadU(d, lanes.data());
  }
}

template <class D, class T>
HWY_INLINE void StoreFirst(hn::Vec<D> v, D d, T* to, int64_t count) {
  if constexpr (kHasMaskedAccess<T>) {
    hn::BlendedStore(v, hn::FirstN(d, count), d, to);
  } else {
    std::array<T, hn::MaxLanes(D())> lanes{};
    hn::StoreU(v, d, lanes.data());
    std::copy_n(lanes.data(), std::min<size_t>(count, lanes.size()), to);
  }
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
