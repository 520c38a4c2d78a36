#include "doppio/operators/nn/cuda/generated.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/operators/nn/narrow.h"

namespace doppio::cuda {
namespace {

constexpr std::string_view kLayerPrelude =
#include "layer_prelude.inc"
    ;
constexpr std::string_view kTensorCores =
#include "tensor_cores.inc"
    ;
constexpr std::string_view kFewRowsSource =
#include "few_rows.inc"
    ;
constexpr std::string_view kShallowSource =
#include "shallow.inc"
    ;
constexpr std::string_view kDepthwiseSource =
#include "depthwise.inc"
    ;

constexpr int64_t kVector = 16;  // Bytes.

using Numbers = std::initializer_list<std::pair<std::string_view, int64_t>>;

class LayerGenerator {
 public:
  LayerGenerator(const Layer& layer, const Programs& programs, int multiprocessors)
      : layer_(layer),
        programs_(programs),
        multiprocessors_(multiprocessors),
        size_(Bytes(layer.arithmetic.dtype, 1)),
        kernel_((programs.prologue ? *programs.prologue : programs.epilogue).inputs.size(),
                programs.first_output + programs.epilogue.outputs.size()) {}

  bool has_whole_vectors() const {
    return layer_.arithmetic.alignment >= kVector &&
           (layer_.x_channels | layer_.x_pitch) * size_ % kVector == 0;
  }

  std::optional<GeneratedKernel> FewRows(const Weights& w) {
    constexpr int kWarps = 16;
    constexpr int64_t kPrefetchedBytes = 16 << 20;
    const int64_t rows = layer_.y_rows();
    const int64_t depth = layer_.x_channels;
    const int64_t piece = std::gcd(8 * kVector / w.bits, std::gcd(depth, w.block_size));
    const int64_t pieces = depth / piece;
    const int64_t tiles = DivideUp(layer_.y_channels, 8);
    // It depends on the weights alone, so a row has the same bits in any batch.
    int64_t split = 1;
    while (split < kWarps && 8 * split < pieces &&
           2 * split * tiles <= kWarps * multiprocessors_ * 5 / 4)
      split *= 2;
    const int64_t steps = DivideUp(pieces, 4 * split);
    Launch launch = {
        .blocks = DivideUp(tiles * split, kWarps), .threads = 32 * kWarps, .resident_blocks = 2};
    const std::optional<int64_t> pitch = DefinePrepare(launch);
    if (!pitch) return std::nullopt;
    const int64_t lines = DivideUp(steps * piece * w.bits / 8, 128);
    Constants(
        {{"kWarps", kWarps},
         {"kSplit", split},
         {"kRows", std::max<int64_t>(std::bit_ceil<uint64_t>(rows), size_ == 2 ? 8 : 1)},
         {"kBits", w.bits},
         {"kPiece", piece},
         {"kAhead",
          DivideUp(steps, DivideUp(steps, w.bits < 16 || (size_ == 4 && rows > 2) ? 4 : 8))},
         {"kPrefetched",
          std::min({lines, kPrefetchedBytes / 128 / launch.threads / launch.blocks, int64_t{4}})},
         {"kZero", w.has_offsets ? 0 : w.zero},
         {"kHasOffsets", w.has_offsets},
         {"kScaleBytes", Bytes(w.scales, 1)},
         {"kPiecesInBlock", std::max<int64_t>(w.block_size / piece, 1)}});
    Parameters({{"rows", rows},
                {"pieces", pieces},
                {"pieces_of_warp", 4 * steps},
                {"blocks", DivideUp(depth, std::max<int64_t>(w.block_size, 1))}});
    kernel_.Parameter("x_pitch", *pitch, "u64");
    is_brain_ |= w.dtype == DType::kBFloat16;
    is_aligned_ = layer_.arithmetic.alignment >= kVector;
    return Finish(kFewRowsSource, 1, 1, launch);
  }

