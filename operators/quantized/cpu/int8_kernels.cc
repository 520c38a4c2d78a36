// The internal operators behind 8-bit convolution, FC and pooling. Activations are channels-last,
// and the front ends have checked every shape.

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/nn/cpu/work.h"
#include "doppio/operators/quantized/cpu/filter.h"
#include "doppio/operators/quantized/cpu/tiles.h"
#include "doppio/operators/quantized/cpu/windows.h"
#include "doppio/operators/quantized/parameters.h"

namespace doppio::cpu {
namespace {

// So many windows stay in the second-level cache while the whole filter passes over them.
constexpr int64_t kMostWindows = 20 * kTileRows;

constexpr int64_t kWidestVector = 64;  // In bytes.

using Starts = std::array<const uint8_t*, kMostWindows>;

int ThreadsForSteps(const KernelSetup& setup, int64_t steps_an_output) {
  return ThreadsFor(
      static_cast<double>(setup.output(0).size()) * static_cast<double>(steps_an_output), setup);
}

int64_t OutputPitch(const KernelSetup& setup) {
  return RowPitch(setup.output(0).shape, setup.output_strides(0)).value_or(0);
}

// With x an input, w a packed weight and z their zero points, a channel's sum is
//   sum(x w) - z_w sum(x) - z_x sum(w - z_w).
// The last term, and an integer bias, are where the sums start.
class Convolution {
 public:
  explicit Convolution(KernelSetup& setup)
      : layout_(FilterLayout::Of(setup)),
        loops_(FindInt8Loops(layout_.depthwise)),
        windows_(
            setup.input(0).shape, Window::Of(setup),
            layout_.depthwise ? layout_.width % kPanelWidth != 0 : layout_.run % kBytesInWord != 0),
        input_zero_point_(setup.input(0).quantization.zero_points[0]),
        output_(setup.output(0).quantization),
        output_pitch_(OutputPitch(setup)),
        relu_(setup.arg<bool>("relu")),
        has_float_bias_(setup.input(2).dtype == DType::kFloat32),
        threads_(ThreadsForSteps(setup, layout_.rows() + kPanelWidth)),
        blocks_(DivideUp(layout_.width, kTileColumns)) {
    const Ints taps = windows_.TapOffsets();
    for (size_t i = 0; i < taps.size(); i += taps.size() / layout_.runs) runs_.push_back(taps[i]);
    ReadFilterParameters(setup);
    // Several tasks a thread even out the last ones.
    const int64_t cuts = threads_ == 1 ? 1 : DivideUp(4L * threads_, layout_.groups * blocks_);
    batch_ = std::min(DivideUp(windows_.count(), cuts * kTileRows) * kTileRows, kMostWindows);
    setup.ReserveScratch(windows_.copy_bytes() +
                         layout_.columns() * (sizeof(int32_t) + sizeof(float)));
  }

  void operator()(const KernelCall& call) const {
    auto* initial_sums = static_cast<int32_t*>(call.scratch);
    auto* biases = reinterpret_cast<float*>(initial_sums + layout_.columns());
    StartSums(call, initial_sums, biases);
    const uint8_t* image =
        windows_.Pad(call.input<uint8_t>(0), static_cast<uint8_t>(input_zero_point_),
                     reinterpret_cast<uint8_t*>(biases + layout_.columns()), threads_);
    const FilterGroup filter = {
        .layout = &layout_,
        .panels = call.input<int32_t>(1),
        .initial_sums = initial_sums,
        .zero_points = zero_points_.data(),
        .scales = scales_.data(),
        .biases = biases,
        .inverse_output_scale = 1 / output_.scales[0],
        .output_zero_point = static_cast<uint8_t>(output_.zero_points[0]),
        .lowest_output = static_cast<uint8_t>(relu_ ? output_.zero_points[0] : 0)};
    const int64_t tasks = DivideUp(windows_.count(), batch_) * layout_.groups * blocks_;
    Share(threads_, tasks, [&](int /*thread*/, int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; task = (task / blocks_ + 1) * blocks_)
        RunBlocks(task, end, image, filter, call.output<uint8_t>(0));
    });
  }

 private:
  void ReadFilterParameters(const KernelSetup& setup) {
    const Floats& scales = setup.arg<Floats>("scales");
    const Ints& zero_points = setup.arg<Ints>("zero_points");
    scales_.resize(layout_.columns());
    zero_points_.resize(layout_.columns());
    for (int64_t channel = 0; channel < std::ssize(scales); ++channel) {
      scales_[layout_.ColumnOf(channel)] = scales[channel];
      zero_points_[layout_.ColumnOf(channel)] = static_cast<int32_t>(zero_points[channel]);
    }
    if (layout_.depthwise || std::ranges::count(zero_points, 0) == std::ssize(zero_points)) return;
    ones_.resize(layout_.panel_words());
    for (int64_t row = 0; row < layout_.rows(); ++row) {
      const int64_t bytes = layout_.run - row % layout_.words_in_run() * kBytesInWord;
      ones_[row * kPanelWidth] = 0x01010101 >> (8 * (kBytesInWord - std::min(bytes, kBytesInWord)));
    }
  }

