#include "doppio/core/cpu/moves.h"

#include <cstring>
#include <numeric>

#include "doppio/core/cpu/instruction_sets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/core/cpu/moves.cc"
#include <hwy/foreach_target.h>
// foreach_target.h must come first.
#include <hwy/cache_control.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// Copies or, if `kRepeats`, fills each row with the widest vectors that fit in it. A row's last
// vector overlaps the one before.
template <bool kRepeats, class T, size_t kLanes = HWY_LANES(T)>
void CopyRows(T* to, const T* from, CopyAxis rows, int64_t columns) {
  constexpr auto kStep = static_cast<int64_t>(kLanes);
  if constexpr (kLanes > 1) {
    if (columns < kStep) return CopyRows<kRepeats, T, kLanes / 2>(to, from, rows, columns);
  }
  const hn::CappedTag<T, kLanes> d;
  const int64_t last = columns - kStep;
  for (int64_t row = 0; row < rows.size; ++row, to += rows.to, from += rows.from) {
    const auto end = kRepeats ? hn::Set(d, *from) : hn::LoadU(d, from + last);
    for (int64_t i = 0; i < last; i += kStep) {
      hn::StoreU(kRepeats ? end : hn::LoadU(d, from + i), d, to + i);
    }
    hn::StoreU(end, d, to + last);
  }
}

// Lays one row end to end. Once that has come to a whole number of vectors, no store need straddle
// two cache lines.
template <class T>
void RepeatRow(T* to, const T* from, int64_t rows, int64_t columns) {
  constexpr int64_t kLanes = HWY_LANES(T);
  const int64_t period = kLanes / std::gcd(columns, kLanes);
  if (period == 1 || rows < 2 * period)
    return CopyRows<false>(to, from, {rows, columns, 0}, columns);
  const int64_t copies = rows / period;
  const int64_t length = period * columns;
  CopyRows<false>(to, from, {period, columns, 0}, columns);
  CopyRows<false>(to + length, to, {copies - 1, length, 0}, length);
  std::memcpy(to + copies * length, to, rows % period * columns * sizeof(T));
}

template <class T>
void CopyElements(T* to, const T* from, CopyAxis outer, CopyAxis inner) {
  if (inner.size < 8 && inner.size < outer.size) std::swap(outer, inner);
  for (int64_t i = 0; i < outer.size; ++i, to += outer.to, from += outer.from) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.size; ++j) to[j * inner.to] = from[j * inner.from];
  }
}

#if HWY_TARGET != HWY_SCALAR
// Loads each 16 bytes of a vector from its own place, `stride` elements after the last.
template <class D>
HWY_INLINE hn::Vec<D> LoadBlocks(D d, const hn::TFromD<D>* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, LoadBlocks(half, from + kBlocks / 2 * stride, stride),
                       LoadBlocks(half, from, stride));
  }
}

// Turns 16 bytes from each of as many rows as `d` has lanes into whole vectors. Interleaving the
// first half of n vectors with the second, log n times over, transposes each of their blocks.
template <class D, class T>
HWY_INLINE void TransposeBlock(D d, T* to, int64_t to_stride, const T* from, int64_t from_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  hn::Vec<D> v[kSide];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) {
    v[i] = LoadBlocks(d, from + i * from_stride, kSide * from_stride);
  }
#pragma GCC unroll 4
  for (int64_t round = 1; round < kSide; round *= 2) {
    hn::Vec<D> mixed[kSide];
#pragma GCC unroll 8
    for (int64_t i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = hn::InterleaveLower(d, v[i], v[i + kSide / 2]);
      mixed[2 * i + 1] = hn::InterleaveUpper(d, v[i], v[i + kSide / 2]);
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kSide; ++i) v[i] = mixed[i];
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) hn::StoreU(v[i], d, to + i * to_stride);
}

// The source is contiguous along `rows`, and the destination along `columns`.
template <class T, size_t kLanes = std::min<size_t>(HWY_LANES(T), sizeof(T) < 4 ? 16 : 8)>
void Transpose(T* to, const T* from, CopyAxis rows, CopyAxis columns) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr auto kStep = static_cast<int64_t>(kLanes);
  if (rows.size < kSide || columns.size < kSide) return CopyElements(to, from, rows, columns);
  if constexpr (kStep > kSide) {
    if (columns.size < kStep) return Transpose<T, kLanes / 2>(to, from, rows, columns);
  }
  for (int64_t j = 0; j < columns.size; j += kStep) {
    const int64_t column = std::min(j, columns.size - kStep);
    for (int64_t i = 0; i < rows.size; i += kSide) {
      const int64_t row = std::min(i, rows.size - kSide);
      TransposeBlock(hn::CappedTag<T, kLanes>(), to + row * rows.to + column, rows.to,
                     from + column * columns.from + row, columns.from);
    }
  }
}
#endif

