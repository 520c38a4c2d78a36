#include "doppio/core/cuda/codegen/generate.h"

#include <algorithm>
#include <utility>

#include "doppio/core/cuda/codegen/kernels.h"

namespace doppio::cuda {
namespace {

// Scattered stores cost more than scattered loads, so threads move along the dimension in which
// the first output is contiguous.
LoopNest WithOutputInnermost(LoopNest nest) {
  const Strides& strides = nest.outputs.front().strides;
  const auto dimension = std::ranges::find(strides, 1) - strides.begin();
  if (dimension == std::ssize(strides)) return nest;
  const auto move_last = [dimension](std::vector<int64_t>& values) {
    std::rotate(values.begin() + dimension, values.begin() + dimension + 1, values.end());
  };
  move_last(nest.sizes);
  for (Access& input : nest.inputs) move_last(input.strides);
  for (Access& output : nest.outputs) move_last(output.strides);
  for (Affine& affine : nest.affines) move_last(affine.steps);
  return nest;
}

Function Pointwise(const LoopNest& nest) {
  const LoopNest ordered = WithOutputInnermost(nest);
  std::optional<Function> tiled = TileKernel(ordered);
  return tiled ? *std::move(tiled) : FlatKernel(ordered, true);
}

}  // namespace

std::string_view Prelude() {
  return
#include "prelude.inc"

#include "doppio/core/cuda/codegen/chunks.h"

#include "doppio/core/error.h"
      ;
}

std::optional<GeneratedKernel> GenerateKernel(const LoopNest& nest, const Target& target) {
  const std::optional<Function> loop = nest.row != 0 ? RowKernel(nest, target) : Pointwise(nest);
  if (!loop) return std::nullopt;
  KernelWriter kernel(nest.inputs.size(), nest.outputs.size());
  kernel.Embed("loop", *loop);
  return std::move(kernel).Finish(
      "  WaitForEarlierKernels();\n"
      "  loop::Run(inputs.at, outputs.at, p.loop, blockIdx.x, scratch, counters, status);\n",
      loop->launch);
}

GeneratedKernel GenerateBundle(std::span<const LoopNest> nests) {
  size_t inputs = 0;
  size_t outputs = 0;
  std::string body = "  WaitForEarlierKernels();\n  u32 block = blockIdx.x;\n";
  for (size_t i = 0; i < nests.size(); ++i) {
    body += StrCat("  if (block < p.blocks", i, ") return loop", i, "::Run(inputs.at + ", inputs,
                   ", outputs.at + ", outputs, ", p.loop", i,
                   ", block, scratch, counters, status);\n  block -= p.blocks", i, ";\n");
    inputs += nests[i].inputs.size();
    outputs += nests[i].outputs.size();
  }
  KernelWriter kernel(inputs, outputs);
  Launch launch = {.threads = kPointwiseThreads};
  for (size_t i = 0; i < nests.size(); ++i) {
    // Chunks gain a tiny loop nothing, and would make the source depend on how it is aligned.
    constexpr int64_t kTiny = 4096;
    const LoopNest& nest = nests[i];
    const Function loop = NumElements(nest.sizes) <= kTiny
                              ? FlatKernel(WithOutputInnermost(nest), false)
                              : Pointwise(nest);
    kernel.Embed(StrCat("loop", i), loop);
    kernel.Parameter(StrCat("blocks", i), loop.launch.blocks);
    launch.blocks += loop.launch.blocks;
    launch.shared_bytes = std::max(launch.shared_bytes, loop.launch.shared_bytes);
  }
  return std::move(kernel).Finish(body, launch);
}

Function GenerateEpilogue(const LoopNest& nest, int chunks, int width) {
  LoopWriter out(nest);
  ChunkWriter writer(out, {.dimension = 1, .width = width, .count = chunks});
  out.Line("FOR(u, kChunks) {");
  out.Line("const Index c0 = rows[u], c1 = columns[u];");
  writer.Locate("wanted[u]");
  out.Line("}");
  writer.Provide(0, "sums[u][j]");
  writer.Run();
  return std::move(out).Finish(
      {}, StrCat("const float (*sums)[", width,
                 "], const u32* rows, const u32* columns, const bool* wanted"));
}

}  // namespace doppio::cuda