  void StartSums(const KernelCall& call, int32_t* sums, float* biases) const {
    std::fill_n(sums, layout_.columns(), 0);
    std::fill_n(biases, layout_.columns(), 0);
    for (int64_t group = 0; group < layout_.groups; ++group) {
      void* to = has_float_bias_ ? static_cast<void*>(biases + group * layout_.padded_width())
                                 : sums + group * layout_.padded_width();
      std::memcpy(to, call.input<std::byte>(2) + group * layout_.width * sizeof(int32_t),
                  layout_.width * sizeof(int32_t));
    }
    if (input_zero_point_ == 0) return;
    const int32_t* last_rows = call.input<int32_t>(1) + layout_.rows() * kPanelWidth;
    for (int64_t column = 0; column < layout_.columns(); ++column) {
      const int64_t weight_sum = last_rows[layout_.WordOf(column)];
      sums[column] = static_cast<int32_t>(sums[column] - input_zero_point_ * weight_sum);
    }
  }

  // A task is a batch of windows, a group, and a block of its channels. This runs those from `task`
  // up to `end` that differ only in the block.
  void RunBlocks(int64_t task, int64_t end, const uint8_t* image, FilterGroup filter,
                 uint8_t* output) const {
    const int64_t group = task / blocks_ % layout_.groups;
    const int64_t first = task / blocks_ / layout_.groups * batch_;
    Starts all_starts;
    const std::span starts(all_starts.data(), std::min(batch_, windows_.count() - first));
    windows_.Locate(image + group * layout_.run, first, starts);
    WindowBatch batch = {starts, runs_, nullptr, output_pitch_};
    batch.output = output + first * output_pitch_ + group * layout_.width;

    std::array<int32_t, kMostWindows> window_sums;
    if (!ones_.empty()) {
      loops_.sum(batch, {.layout = &layout_, .panels = ones_.data()}, window_sums.data());
      filter.window_sums = window_sums.data();
    }
    const int64_t column = group * layout_.padded_width();
    filter.panels += layout_.WordOf(column);
    filter.initial_sums += column;
    filter.zero_points += column;
    filter.scales += column;
    filter.biases += column;
    const int64_t block = task % blocks_;
    loops_.convolve(batch, filter, block * kTileColumns,
                    std::min((block + end - task) * kTileColumns, layout_.width));
  }

  FilterLayout layout_;
  Int8Loops loops_;
  ByteWindows windows_;
  int32_t input_zero_point_;
  Quantization output_;
  int64_t output_pitch_;
  bool relu_;
  bool has_float_bias_;
  int threads_;
  int64_t blocks_;
  int64_t batch_ = 0;
  Ints runs_;
  Floats scales_;
  std::vector<int32_t> zero_points_;
  std::vector<int32_t> ones_;  // A panel that sums a window, if any zero point needs that.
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

Schema WithFilterArgs(Schema schema) {
  return schema.RequiredArg("filter_shape", {ArgumentKind::kInts}, "[O, kernels..., C / group]")
      .Arg("group", 1, "As in Conv.");
}

Schema OverWindows(std::string type, std::string doc) {
  return WithCanonicalWindowArgs(Schema(std::move(type)))
      .Doc(std::move(doc))
      .Input("X", {DType::kQUInt8})
      .Output("Y")
      .Layouts([](const LayoutQuery& query) {
        return query.is_output && RowPitch(query.spec.shape, query.strides).has_value();
      });
}

std::vector<TensorSpec> PackedShapes(const OpContext& op) {
  const FilterLayout layout = FilterLayout::Of(op);
  return {{DType::kInt32, {layout.columns() / kPanelWidth, layout.panel_words()}}};
}

std::vector<TensorSpec> ConvolutionShapes(const OpContext& op) {
  return {{DType::kQUInt8, Window::Of(op).OutputShape(op.input(0).shape, op.input(2).size()),
           OutputQuantization(op, DType::kQUInt8, {})}};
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
  registry.Add(cpu::WithFilterArgs(Schema("_PackInt8Filter"))
                   .Doc("A filter in the form that _Int8Conv reads.")
                   .Input("W", {DType::kQUInt8, DType::kQInt8})
                   .Output("Y")
                   .RequiredArg("dilations", {kInts}, "As in Window.")
                   .Shapes(cpu::PackedShapes));
  registry.AddKernel("_PackInt8Filter", DeviceType::kCpu, cpu::PreparePackInt8Filter);

  registry.Add(
      WithOutputQuantization(cpu::WithFilterArgs(cpu::OverWindows("_Int8Conv", "A convolution.")))
          .Input("W", {DType::kInt32})
          .Input("B", {DType::kInt32, DType::kFloat32})
          .RequiredArg("scales", {kFloats}, "Of each channel's sums.")
          .RequiredArg("zero_points", {kInts}, "Of each channel's weights, as signed bytes.")
          .Arg("relu", 0, "Whether results below zero are raised to it.")
          .Shapes(cpu::ConvolutionShapes));
  registry.AddKernel("_Int8Conv", DeviceType::kCpu,
                     [](KernelSetup& setup) -> Kernel { return cpu::Convolution(setup); });

  registry.Add(
      cpu::OverWindows("_Int8MaxPool", "The maximum of each window.").Shapes(cpu::MaxPoolShapes));
  registry.AddKernel("_Int8MaxPool", DeviceType::kCpu, cpu::PrepareMaxPool);
}

}  // namespace doppio