  GeneratedKernel Shallow() {
    constexpr int64_t kThreads = 128;
    constexpr int64_t kEnoughBlocks = 16;  // For a multiprocessor.
    const int64_t row_blocks = DivideUp(layer_.y_rows(), kThreads);
    const int64_t wanted = DivideUp(kEnoughBlocks * multiprocessors_, row_blocks);
    const int64_t width = RoundUp(DivideUp(layer_.y_channels, wanted), 32);
    const int64_t strips = DivideUp(layer_.y_channels, width);
    Constants({{"kDepth", layer_.x_channels}});
    Parameters({{"rows", layer_.y_rows()},
                {"x_pitch", layer_.x_pitch},
                {"strips", strips},
                {"strip_width", width}});
    return Finish(kShallowSource, 4, 8,
                  {.blocks = row_blocks * strips, .threads = kThreads, .resident_blocks = 4});
  }

  GeneratedKernel Depthwise() {
    constexpr int64_t kThreads = 128;
    constexpr int64_t kLanes = 8;
    constexpr int64_t kEnoughThreads = 256;  // For a multiprocessor.
    const auto& [none, down, across] = layer_.axes;
    const int64_t width = std::gcd(std::gcd(layer_.x_channels, layer_.x_pitch),
                                   std::gcd(layer_.arithmetic.alignment / size_, 4));
    int64_t tall = down.dilation == 1 && down.output > 1 ? 2 : 1;
    int64_t wide = across.stride > 1 || across.dilation > 1 ? 4 : across.output % 7 == 0 ? 7 : 8;
    if (layer_.y_rows() * layer_.y_channels <
        tall * wide * width * kEnoughThreads * multiprocessors_)
      std::tie(tall, wide) = std::pair(1, 2);
    const int64_t tiles_down = DivideUp(down.output, tall);
    const int64_t tiles_across = DivideUp(across.output, wide);
    const int64_t runs = DivideUp(layer_.y_channels, kLanes * width);
    Constants({{"kThreads", kThreads},
               {"kLanes", kLanes},
               {"kWidth", width},
               {"kTall", tall},
               {"kWide", wide},
               {"kTapsDown", down.kernel},
               {"kTapsAcross", across.kernel},
               {"kStrideDown", down.stride},
               {"kStrideAcross", across.stride},
               {"kDilationDown", down.dilation},
               {"kDilationAcross", across.dilation}});
    Parameters({{"runs", runs},
                {"images", layer_.batch},
                {"tiles_down", tiles_down},
                {"tiles_across", tiles_across},
                {"x_height", down.input},
                {"x_width", across.input},
                {"x_pitch", layer_.x_pitch},
                {"y_height", down.output},
                {"y_width", across.output},
                {"pad_top", down.pad_before},
                {"pad_left", across.pad_before}});
    return Finish(
        kDepthwiseSource, static_cast<int>(wide), static_cast<int>(width),
        {.blocks = runs * DivideUp(layer_.batch * tiles_down * tiles_across, kThreads / kLanes),
         .threads = kThreads,
         .resident_blocks = 4});
  }

 private:
  void Constants(Numbers numbers) {
    for (const auto& [name, value] : numbers) kernel_.Constant(name, value);
  }

  void Parameters(Numbers numbers) {
    for (const auto& [name, value] : numbers) kernel_.Parameter(name, value);
  }

  // That function returns X, which each block computes into its shared memory if there is a
  // prologue. Returns the bytes from one row to the next.
  std::optional<int64_t> DefinePrepare(Launch& launch) {
    constexpr int64_t kMostSharedBytes = 36 << 10;
    kernel_.Define("INLINE const u8* Prepare(const Inputs& inputs, const Parameters& p) {\n");
    if (!programs_.prologue) {
      kernel_.Define("  return (const u8*)inputs.at[0];\n}\n");
      return layer_.x_pitch * size_;
    }
    // Two rows are read at once, from the two halves of the banks.
    const int64_t pitch = RoundUp(layer_.x_channels * size_ + 64, 128) - 64;
    LoopNest nest = *programs_.prologue;
    nest.outputs[0].strides[0] = pitch / size_;
    const std::optional<Function> prologue =
        GeneratePrologue(nest, static_cast<int>(launch.threads));
    if (!prologue || layer_.y_rows() * pitch > kMostSharedBytes) return std::nullopt;
    launch.shared_bytes = layer_.y_rows() * pitch;
    kernel_.Embed("prologue", *prologue);
    kernel_.Define(
        "  extern __shared__ Vector<u32, 4> rows[];\n"
        "  void* const x = rows;\n"
        "  prologue::Run(inputs.at, &x, p.prologue, 0, nullptr, nullptr, nullptr);\n"
        "  __syncthreads();\n"
        "  return (const u8*)rows;\n}\n");
    return pitch;
  }

