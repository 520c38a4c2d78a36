#pragma once

#include <cstddef>
#include <cstdint>

#include "doppio/core/cpu/accumulator.h"
#include "doppio/core/cpu/compiler.h"
#include "doppio/core/kernel.h"

namespace doppio::cpu {

// What a loop must know if it is a stage for one block of a larger loop.
struct Block {
  const int64_t* shifts;  // What the block's place adds to each affine function of that loop,
  const int* affines;     // and which of those each of the stage's is.
  Lookaheads ahead;       // Into the next block. Each op moves them on.
};

// One thread's part in one run of a loop.
class Worker {
 public:
  static int64_t ScratchBytes(const CompiledLoop& loop);

  // `accumulator` is null unless the loop has a reduction.
  Worker(const CompiledLoop& loop, const KernelCall& call, std::byte* scratch,
         Accumulator* accumulator, Block* block);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Runs `count` strips, starting with `strip`, which it leaves at the last of them.
  void Run(Tile& strip, int64_t count);
  void RunTile(Tile& tile);

 private:
  // Tells which elements a source's buffer holds.
  struct Contents {
    int64_t offset;
    int64_t count;
    int64_t outer_extent;
    bool operator==(const Contents&) const = default;
  };

  // Some of a piece's elements, in the order of its buffers.
  struct Stretch {
    int64_t begin;
    int64_t count;
  };

  std::byte* Buffer(int32_t slot) const { return buffers_ + loop_.buffer_offsets[slot]; }
  bool IsBuffer(const void* address) const {
    return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(buffers_) <
           static_cast<uintptr_t>(loop_.buffer_bytes);
  }
  std::byte* InputAt(size_t input, const Tile& piece) const;
  std::byte* OutputAt(size_t output, const Tile& piece) const;

  int64_t RunStrips(Tile& strip, int64_t most);
  int64_t ShiftOf(int32_t affine) const {
    return block_ != nullptr ? block_->shifts[block_->affines[affine]] : 0;
  }
  int64_t PieceLength(const Tile& rest) const;
  const Routine& RoutineFor(const Tile& piece) const;
  Stretch MiddleOf(const Routine& routine, const Tile& piece) const;
  void RunPiece(const Tile& piece);
  void RunStretch(const Routine& routine, const Tile& piece, Stretch stretch);
  void RunSteps(const Routine& routine, Stretch stretch);
  void RunRows(const Routine& routine, const Tile& piece);
  void RunOps(const Routine& routine, int64_t count);
  bool IsDirect(const Sink& sink, size_t output, const Tile& piece, Stretch stretch) const;
  void Aim(Lookaheads& ahead, const Prefetch* prefetches, int64_t count) const;
  void BindInput(const Source& source, const Tile& piece, Stretch last);
  void BindAffine(const Source& source, const Tile& piece);
  bool Holds(int32_t slot, int64_t offset, const Tile& piece);
  void Store(size_t output, const std::byte* values, const Tile& piece, Stretch stretch) const;

  const CompiledLoop& loop_;
  const KernelCall& call_;
  Accumulator* accumulator_;
  Block* block_;
  void** slots_;
  Contents* contents_;
  std::byte* buffers_;
  bool streams_;
};

}  // namespace doppio::cpu
