// The internal operators behind 8-bit convolution, FC and pooling. Activations are channels-last,
// and the front ends have checked every shape.

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/nn/cpu/finisher.h"
#include "doppio/operators/nn/cpu/work.h"
#include "doppio/operators/quantized/cpu/filter.h"
#include "doppio/operators/quantized/cpu/tiles.h"
#include "doppio/operators/quantized/cpu/windows.h"
#include "doppio/operators/quantized/integer_layers.h"

namespace doppio::cpu {
namespace {

// So many windows stay in the second-level cache while the whole filter passes over them.
constexpr int64_t kMostWindows = 20 * kTileRows;

constexpr int64_t kMostUnfinished = 48 << 10;  // Sums that wait in that cache for the epilogue.
constexpr int64_t kWidestVector = 64;          // In bytes.

using Starts = std::array<const uint8_t*, kMostWindows>;

int ThreadsForSteps(const KernelSetup& setup, int64_t steps_an_output) {
  return ThreadsFor(
      static_cast<double>(setup.output(0).size()) * static_cast<double>(steps_an_output), setup);
}

int64_t OutputPitch(const KernelSetup& setup) {
  const TensorSpec& y = setup.output(0);
  return RowPitch(y.shape, setup.output_strides(0)).value_or(0) *
         static_cast<int64_t>(SizeOf(y.dtype));
}

// With x an input, w a packed weight and z their zero points, a channel's sum is
//   sum(x w) - z_w sum(x) - z_x sum(w - z_w).
class Convolution {
 public:
  explicit Convolution(KernelSetup& setup)
      : layout_(FilterLayout::Of(setup)),
        loops_(FindInt8Loops(layout_.depthwise)),
        windows_(
            setup.input(0).shape, Window::Of(setup),
            layout_.depthwise ? layout_.width % kPanelWidth != 0 : layout_.run % kBytesInWord != 0),
        result_(StorageOf(DTypeArg(setup, "result", kAllTypes))),
        output_pitch_(OutputPitch(setup)),
        relu_(setup.arg<bool>("relu")),
        has_float_bias_(setup.input(kSumBias).dtype == DType::kFloat32),
        threads_(ThreadsForSteps(setup, layout_.rows() + kPanelWidth)),
        blocks_(DivideUp(layout_.width, kTileColumns)),
        finish_(setup, threads_, static_cast<int64_t>(windows_.copy_bytes())) {
    const Ints taps = windows_.TapOffsets();
    for (size_t i = 0; i < taps.size(); i += taps.size() / layout_.runs) runs_.push_back(taps[i]);
    if (!layout_.depthwise) MakeOnes();
    // Several tasks a thread even out the last ones.
    const int64_t cuts = threads_ == 1 ? 1 : DivideUp(4L * threads_, layout_.groups * blocks_);
    batch_ = std::min(DivideUp(windows_.count(), cuts * kTileRows) * kTileRows, kMostWindows);
  }

  void operator()(const KernelCall& call) const {
    const int32_t input_zero_point = *call.input<int32_t>(kInputZero);
    const auto output_zero_point = static_cast<uint8_t>(*call.input<int32_t>(kOutputZero));
    const uint8_t* image =
        windows_.Pad(call.input<uint8_t>(kBytes), static_cast<uint8_t>(input_zero_point),
                     static_cast<uint8_t*>(call.scratch), threads_);
    const std::span zero_points(call.input<int32_t>(kFilterZeros), layout_.groups * layout_.width);
    const bool has_zero_points =
        !layout_.depthwise &&
        std::reduce(zero_points.begin(), zero_points.end(), 0, std::bit_or()) != 0;
    const FilterGroup filter = {
        .layout = &layout_,
        .panels = call.input<int32_t>(kSignedFilter),
        .integer_biases = has_float_bias_ ? nullptr : call.input<int32_t>(kSumBias),
        .zero_points = has_zero_points ? zero_points.data() : nullptr,
        .scales = call.input<float>(kSumScales),
        .biases = has_float_bias_ ? call.input<float>(kSumBias) : nullptr,
        .input_zero_point = input_zero_point,
        .result = result_,
        .inverse_output_scale = 1 / *call.input<float>(kOutputScale),
        .output_zero_point = output_zero_point,
        .lowest_output = relu_ ? output_zero_point : uint8_t{0}};
    const int64_t tasks = DivideUp(windows_.count(), batch_) * layout_.groups * blocks_;
    Share(threads_, tasks, [&](int thread, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; task = (task / blocks_ + 1) * blocks_)
        RunBlocks(call, thread, task, end, image, filter);
    });
  }

 private:
  void MakeOnes() {
    ones_.resize(layout_.panel_words());
    for (int64_t row = 0; row < layout_.rows(); ++row) {
      const int64_t bytes = layout_.run - row % layout_.words_in_run() * kBytesInWord;
      ones_[row * kPanelWidth] = 0x01010101 >> (8 * (kBytesInWord - std::min(bytes, kBytesInWord)));
    }
  }

