// Chooses a method for each of the internal operators of layers.h.

#include <cstring>
#include <utility>
#include <vector>

#include "doppio/core/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/nn/cpu/direct.h"
#include "doppio/operators/nn/cpu/filter_gradient.h"
#include "doppio/operators/nn/cpu/product.h"
#include "doppio/operators/nn/cpu/window_gradients.h"
#include "doppio/operators/nn/cpu/windows.h"
#include "doppio/operators/nn/cpu/winograd.h"

namespace doppio::cpu {
namespace {

// How a filter is packed: as [taps, O] if it is depthwise, else as panels for each group.
struct Packing {
  int64_t element;
  int64_t groups;
  int64_t columns;  // Of a group.
  int64_t depth;
  bool is_depthwise;

  explicit Packing(const OpContext& op)
      : element(static_cast<int64_t>(SizeOf(op.input(0).dtype))),
        groups(op.arg<int64_t>("group")),
        columns(op.input(0).shape[0] / groups),
        depth(op.input(0).size() / op.input(0).shape[0]),
        is_depthwise(op.arg<bool>("depthwise")) {}

  int64_t panels() const { return DivideUp(columns * element, kLineBytes); }
  int64_t size() const {
    return groups * depth * (is_depthwise ? 1 : panels() * kLineBytes / element);
  }
};

Kernel PreparePackFilter(KernelSetup& setup) {
  const Packing p(setup);
  if (p.is_depthwise) {
    return [p](const KernelCall& call) {
      for (int64_t i = 0; i < p.size(); ++i) {
        std::memcpy(call.output<std::byte>(0) + (i % p.depth * p.groups + i / p.depth) * p.element,
                    call.input<std::byte>(0) + i * p.element, p.element);
      }
    };
  }
  const int threads = ThreadsFor(static_cast<double>(p.size()), setup);
  return [p, threads, pack = FindStripKernel(setup.input(0).dtype).pack](const KernelCall& call) {
    const MatrixSteps steps = {p.element, p.depth * p.element};
    Share(threads, p.groups * p.panels(), [&](int, int64_t begin, int64_t end) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t column = panel % p.panels() * kLineBytes / p.element;
        pack(call.input<std::byte>(0) + (panel / p.panels() * p.columns + column) * steps.column,
             steps, p.depth, p.columns - column,
             call.output<std::byte>(0) + panel * p.depth * kLineBytes);
      }
    });
  };
}

Kernel PrepareConv(KernelSetup& setup) {
  const Geometry g(setup, Window::Of(setup));
  const auto groups = setup.arg<int64_t>("group");
  const Clamp clamp = Clamp::Of(setup);
  if (IsDepthwise(g.channels, g.output_channels, groups))
    return PrepareWindows(setup, g, WindowFold::kFilter, clamp);
  if (Kernel kernel = groups == 1 ? PrepareWinograd(setup, g, clamp) : nullptr) return kernel;
  return PrepareDirect(setup, g, groups, clamp);
}

Kernel PrepareFC(KernelSetup& setup) {
  return PrepareDirect(setup, Geometry(setup), 1, Clamp::Of(setup));
}

Kernel PrepareConvTranspose(KernelSetup& setup) {
  const Geometry g(setup, Window::Of(setup));
  const auto groups = setup.arg<int64_t>("group");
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
  setup.ReserveScratch(threads * product.scratch_bytes());
  return [=](const KernelCall& call) {
    const int64_t items = product.items();
    Share(threads, matrices * items, [&](int thread, int64_t begin, int64_t end) {
      for (int64_t m = begin / items; m * items < end; ++m) {
        Operands operands = Operands::Of(call, 2);
        operands.x += MatrixOffset(batch, a, m) * element;
        operands.filter += MatrixOffset(batch, b, m) * element;
        operands.y += m * matrix_bytes;
        operands.scratch += thread * product.scratch_bytes();
        product.Run(operands, std::max<int64_t>(begin - m * items, 0),
                    std::min(end - m * items, items));
      }
    });
  };
}

}  // namespace
}  // namespace doppio::cpu

namespace doppio {

DOPPIO_OPERATORS(layer_kernels, registry) {
  registry.Add(Schema("_PackFilter")
                   .Doc("Lays a filter out as the CPU's kernels read it.")
                   .Input("W", {DType::kFloat32, DType::kFloat64})
                   .Output("packed")
                   .Arg("group", 1, "As in Conv.")
                   .Arg("depthwise", 0, "Whether it is for a layer that IsDepthwise.")
                   .Shapes([](const OpContext& op) {
                     return std::vector<TensorSpec>{{op.input(0).dtype, {cpu::Packing(op).size()}}};
                   }));
  registry.AddKernel("_PackFilter", DeviceType::kCpu, cpu::PreparePackFilter);
  registry.AddKernel("_Conv", DeviceType::kCpu, cpu::PrepareConv);
  registry.AddKernel("_FC", DeviceType::kCpu, cpu::PrepareFC);
  registry.AddKernel("_ConvTranspose", DeviceType::kCpu, cpu::PrepareConvTranspose);
  registry.AddKernel("_MatMul", DeviceType::kCpu, cpu::PrepareMatMul);
  registry.AddKernel("_Pool", DeviceType::kCpu, cpu::PreparePool);
  registry.AddKernel("_ConvFilterGradient", DeviceType::kCpu, cpu::PrepareFilterGradient);
  registry.AddKernel("_PoolGradient", DeviceType::kCpu, cpu::PreparePoolGradient);
}

}  // namespace doppio