template <class T>
void CopyPlane(void* destination, const void* source, CopyAxis rows, CopyAxis columns) {
  T* to = static_cast<T*>(destination);
  const T* from = static_cast<const T*>(source);
  if (columns.to == 1 && columns.from == 1) {
    if (rows.from == 0 && rows.to == columns.size)
      return RepeatRow(to, from, rows.size, columns.size);
    return CopyRows<false>(to, from, rows, columns.size);
  }
  if (columns.to == 1 && columns.from == 0) return CopyRows<true>(to, from, rows, columns.size);
#if HWY_TARGET != HWY_SCALAR
  if (columns.from == 1 && rows.to == 1) std::swap(rows, columns);
  if (columns.to == 1 && rows.from == 1) return Transpose(to, from, rows, columns);
#endif
  CopyElements(to, from, rows, columns);
}

// Places often follow one another, as in a stencil or a padding, and are then one load.
template <class T>
void Take(void* destination, int64_t stride, const void* source, const int64_t* places,
          int64_t count) {
  constexpr int64_t kRun = 16;
  T* to = static_cast<T*>(destination);
  const T* from = static_cast<const T*>(source);
  const hn::ScalableTag<int64_t> d;
  int64_t i = 0;
  for (; stride == 1 && i + kRun <= count; i += kRun) {
    bool is_run = places[i + kRun - 1] == places[i] + kRun - 1;
    for (size_t j = 0; is_run && j < kRun; j += hn::Lanes(d))
      is_run = hn::AllTrue(
          d, hn::Eq(hn::LoadU(d, places + i + j), hn::Iota(d, j) + hn::Set(d, places[i])));
    if (is_run) {
      std::memcpy(to + i, from + places[i], kRun * sizeof(T));
      continue;
    }
    // A gather instruction is no faster than these loads.
#pragma GCC unroll 16
    for (int64_t j = 0; j < kRun; ++j) to[i + j] = from[places[i + j]];
  }
  for (; i < count; ++i) to[i * stride] = from[places[i]];
}

// Only whole cache lines bypass the cache.
void Stream(void* destination, const void* source, size_t bytes) {
  auto* to = static_cast<uint8_t*>(destination);
  const auto* from = static_cast<const uint8_t*>(source);
  const size_t head = std::min(bytes, -reinterpret_cast<uintptr_t>(to) % kGranule);
  const size_t end = bytes - (bytes - head) % kGranule;
  const hn::ScalableTag<uint8_t> d;
  for (size_t i = head; i < end; i += hn::Lanes(d)) hn::Stream(hn::LoadU(d, from + i), d, to + i);
  if (head > 0) std::memcpy(to, from, head);
  if (end < bytes) std::memcpy(to + end, from + end, bytes - end);
}

void FinishStreams() { hwy::FlushStream(); }

template <class T>
HWY_INLINE void FillGranule(void* to, const void* element) {
  const hn::ScalableTag<T> d;
  T value;
  std::memcpy(&value, element, sizeof(T));
  for (size_t i = 0; i < kGranule / sizeof(T); i += hn::Lanes(d)) {
    hn::StoreU(hn::Set(d, value), d, static_cast<T*>(to) + i);
  }
}

// Stale bytes could be subnormal floats, which are slow.
void Pad(void* to, const void* from, size_t bytes) {
  const uint64_t zero = 0;
  FillGranule<uint64_t>(static_cast<uint8_t*>(to) + bytes - bytes % kGranule, &zero);
  std::memcpy(to, from, bytes);
}

void SplatElement(void* to, const void* element, size_t size) {
  switch (size) {
    case 1: return FillGranule<uint8_t>(to, element);
    case 2: return FillGranule<uint16_t>(to, element);
    case 4: return FillGranule<uint32_t>(to, element);
    default: return FillGranule<uint64_t>(to, element);
  }
}

void Ramp(int64_t* to, int64_t count, int64_t first, int64_t step) {
  const hn::ScalableTag<uint64_t> d;
  const auto increment = hn::Set(d, step * hn::Lanes(d));
  auto values = hn::Set(d, first) + Multiply(hn::Iota(d, 0), hn::Set(d, step));
  for (int64_t i = 0; i < count; i += hn::Lanes(d), values = values + increment) {
    hn::StoreU(values, d, reinterpret_cast<uint64_t*>(to) + i);
  }
}

constexpr Moves kMoves = {
    {CopyPlane<uint8_t>, CopyPlane<uint16_t>, CopyPlane<uint32_t>, CopyPlane<uint64_t>},
    {Take<uint8_t>, Take<uint16_t>, Take<uint32_t>, Take<uint64_t>},
    Stream,
    FinishStreams,
    Pad,
    SplatElement,
    Ramp};

}  // namespace

const Moves* TargetMoves() { return &kMoves; }

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio::cpu {

const Moves& FindMoves() { return *DOPPIO_DISPATCH(TargetMoves)(); }

}  // namespace doppio::cpu
#endif
