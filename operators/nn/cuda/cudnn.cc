#include "doppio/operators/nn/cuda/cudnn.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/operators/nn/cuda/cudnn_layer.h"
#include "doppio/operators/nn/cuda/kernels.h"

#include "doppio/operators/nn/cuda/cudnn_engines.h"

namespace doppio::cuda {
namespace {

// Some engines take 16 bytes at a time, whatever they are told of the addresses.
bool SuitsCudnn(const Layer& layer) { return layer.arithmetic.alignment >= 16 && HasCudnn(); }

// The sums go through scratch memory if Y is not dense, or may hold the residual.
Candidates EnginesThenEpilogue(const Layer& layer) {
  Layer sums = layer;
  sums.epilogue = {};
  sums.y_pitch = layer.y_channels;
  const bool is_staged = layer.epilogue.has_residual() || layer.y_pitch != sums.y_pitch;
  const int64_t staged_bytes =
      is_staged ? AlignScratch(Bytes(layer.arithmetic.dtype, sums.y_rows() * sums.y_pitch)) : 0;
  return Wrap(CudnnEngines(sums), [=](const Method& inner) -> Method {
    return {staged_bytes + inner.scratch_bytes, [=](Operands operands) {
              Operands first = operands;
              if (is_staged) first.y = operands.scratch;
              first.scratch = Advance(operands.scratch, staged_bytes);
              inner.run(first);
              operands.x = first.y;
              ApplyEpilogue(layer, sums.y_pitch, operands);
            }};
  });
}

Families PlainFamilies(const Layer& layer) {
  if (!layer.epilogue.bias) return {{"cuDNN", [=] { return CudnnEngines(layer); }}};
  Families families;
  if (!layer.transposed) families.push_back({"cuDNN", [=] { return CudnnEngines(layer); }, true});
  families.push_back({"cuDNN, epilogue", [=] { return EnginesThenEpilogue(layer); }});
  return families;
}

// Tensor cores want more channels than a picture has.
bool SuitsWidening(const Layer& layer) {
  const Arithmetic& arithmetic = layer.arithmetic;
  const bool has_tensor_cores =
      kHalfTypes.contains(arithmetic.dtype) || arithmetic.precision != Precision::kFp32;
  return has_tensor_cores && !layer.transposed && layer.groups == 1 && layer.axes[2].kernel > 1 &&
         Bytes(arithmetic.dtype, layer.x_channels) == 16;
}

// The taps along the last axis become channels, which leaves the filter as it lies.
Families WidenedFamilies(const Layer& layer) {
  const WindowAxis& last = layer.axes[2];
  Layer copy = layer;
  for (const int d : {0, 1}) copy.axes[d] = {layer.axes[d].input, layer.axes[d].input};
  Layer wide = layer;
  wide.axes[2] = {last.output, last.output};
  wide.x_pitch = wide.x_channels = last.kernel * layer.x_channels;
  const int64_t bytes = AlignScratch(Bytes(layer.arithmetic.dtype, copy.y_rows() * copy.depth()));
  const auto after_copy = [=](const Method& inner) -> Method {
    return {bytes + inner.scratch_bytes, [=](Operands operands) {
              Unfold(copy, 0, copy.y_rows(), operands.x, operands.scratch, operands.stream);
              operands.x = std::exchange(operands.scratch, Advance(operands.scratch, bytes));
              inner.run(operands);
            }};
  };
  Families families = PlainFamilies(wide);
  for (Family& family : families) {
    family.name = "widening, " + family.name;
    family.list = [list = family.list, after_copy] { return Wrap(list(), after_copy); };
  }
  return families;
}

}  // namespace

Families CudnnFamilies(const Layer& layer) {
  if (!SuitsCudnn(layer)) return {};
  Families families = PlainFamilies(layer);
  if (SuitsWidening(layer)) std::ranges::move(WidenedFamilies(layer), std::back_inserter(families));
  return families;
}

Families CudnnFamilies(const FilterGradient& gradient) {
  if (!SuitsCudnn(gradient)) return {};
  return {{"cuDNN", [=] { return CudnnEngines(gradient); }}};
}

}  // namespace doppio::cuda
