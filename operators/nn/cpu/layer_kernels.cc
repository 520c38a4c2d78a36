// Chooses a method for each of the internal operators of layers.h.

#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/nn/cpu/direct.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"
#include "doppio/operators/nn/cpu/finisher.h"
#include "doppio/operators/nn/cpu/product.h"
#include "doppio/operators/nn/cpu/scatter.h"
#include "doppio/operators/nn/cpu/window_gradients.h"
#include "doppio/operators/nn/cpu/windows.h"
#include "doppio/operators/nn/cpu/winograd.h"
#include "doppio/operators/nn/recurrence.h"

namespace doppio::cpu {
namespace {

Kernel PrepareConv(KernelSetup& setup) {
  const Geometry g(setup, Window::Of(setup));
  const auto groups = setup.arg<int64_t>("group");
  const Clamp clamp = Clamp::Of(setup);
  if (IsDepthwise(g.channels, g.output_channels, groups))
    return PrepareWindows(setup, g, WindowFold::kFilter, clamp);
  if (Kernel kernel = groups == 1 ? PrepareWinograd(setup, g, clamp) : nullptr) return kernel;
  return PrepareDirect(setup, g, groups, clamp);
}

Kernel PrepareUnpackedFC(KernelSetup& setup) {
  const Geometry g(setup);
  ProductShape shape = {.dtype = g.dtype,
                        .spans = {{0, 0, g.channels}},
                        .a_step = g.element,
                        .depth = g.channels,
                        .columns = g.output_channels,
                        .clamp = Clamp::Of(setup),
                        .b_steps = MatrixSteps{g.element, g.channels * g.element}};
  shape.rows.back() = {g.images, {g.x_pitch, g.y_pitch, g.residual_pitch}};
  const int threads = ThreadsFor(static_cast<double>(g.images * setup.input(1).size()), setup);
  const Product product(std::move(shape), threads);
  const Finisher finish(setup, threads,
                        BusyThreads(threads, product.items()) * product.scratch_bytes());
  return [=, inputs = LayerInputs(setup)](const KernelCall& call) {
    Balance(threads, product.items(), [&](int thread, Queues::Taker& items) {
      Operands operands = Operands::Of(call, inputs);
      operands.scratch += thread * product.scratch_bytes();
      product.RunAndFinish(items, operands,
                           [&](Range rows, Range columns) { finish(call, thread, rows, columns); });
    });
  };
}

Kernel PrepareFC(KernelSetup& setup) {
  if (setup.input(1).rank() == 2) return PrepareUnpackedFC(setup);
  return PrepareDirect(setup, Geometry(setup), 1, Clamp::Of(setup));
}

Kernel PrepareConvTranspose(KernelSetup& setup) {
  const Geometry g(setup, Window::Of(setup));
  const auto groups = setup.arg<int64_t>("group");
  if (setup.arg<bool>("scatter")) return PrepareScatter(setup, g);
  if (IsDepthwise(g.channels, g.output_channels, groups))
    return PrepareSpread(setup, WindowFold::kFilter);
  return PrepareTransposed(setup, g, groups);
}

WindowFold PoolFold(const OpContext& op) {
  if (!op.arg<bool>("average")) return WindowFold::kMaximum;
  return op.arg<bool>("count_include_pad") ? WindowFold::kMeanWithPadding : WindowFold::kMean;
}

Kernel PreparePool(KernelSetup& setup) {
  return PrepareWindows(setup, Geometry(setup, Window::Of(setup)), PoolFold(setup));
}

Kernel PreparePoolGradient(KernelSetup& setup) { return PrepareSpread(setup, PoolFold(setup)); }

// Where matrix number `index` starts, in elements.
int64_t MatrixOffset(const Shape& batch, const Strides& strides, int64_t index) {
  int64_t offset = 0;
  for (size_t d = batch.size(); d-- > 0; index /= batch[d]) offset += index % batch[d] * strides[d];
  return offset;
}

Kernel PrepareMatMul(KernelSetup& setup) {
  const TensorSpec& y = setup.output(0);
  const Strides& a = setup.input_strides(0);
  const Strides& b = setup.input_strides(1);
  const auto element = static_cast<int64_t>(SizeOf(y.dtype));
  const int64_t rows = y.shape.end()[-2];
  const int64_t depth = setup.input(0).shape.back();
  const Shape batch(y.shape.begin(), y.shape.end() - 2);
  const int64_t matrices = NumElements(batch);
  ProductShape shape = {.dtype = y.dtype,
                        .spans = {{0, 0, depth}},
                        .a_step = a.back() * element,
                        .depth = depth,
                        .columns = y.shape.back(),
                        .b_steps = MatrixSteps{b.end()[-2] * element, b.back() * element}};
  shape.rows.back() = {rows, {a.end()[-2] * element, shape.columns * element}};
  const int64_t matrix_bytes = rows * shape.columns * element;
  const int threads = ThreadsFor(static_cast<double>(y.size()) * static_cast<double>(depth), setup);
  const Product product(std::move(shape), static_cast<int>(DivideUp(threads, matrices)));
  const int64_t count = matrices * product.items();
  setup.ReserveScratch(BusyThreads(threads, count) * product.scratch_bytes());
  return [=](const KernelCall& call) {
    Balance(threads, count, [&](int thread, Queues::Taker& items) {
      product.Run(items, [&](int64_t m) {
        Operands operands = Operands::Of(call, 2);
        operands.x += MatrixOffset(batch, a, m) * element;
        operands.filter += MatrixOffset(batch, b, m) * element;
        operands.y += m * matrix_bytes;
        operands.scratch += thread * product.scratch_bytes();
        return operands;
      });
    });
  };
}

}  // namespace
}  // namespace doppio::cpu

namespace doppio {

DOPPIO_OPERATORS(layer_kernels, registry) {
  registry.AddKernel("_Conv", DeviceType::kCpu, cpu::PrepareConv);
  registry.AddKernel("_FC", DeviceType::kCpu, cpu::PrepareFC);
  registry.AddKernel("_ConvTranspose", DeviceType::kCpu, cpu::PrepareConvTranspose);
  registry.AddKernel("_MatMul", DeviceType::kCpu, cpu::PrepareMatMul);
  registry.AddKernel("_Recurrence", DeviceType::kCpu, cpu::PrepareRecurrence);
  registry.AddKernel("_Pool", DeviceType::kCpu, cpu::PreparePool);
  registry.AddKernel("_ConvFilterGradient", DeviceType::kCpu, cpu::PrepareFilterGradient);
  registry.AddKernel("_PoolGradient", DeviceType::kCpu, cpu::PreparePoolGradient);
}

}  // namespace doppio
