// A product of few rows, at the speed of the memory that holds its weights.
//
// A warp takes a tile of eight outputs, one for each group of four threads, and kSplit warps share
// its depth. A thread reads a piece of kPiece weights at a time. Tensor cores take the terms of a
// sum in any order, so the pieces go to them as they lie.

constexpr int kPieceBytes = kPiece * kBits / 8;
constexpr int kOutputs = kWarps / kSplit * 8;  // Of a block.
constexpr bool kIsScaled = kBits <= 8;

struct Piece {
  // A code goes into the mantissa of a power of two, which takes no conversion.
  INLINE float operator[](int i) const {
    if constexpr (!kIsScaled) {
      return words.template Element<kBits / 8>(i);
    } else {
      const int bit = i * kBits % 32;
      const int place = bit % 16;
      const u32 power = (150U - place) << 23;  // Where a step of the code is worth one.
      const u32 code =
          (words.at.lanes[i * kBits / 32] >> (bit - place)) & (255U >> (8 - kBits % 16) << place);
      const float steps = Bits<float>(code | power) - (Bits<float>(power) + kZero);
      return kHasOffsets ? fmaf(steps, scale, offset) : steps * scale;
    }
  }

  INLINE u32 Pair(int i) const {
    if constexpr (kBits == 16) return words.at.lanes[i];
    return Cores::Pair((*this)[2 * i], (*this)[2 * i + 1]);
  }

  Words<kPieceBytes> words;
  float scale;
  float offset;
};

INLINE Piece ReadPiece(const Inputs& inputs, const Parameters& p, u32 output, u32 index, u32 end) {
  Piece piece = {};
  if (index >= end) return piece;
  const u8* from = (const u8*)inputs.at[1] + (u64(output) * p.pieces + index) * kPieceBytes;
  if constexpr (kIsAligned && kPieceBytes == 16) {
    // The weights are read once, and should not push X out of the cache.
    u32* const to = piece.words.at.lanes;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "l"(from));
  } else {
    piece.words = Read<kPieceBytes>(from);
  }
  if constexpr (kIsScaled) {
    const u64 block = u64(output) * p.blocks + index / kPiecesInBlock;
    piece.scale = Read<kScaleBytes>((const u8*)inputs.at[3 * kIsScaled] + block * kScaleBytes)
                      .template Element<kScaleBytes>(0);
    if constexpr (kHasOffsets) piece.offset = ((const float*)inputs.at[4 * kHasOffsets])[block];
  }
  return piece;
}

template <int kSize>
struct Sums {
  // `x` is the piece's part of the first row.
  INLINE void Add(const Piece& piece, const u8* x, u64 pitch, u32 rows, bool is_live) {
    if constexpr (kSize == 2) {
      const u32 group = threadIdx.x % 32 / 4;
      Words<2 * kPiece> upper = {}, lower = {};
      if (is_live && group < rows) upper = Read<2 * kPiece>(x + group * pitch);
      if (kRows > 8 && is_live && group + 8 < rows)
        lower = Read<2 * kPiece>(x + (group + 8) * pitch);
      FOR(i, kPiece / 4) {
        const u32 factors[] = {upper.at.lanes[2 * i], lower.at.lanes[2 * i],
                               upper.at.lanes[2 * i + 1], lower.at.lanes[2 * i + 1]};
        Cores::Multiply(factors, piece.Pair(2 * i), piece.Pair(2 * i + 1), at);
      }
    } else if (is_live) {
      FOR(i, kPiece / 4) FOR(row, kRows) {
        const auto four = Read<16>(x + min(row, rows - 1) * pitch + 16 * i);
        FOR(j, 4) at[row] = fmaf(four.template Element<4>(j), piece[4 * i + j], at[row]);
      }
    }
  }

  INLINE void Show(float (*tile)[8]) {
    const u32 group = threadIdx.x % 32 / 4, member = threadIdx.x % 4;
    if constexpr (kSize == 2) {
      FOR(i, kRows / 4) tile[group + i / 2 * 8][2 * member + i % 2] = at[i];
    } else {
      FOR(row, kRows) {
        at[row] += __shfl_xor_sync(~0U, at[row], 1);
        at[row] += __shfl_xor_sync(~0U, at[row], 2);
        if (member == 0) tile[row][group] = at[row];
      }
    }
  }

  float at[kSize == 2 ? 4 : kRows];
};

INLINE void Run(const Inputs& inputs, const Outputs& outputs, const Parameters& p) {
  const u32 warp = threadIdx.x / 32, member = threadIdx.x % 4;
  const u32 output =
      min(blockIdx.x * kOutputs + warp / kSplit * 8 + threadIdx.x % 32 / 4, p.outputs - 1);
  const u32 begin = warp % kSplit * p.pieces_of_warp;
  const u32 end = min(begin + p.pieces_of_warp, p.pieces);

  // The first weights travel to the second-level cache while the kernel before this one ends.
  constexpr u32 kLine = 128 / kPieceBytes;
  const u8* const row = (const u8*)inputs.at[1] + u64(output) * p.pieces * kPieceBytes;
  FOR(i, kPrefetched) {
    const u32 index = begin + (4 * i + member) * kLine;
    if (index < end) asm volatile("prefetch.global.L2 [%0];" ::"l"(row + index * kPieceBytes));
  }
  WaitForEarlierKernels();

  Piece held[kAhead];
  constexpr int kEarly = kAhead < 4 ? kAhead : 4;  // The prologue needs registers too.
  FOR(u, kEarly) held[u] = ReadPiece(inputs, p, output, begin + 4 * u + member, end);
  const u8* const x = Prepare(inputs, p);
  FOR(u, kAhead) {
    if (u >= kEarly) held[u] = ReadPiece(inputs, p, output, begin + 4 * u + member, end);
  }

  Sums<kXBytes> sums = {};
#pragma unroll 1
  for (u32 first = begin; first < end; first += 4 * kAhead) {
    FOR(u, kAhead) {
      const u32 index = first + 4 * u + member;
      const Piece piece = held[u];
      held[u] = ReadPiece(inputs, p, output, index + 4 * kAhead, end);
      sums.Add(piece, x + index * (kPiece * kXBytes), p.x_pitch, p.rows, index < end);
    }
  }

  __shared__ float tiles[kWarps][kRows][8];
  sums.Show(tiles[warp]);
  __syncthreads();
#pragma unroll 1
  for (u32 i = threadIdx.x; i < p.rows * kOutputs; i += 32 * kWarps) {
    const u32 at = i / kOutputs, column = blockIdx.x * kOutputs + i % kOutputs;
    float sum[1][1] = {};
    FOR(part, kSplit) sum[0][0] += tiles[i % kOutputs / 8 * kSplit + part][at][i % 8];
    const bool is_wanted = column < p.outputs;
    Finish(inputs, outputs, p, sum, &at, &column, &is_wanted);
  }
}
