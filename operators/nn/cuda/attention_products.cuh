#pragma once

// A warp's two products in attention: its 16 queries with a tile of keys, and their weights with
// the values. The tiles are in shared memory.

#include <cstdint>
#include <type_traits>

#include "doppio/operators/common/cuda_kernel.cuh"
#include "doppio/operators/nn/cuda/tensor_cores.cuh"

namespace doppio::cuda {

inline constexpr int kTileKeys = 64;

// Of a tile, for heads of up to kSize features. The padding spreads rows over the memory banks.
template <class T, int kSize>
inline constexpr int kPitchOf = kSize + 16 / sizeof(T);

// A warp holds a matrix of 16 rows as tensor cores do. Each group of four threads has the rows
// `group` and `group + 8`. Of every eight columns, each member has two: elements 0 and 1 of a piece
// are in the upper row, and 2 and 3 in the lower.
using Piece = float[4];
constexpr int kPieces = kTileKeys / 8;
using Scores = Piece[kPieces];

// Products in true float32. Neighbours read the same key, which shared memory serves fastest.
struct Exact {
  using Element = float;
  static constexpr int kMemberStep = 8;
  static __device__ int group() { return threadIdx.x % 8; }
  static __device__ int member() { return threadIdx.x % kWarp / 8; }
  // Of the result.
  static __device__ int Column(int piece, int side) {
    return piece / 2 * 16 + member() * 4 + piece % 2 * 2 + side;
  }

  template <int kSize>
  static __device__ void Score(const float* queries, const float* keys, Scores& scores) {
    constexpr int kPitch = kPitchOf<Element, kSize>;
#pragma unroll 2
    for (int d = 0; d < kSize; d += 4) {
      const float4 rows[] = {Four(queries + group() * kPitch + d),
                             Four(queries + (group() + 8) * kPitch + d)};
#pragma unroll
      for (int n = 0; n < 2 * kPieces; ++n) {
        const float4 key = Four(keys + (n / 2 * 8 + member() * 2 + n % 2) * kPitch + d);
#pragma unroll
        for (int r = 0; r < 2; ++r) {
          float& sum = scores[n / 2][2 * r + n % 2];
          sum = fmaf(rows[r].y, key.y, fmaf(rows[r].x, key.x, sum));
          sum = fmaf(rows[r].w, key.w, fmaf(rows[r].z, key.z, sum));
        }
      }
    }
  }

  // Adds the values of eight keys.
  template <int kSize>
  static __device__ void Mix(const Piece& weights, const float* values, Piece (&y)[kSize / 8]) {
#pragma unroll
    for (int holder = 0; holder < 4; ++holder) {
#pragma unroll
      for (int e = 0; e < 2; ++e) {
        const float rows[] = {__shfl_sync(kWholeWarp, weights[e], group() + holder * 8),
                              __shfl_sync(kWholeWarp, weights[2 + e], group() + holder * 8)};
#pragma unroll
        for (int n = 0; n < kSize / 8; n += 2) {
          const float4 value =
              Four(values + (2 * holder + e) * kPitchOf<Element, kSize> + Column(n, 0));
#pragma unroll
          for (int r = 0; r < 2; ++r) {
            y[n][2 * r] = fmaf(rows[r], value.x, y[n][2 * r]);
            y[n][2 * r + 1] = fmaf(rows[r], value.y, y[n][2 * r + 1]);
            y[n + 1][2 * r] = fmaf(rows[r], value.z, y[n + 1][2 * r]);
            y[n + 1][2 * r + 1] = fmaf(rows[r], value.w, y[n + 1][2 * r + 1]);
          }
        }
      }
    }
  }

 private:
  static __device__ float4 Four(const float* from) {
    return *reinterpret_cast<const float4*>(from);
  }
};

struct CoreLayout {
  static constexpr int kMemberStep = 1;
  static __device__ int group() { return threadIdx.x % kWarp / 4; }
  static __device__ int member() { return threadIdx.x % 4; }
  static __device__ int Column(int piece, int side) { return piece * 8 + member() * 2 + side; }
};

#if __CUDA_ARCH__ >= 800
// Products of tf32 factors, summed in float32.
struct Tf32Cores : CoreLayout {
  using Element = float;