  // A task is a batch of windows, a group, and a block of its channels. This runs those from `task`
  // up to `end` that differ only in the block.
  void RunBlocks(const KernelCall& call, int thread, int64_t task, int64_t end,
                 const uint8_t* image, FilterGroup filter) const {
    const int64_t group = task / blocks_ % layout_.groups;
    const int64_t first = task / blocks_ / layout_.groups * batch_;
    Starts all_starts;
    const std::span starts(all_starts.data(), std::min(batch_, windows_.count() - first));
    windows_.Locate(image + group * layout_.run, first, starts);
    WindowBatch batch = {starts, runs_, nullptr, output_pitch_};
    const int64_t channel = group * layout_.width;
    batch.output =
        static_cast<uint8_t*>(call.outputs[0]) + first * output_pitch_ + channel * SizeOf(result_);

    std::array<int32_t, kMostWindows> window_sums;
    if (filter.zero_points != nullptr) {
      loops_.sum(batch, {.layout = &layout_, .panels = ones_.data()}, window_sums.data());
      filter.window_sums = window_sums.data();
    }
    filter.panels += layout_.WordOf(group * layout_.padded_width());
    const auto advance = [&](auto*&... lists) { ((lists += lists != nullptr ? channel : 0), ...); };
    advance(filter.integer_biases, filter.zero_points, filter.scales, filter.biases);
    const int64_t block = task % blocks_;
    const int64_t last = std::min((block + end - task) * kTileColumns, layout_.width);
    const int64_t step =
        finish_ ? RoundUp(kMostUnfinished / std::ssize(starts), kTileColumns) : layout_.width;
    for (int64_t column = block * kTileColumns; column < last; column += step) {
      const int64_t stop = std::min(column + step, last);
      loops_.convolve(batch, filter, column, stop);
      finish_(call, thread, {first, first + std::ssize(starts)},
              {channel + column, channel + stop});
    }
  }

  FilterLayout layout_;
  Int8Loops loops_;
  ByteWindows windows_;
  DType result_;
  int64_t output_pitch_;
  bool relu_;
  bool has_float_bias_;
  int threads_;
  int64_t blocks_;
  Finisher finish_;
  int64_t batch_ = 0;
  Ints runs_;
  std::vector<int32_t> ones_;  // A panel that sums a window.
};

Kernel PrepareMaxPool(KernelSetup& setup) {
  const int64_t channels = setup.input(0).shape.back();
  const ByteWindows windows(setup.input(0).shape, Window::Of(setup), channels % kWidestVector != 0);
  const Ints taps = windows.TapOffsets();
  const int threads = ThreadsForSteps(setup, DivideUp(std::ssize(taps), kBytesInWord));
  setup.ReserveScratch(windows.copy_bytes());
  return [=, pitch = OutputPitch(setup), loops = FindInt8Loops(false)](const KernelCall& call) {
    const uint8_t* image =
        windows.Pad(call.input<uint8_t>(0), 0, static_cast<uint8_t*>(call.scratch), threads);
    Share(threads, windows.count(), [&](int /*thread*/, int64_t begin, int64_t end) {
      Starts all_starts;
      for (int64_t first = begin; first < end; first += kMostWindows) {
        const std::span starts(all_starts.data(), std::min(kMostWindows, end - first));
        windows.Locate(image, first, starts);
        loops.maximum({starts, taps, call.output<uint8_t>(0) + first * pitch, pitch}, channels);
      }
    });
  };
}

std::vector<TensorSpec> PackedShapes(const OpContext& op) {
  const FilterLayout layout = FilterLayout::Of(op);
  return {{DType::kInt32, {layout.columns() / kPanelWidth, layout.panel_words()}}};
}

std::vector<TensorSpec> MaxPoolShapes(const OpContext& op) {
  TensorSpec y = op.input(0);
  y.shape = Window::Of(op).OutputShape(y.shape, y.shape.back());
  return {y};
}

}  // namespace
}  // namespace doppio::cpu

namespace doppio {

DOPPIO_OPERATORS(int8_kernels, registry) {
  using enum ArgumentKind;
  registry.Add(
      Schema("_PackInt8Filter")
          .Doc("A filter in the form that _IntegerConv reads.")
          .Input("W", {DType::kInt8}, "With a row for each output channel.")
          .Input("zero_points", {DType::kInt32})
          .Output("Y")
          .RequiredArg("filter_shape", {kInts}, "[O, kernels..., C / group]")
          .Arg("group", 1, "As in Conv.")
          .Layouts([](const LayoutQuery& query) { return !query.is_output && query.index == 0; })
          .RequiredArg("dilations", {kInts}, "As in Window.")
          .Shapes(cpu::PackedShapes));
  registry.AddKernel("_PackInt8Filter", DeviceType::kCpu, cpu::PreparePackInt8Filter);

  registry.AddKernel("_IntegerConv", DeviceType::kCpu,
                     [](KernelSetup& setup) -> Kernel { return cpu::Convolution(setup); });

  registry.Add(WithCanonicalWindowArgs(Schema("_Int8MaxPool"))
                   .Doc("The maximum of each window.")
                   .Input("X", {DType::kUInt8, DType::kQUInt8})
                   .Output("Y")
                   .Layouts([](const LayoutQuery& query) {
                     return query.is_output &&
                            RowPitch(query.spec.shape, query.strides).has_value();
                   })
                   .Shapes(cpu::MaxPoolShapes));
  registry.AddKernel("_Int8MaxPool", DeviceType::kCpu, cpu::PrepareMaxPool);
}

}  // namespace doppio
