#include <algorithm>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/cuda/codegen/chunks.h"
#include "doppio/core/cuda/codegen/kernels.h"

namespace doppio::cuda {
namespace {

constexpr int kFlatBytesInFlight = 32;
constexpr int kMostFlatChunks = 8;

bool IsBroadcast(const Access& access) { return std::ranges::count(access.strides, 0) > 0; }

// The widest chunk that the first output can store whole. Where that is narrow, neighbouring
// threads store neighbouring elements, and each holds more chunks instead.
Chunking ChooseFlatChunking(const LoopNest& nest, bool in_chunks) {
  Chunking chunking = {.dimension = static_cast<int>(nest.sizes.size()) - 1, .is_flat = true};
  if (!in_chunks || nest.inputs.size() + nest.outputs.size() > kMaxFusedOperands) return chunking;
  const int full_width = kVectorBytes / WidestElement(nest, chunking.dimension);
  chunking.width = full_width;
  while (PieceWidth(nest, nest.outputs.front(), chunking) < chunking.width) chunking.width /= 2;
  // With every input in the cache, finding addresses is much of the work, and two chunks share it.
  const int full_chunks = std::ranges::all_of(nest.inputs, IsBroadcast) ? 2 : 1;
  const int most = std::min(kMostFlatChunks, full_chunks * full_width / chunking.width);
  chunking.count = ChunksInFlight(nest, chunking, kFlatBytesInFlight, most);
  return chunking;
}

// Chunk u starts `u * kThreads` chunks after `first`.
void WriteChunks(LoopWriter& out, const Chunking& chunking, const std::string& first,
                 const std::string& end) {
  out.Line("if (const Index first = ", first, "; first < ", end, ") {");
  ChunkWriter chunks(out, chunking);
  out.Line("FOR(u, kChunks) {");
  out.Line("const Index position = first + u * ", kPointwiseThreads, " * kWidth;");
  chunks.LocateFlat("u == 0 || position < " + end);
  out.Line("}");
  chunks.Run();
  out.Line("}");
}

}  // namespace

Function FlatKernel(const LoopNest& nest, bool in_chunks) {
  const Chunking chunking = ChooseFlatChunking(nest, in_chunks);
  const int64_t size = NumElements(nest.sizes);
  LoopWriter out(nest);
  const std::string whole = out.Parameter("whole", size - size % chunking.width);
  WriteChunks(out, chunking,
              StrCat("(Index(block) * ", kPointwiseThreads * chunking.count, " + threadIdx.x) * ",
                     chunking.width),
              whole);

  // What does not fill a last chunk goes through the same program, an element to a thread.
  const bool rows_are_whole = nest.sizes.size() > 1 && nest.sizes.back() % chunking.width == 0;
  if (chunking.width > 1 && !rows_are_whole) {
    out.Line("if (block > 0) return;");
    WriteChunks(out, {.dimension = chunking.dimension, .is_flat = true}, whole + " + threadIdx.x",
                out.Parameter("size", size));
  }
  const int64_t blocks = DivideUp(size, kPointwiseThreads * chunking.count * chunking.width);
  return std::move(out).Finish({blocks, kPointwiseThreads});
}

}  // namespace doppio::cuda