  template <int kSize>
  static __device__ void Score(const float* queries, const float* keys, Scores& scores) {
    constexpr int kPitch = kPitchOf<Element, kSize>;
#pragma unroll 4
    for (int d = 0; d < kSize; d += 8) {
      const int at = group() * kPitch + d + member();
      const Piece rows = {queries[at], queries[at + 8 * kPitch], queries[at + 4],
                          queries[at + 8 * kPitch + 4]};
#pragma unroll
      for (int n = 0; n < kPieces; ++n)
        Multiply(rows, keys[at + n * 8 * kPitch], keys[at + n * 8 * kPitch + 4], scores[n]);
    }
  }

  // The terms of a sum may come in any order, so each member brings the two keys that it holds.
  template <int kSize>
  static __device__ void Mix(const Piece& weights, const float* values, Piece (&y)[kSize / 8]) {
    constexpr int kPitch = kPitchOf<Element, kSize>;
    const Piece rows = {weights[0], weights[2], weights[1], weights[3]};
    const float* value = values + 2 * member() * kPitch + group();
#pragma unroll
    for (int n = 0; n < kSize / 8; ++n) Multiply(rows, value[8 * n], value[8 * n + kPitch], y[n]);
  }

 private:
  static __device__ uint32_t Tf32(float x) {
    uint32_t rounded;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(x));
    return rounded;
  }

  static __device__ void Multiply(const Piece& a, float b0, float b1, Piece& sums) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(Tf32(a[0])), "r"(Tf32(a[1])), "r"(Tf32(a[2])), "r"(Tf32(a[3])), "r"(Tf32(b0)),
          "r"(Tf32(b1)));
  }
};
#else
struct Tf32Cores : Exact {};
#endif

// Products of halves, summed in float32.
template <class Half>
struct HalfCores : CoreLayout {
  using Element = Half;
  using Cores = Halves<std::is_same_v<Half, __nv_bfloat16>>;

  template <int kSize>
  static __device__ void Score(const Half* queries, const Half* keys, Scores& scores) {
    constexpr int kPitch = kPitchOf<Half, kSize>;
    const int lane = threadIdx.x % kWarp;
    queries += lane % 16 * kPitch + lane / 16 * 8;
    keys += (lane % 8 + lane / 16 * 8) * kPitch + lane / 8 % 2 * 8;
#pragma unroll
    for (int d = 0; d < kSize; d += 16) {
      unsigned rows[4];
      LoadMatrices<false>(queries + d, rows);
#pragma unroll
      for (int n = 0; n < kPieces; n += 2) {
        unsigned columns[4];
        LoadMatrices<false>(keys + n * 8 * kPitch + d, columns);
        Cores::Multiply(rows, columns[0], columns[1], scores[n]);
        Cores::Multiply(rows, columns[2], columns[3], scores[n + 1]);
      }
    }
  }

  // Adds the values of sixteen keys.
  template <int kSize>
  static __device__ void Mix(const Piece& first, const Piece& second, const Half* values,
                             Piece (&y)[kSize / 8]) {
    const int lane = threadIdx.x % kWarp;
    values += lane % 16 * kPitchOf<Half, kSize> + lane / 16 * 8;
    const unsigned rows[] = {Cores::Pair(first[0], first[1]), Cores::Pair(first[2], first[3]),
                             Cores::Pair(second[0], second[1]), Cores::Pair(second[2], second[3])};
#pragma unroll
    for (int n = 0; n < kSize / 8; n += 2) {
      unsigned columns[4];
      LoadMatrices<true>(values + n * 8, columns);
      Cores::Multiply(rows, columns[0], columns[1], y[n]);
      Cores::Multiply(rows, columns[2], columns[3], y[n + 1]);
    }
  }

 private:
  // Four of 8 x 8, for each of which eight lanes name the rows.
  template <bool kIsTransposed>
  static __device__ void LoadMatrices(const Half* row, unsigned (&words)[4]) {
    const auto address = static_cast<unsigned>(__cvta_generic_to_shared(row));
    if constexpr (kIsTransposed) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address));
    } else {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                   : "r"(address));
    }
  }
};

}  // namespace doppio::cuda