  GeneratedKernel Finish(std::string_view source, int chunks, int width, const Launch& launch) {
    kernel_.Embed("epilogue",
                  GenerateEpilogue(FromSums(programs_, layer_.epilogue), chunks, width));
    Constants({{"kXBytes", size_},
               {"kIsBrain", is_brain_},
               {"kIsAligned", is_aligned_},
               {"kFirstOutput", programs_.first_output}});
    Parameters({{"outputs", layer_.y_channels}});
    kernel_.Define(kTensorCores);
    kernel_.Define(kLayerPrelude);
    kernel_.Define(source);
    return std::move(kernel_).Finish("  Run(inputs, outputs, p);\n", launch);
  }

  const Layer& layer_;
  const Programs& programs_;
  const int64_t multiprocessors_;
  const int64_t size_;  // Of an element.
  bool is_brain_ = layer_.arithmetic.dtype == DType::kBFloat16;
  bool is_aligned_ = true;
  KernelWriter kernel_;
};

bool SuitsDepthwise(const Layer& layer) {
  constexpr int64_t kWidestReach = 40;
  constexpr int64_t kMostTaps = 256;
  const auto& [deep, down, across] = layer.axes;
  return layer.groups > 1 && layer.x_per_group() == 1 && layer.y_per_group() == 1 &&
         deep.input == 1 && deep.is_pointwise() && layer.taps() <= kMostTaps &&
         3 * across.stride + across.kernel * across.dilation <= kWidestReach &&
         down.stride + down.dilation <= kWidestReach;
}

}  // namespace

std::optional<GeneratedKernel> GenerateLayer(const Layer& layer, const Programs& programs,
                                             const std::optional<Weights>& narrow,
                                             int multiprocessors) {
  // Below the first, the direct kernel does as well and needs no compiling. Past the second, X
  // leaves the first-level cache.
  constexpr int64_t kFewWeights = 1 << 15;
  constexpr int64_t kMostFewBytes = 128 << 10;
  constexpr int64_t kShallowDepth = 128;
  constexpr int64_t kManyOutputs = 1 << 19;
  LayerGenerator generator(layer, programs, multiprocessors);
  if (narrow) return generator.FewRows(*narrow);
  const DType dtype = layer.arithmetic.dtype;
  const int64_t rows = layer.y_rows();
  if (dtype == DType::kFloat64 || layer.transposed ||
      std::max({rows, layer.x_rows(), layer.x_pitch * 256, layer.y_channels * 256}) > INT32_MAX / 2)
    return std::nullopt;
  if (SuitsDepthwise(layer)) return generator.Depthwise();
  if (!layer.is_pointwise() || layer.groups > 1 || !generator.has_whole_vectors())
    return std::nullopt;
  if (rows <= MostFewRows(dtype) && Bytes(dtype, rows * layer.x_channels) <= kMostFewBytes &&
      (programs.prologue || programs.has_epilogue ||
       layer.x_channels * layer.y_channels >= kFewWeights))
    return generator.FewRows({dtype, static_cast<int>(Bytes(dtype, 8))});
  if (programs.has_epilogue && !programs.prologue && kHalfTypes.contains(dtype) &&
      layer.x_channels <= kShallowDepth && layer.y_channels % 8 == 0 &&
      rows * layer.y_channels >= kManyOutputs)
    return generator.Shallow();
  return std::nullopt;
}

}  // namespace doppio::cuda
