// The CUDA kernels of the internal operators in layers.h.

#include "doppio/core/backend/resources.h"
#include "doppio/core/cuda/loop_engine.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/nn/cuda/attention.h"
#include "doppio/operators/nn/cuda/choose.h"
#include "doppio/operators/nn/cuda/generated.h"
#include "doppio/operators/nn/cuda/kernels.h"
#include "doppio/operators/nn/epilogue.h"
#include "doppio/operators/nn/layers.h"
#include "doppio/operators/nn/narrow.h"
#include "doppio/operators/nn/recurrence.h"
#include "doppio/operators/nn/window.h"

namespace doppio {
namespace cuda {
namespace {

Arithmetic ArithmeticOf(const KernelSetup& op) {
  const DType dtype = op.input(0).dtype;
  return {dtype, dtype == DType::kFloat32 ? op.precision() : Precision::kFp32,
          static_cast<int64_t>(op.alignment())};
}

int64_t InputPitch(const KernelSetup& op, int index) {
  return RowPitch(op.input(index).shape, op.input_strides(index)).value();
}

// Of dense images. The dimensions before the window's are the batch.
Sweep SweepOf(const Window& window, const Shape& x, const Shape& y) {
  return {.batch = NumElements({x.begin(), x.end() - window.rank() - 1}),
          .axes = window.Axes(x, y),
          .x_channels = x.back(),
          .y_channels = y.back(),
          .x_pitch = x.back(),
          .y_pitch = y.back()};
}

Sweep SweepOf(const KernelSetup& op, const Window& window) {
  const Shape& y = op.output(0).shape;
  Sweep sweep = SweepOf(window, op.input(0).shape, y);
  if (!op.has_arg(kPrologue)) sweep.x_pitch = InputPitch(op, 0);
  sweep.y_pitch = RowPitch(y, op.output_strides(0)).value();
  return sweep;
}

// That of the forward operator, for a gradient's. Input 1 has the shape of Y.
Sweep ForwardSweepOf(const KernelSetup& op) {
  return SweepOf(Window::Of(op), op.input(0).shape, op.input(1).shape);
}

Epilogue EpilogueOf(const KernelSetup& op) {
  const bool has_residual = HasResidual(op);
  const bool relu = op.arg<bool>("relu");
  return {.bias = has_residual || relu || !op.arg<bool>("zero_bias"),
          .residual_pitch = has_residual ? InputPitch(op, 3) : 0,
          .relu = relu,
          .ceiling = op.arg<float>("ceiling")};
}

// Every operator's inputs are the first few of X, W, the bias and the residual.
Kernel AsKernel(KernelSetup& op, const Method& method, KernelResources& resources) {
  op.NoteMethod(method.name);
  if (method.scratch_bytes > 0) resources.ReserveScratch(method.scratch_bytes);
  return [run = method.run, inputs = op.num_inputs()](const KernelCall& call) {
    const auto input = [&](int index) { return index < inputs ? call.inputs[index] : nullptr; };
    run({input(0), input(1), input(2), input(3), call.outputs[0], call.scratch, call.stream});
  };
}

Kernel AsKernel(KernelSetup& op, const Method& method) { return AsKernel(op, method, op); }

// The call with another input 0.
void CallWith(void* first, size_t inputs, const Kernel& kernel, KernelCall call) {
  std::array<void*, 2 * kMaxFusedOperands + kFirstEpilogueInput + 1> addresses = {first};
  std::copy_n(call.inputs + 1, inputs - 1, addresses.begin() + 1);
  call.inputs = addresses.data();
  kernel(call);
}

// One generated kernel if that suits. Otherwise the prologue or the epilogue is a pass of its own.
Kernel PrepareLayer(KernelSetup& op, const Layer& layer, Programs programs,
                    const std::optional<Weights>& narrow, KernelResources& resources) {
  if (auto generated = GenerateLayer(layer, programs, narrow, CurrentCard().multiprocessors)) {
    op.NoteMethod("Doppio: generated");
    return LoadKernel(*std::move(generated), resources);
  }
  const auto pass = [](const LoopNest& nest, KernelResources& of) {
    return PrepareLoops(std::array{Collapse(nest)}, of);
  };
  const size_t inputs = op.num_inputs();
  if (const std::optional<LoopNest> prologue = std::exchange(programs.prologue, std::nullopt)) {
    const int64_t x_bytes = AlignScratch(static_cast<int64_t>(op.input(0).bytes()));
    Reservations reserved(op.device(), op.threads());
    Kernel first = pass(*prologue, reserved);
    Kernel rest = PrepareLayer(op, layer, std::move(programs), narrow, reserved);
    resources.ReserveScratch(x_bytes + reserved.scratch_bytes());
    resources.ReserveCounters(reserved.counters());
    return [=](KernelCall call) {
      void* const x = std::exchange(call.scratch, Advance(call.scratch, x_bytes));
      first({call.inputs, &x, call.scratch, call.counters, call.status, call.stream});
      CallWith(x, inputs, rest, call);
    };
  }
  Kernel product = AsKernel(op, MethodFor(layer), resources);
  if (!programs.has_epilogue) return product;
  return [product, inputs, epilogue = pass(programs.epilogue, resources),
          first_output = programs.first_output](KernelCall call) {
    product(call);
    void* const y = *std::exchange(call.outputs, call.outputs + first_output);
    CallWith(y, inputs, epilogue, call);
  };
}

Kernel PrepareConv(KernelSetup& op) {
  const Layer layer = {SweepOf(op, Window::Of(op)), ArithmeticOf(op), op.arg<int64_t>("group"),
                       false, EpilogueOf(op)};
  return PrepareLayer(op, layer, ProgramsOf(op), std::nullopt, op);
}

Kernel PrepareConvTranspose(KernelSetup& op) {
  return AsKernel(op, MethodFor(Layer{SweepOf(op, Window::Of(op)),
                                      ArithmeticOf(op),
                                      op.arg<int64_t>("group"),
                                      true,
                                      {.bias = !op.arg<bool>("zero_bias")}}));
}

Kernel PrepareFC(KernelSetup& op) {
  const Layer layer = {SweepOf(op, {}), ArithmeticOf(op), 1, false, EpilogueOf(op)};
  return PrepareLayer(op, layer, ProgramsOf(op), std::nullopt, op);
}

Kernel PrepareNarrowFC(KernelSetup& op) {
  Weights weights = {op.input(kNarrowWeights).dtype, op.arg<int>("bits")};
  if (weights.bits <= 8) {
    weights.block_size = op.arg<int64_t>("block_size");
    weights.zero = op.arg<int>("zero");
    weights.scales = op.input(kNarrowScales).dtype;
    weights.has_offsets = op.arg<bool>("has_offsets");
  }
  const Layer layer = {SweepOf(op, {}), ArithmeticOf(op), 1, false, {.bias = true}};
  Require(layer.y_rows() <= MostFewRows(op.input(kNarrowX).dtype), "it has too many rows");
  return PrepareLayer(op, layer, ProgramsOf(op), weights, op);
}

Kernel PrepareMatMul(KernelSetup& op) {
  const Shape& y = op.output(0).shape;
  const auto matrices = [&](int index) {
    return MatricesOf(op.input(index).shape, op.input_strides(index)).value();
  };
  return AsKernel(op, MethodFor(Product{.arithmetic = ArithmeticOf(op),
                                        .batch = NumElements({y.begin(), y.end() - 2}),
                                        .m = y.end()[-2],
                                        .n = y.back(),
                                        .k = op.input(0).shape.back(),
                                        .x = matrices(0),
                                        .w = matrices(1),
                                        .y = MatricesOf(y, op.output_strides(0)).value()}));
}

Kernel PrepareFilterGradient(KernelSetup& op) {
  return AsKernel(
      op,
      MethodFor(FilterGradient{{ForwardSweepOf(op), ArithmeticOf(op), op.arg<int64_t>("group")}}));
}

Pooling PoolingOf(const KernelSetup& op, const Sweep& sweep, bool has_marks) {
  const Pooling::Kind maximum = has_marks ? Pooling::kMarkedMaximum : Pooling::kMaximum;
  return {sweep, ArithmeticOf(op), op.arg<bool>("average") ? Pooling::kAverage : maximum,
          op.arg<bool>("count_include_pad")};
}

Kernel PreparePool(KernelSetup& op) {
  const Pooling pooling = PoolingOf(op, SweepOf(op, Window::Of(op)), op.num_outputs() > 1);
  return [pooling, last = op.num_outputs() - 1](const KernelCall& call) {
    Pool(pooling, {call.inputs[0], call.outputs[0], call.outputs[last]}, call.stream);
  };
}

Kernel PreparePoolGradient(KernelSetup& op) {
  Pooling pooling = PoolingOf(op, ForwardSweepOf(op), op.input(1).dtype == DType::kUInt16);
  pooling.shares_ties = op.arg<bool>("share_ties");
  return [pooling](const KernelCall& call) {
    PoolGradient(pooling,
                 {call.inputs[0], call.inputs[1], call.inputs[1], call.inputs[2], call.outputs[0]},
                 call.stream);
  };
}

}  // namespace
}  // namespace cuda

DOPPIO_OPERATORS(layer_kernels, registry) {
  registry.AddKernel("_Conv", DeviceType::kCuda, cuda::PrepareConv);
  registry.AddKernel("_ConvTranspose", DeviceType::kCuda, cuda::PrepareConvTranspose);
  registry.AddKernel("_FC", DeviceType::kCuda, cuda::PrepareFC);
  registry.AddKernel("_NarrowFC", DeviceType::kCuda, cuda::PrepareNarrowFC);
  registry.AddKernel("_Attention", DeviceType::kCuda, cuda::PrepareAttention);
  registry.AddKernel("_MatMul", DeviceType::kCuda, cuda::PrepareMatMul);
  registry.AddKernel("_Recurrence", DeviceType::kCuda, cuda::PrepareRecurrence);
  registry.AddKernel("_Pool", DeviceType::kCuda, cuda::PreparePool);
  registry.AddKernel("_ConvFilterGradient", DeviceType::kCuda, cuda::PrepareFilterGradient);
  registry.AddKernel("_PoolGradient", DeviceType::kCuda, cuda::PreparePoolGradient);
}

}  // namespace doppio
