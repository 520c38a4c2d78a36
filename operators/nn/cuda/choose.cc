#include "doppio/operators/nn/cuda/choose.h"

#include <algorithm>
#include <bit>
#include <iterator>
#include <numeric>

#include "doppio/core/base/integers.h"
#include "doppio/core/error.h"
#include "doppio/operators/nn/cuda/cublas.h"
#include "doppio/operators/nn/cuda/cudnn.h"
#include "doppio/operators/nn/cuda/kernels.h"
#include "doppio/operators/nn/cuda/tuning.h"

namespace doppio::cuda {
namespace {

// Up to this many products, in sums this short, a launch costs more than the work does.
constexpr double kTinyWork = 1 << 20;
constexpr int64_t kTinyDepth = 4096;
// Past this many, the direct kernel is only the last resort.
constexpr double kLittleWork = 1 << 26;
// A trial checks about this many outputs.
constexpr int64_t kSamples = 1 << 15;
// A batch is cut so that no tensor has more elements than this. That suits the libraries' 32-bit
// indices, and bounds the memory of a trial.
constexpr int64_t kLargestPart = 1 << 28;

std::string Describe(const Arithmetic& arithmetic) {
  constexpr std::array kPrecisions = {"", " as tf32", " as fp16", " as bf16"};
  return StrCat(arithmetic.dtype, kPrecisions.at(static_cast<size_t>(arithmetic.precision)),
                ", aligned to ", arithmetic.alignment);
}

std::string Describe(const Layer& layer) {
  const Epilogue& epilogue = layer.epilogue;
  std::string text =
      StrCat(layer.transposed ? "Transposed layer" : "Layer", " of ", Describe(layer.arithmetic),
             ", batch ", layer.batch, ", channels ", Shape{layer.x_channels, layer.y_channels},
             ", groups ", layer.groups, ", pitches ",
             Shape{layer.x_pitch, layer.y_pitch, epilogue.residual_pitch}, ", axes ");
  for (const WindowAxis& a : layer.axes) {
    text +=
        StrCat(Shape{a.input, a.output, a.kernel, a.stride, a.dilation, a.pad_before, a.pad_after});
  }
  if (!epilogue.bias) text += ", no bias";
  return epilogue.relu ? StrCat(text, ", relu to ", std::hexfloat, epilogue.ceiling) : text;
}

std::string Describe(const Product& product) {
  std::string text = StrCat("Product of ", Describe(product.arithmetic), ", sizes ",
                            Shape{product.batch, product.m, product.n, product.k}, ", layouts ");
  for (const Matrices& matrices : {product.x, product.w, product.y}) {
    text += StrCat(Shape{matrices.column_major, matrices.pitch, matrices.batch_stride});
  }
  return text;
}

// These two leave out what changes with a batch or a sequence, but for how rows are aligned.
Layer Unsized(Layer layer) {
  layer.batch = 0;
  for (WindowAxis& axis : layer.axes) axis.input = axis.output = std::min<int64_t>(axis.output, 2);
  return layer;
}

Product Unsized(Product product) {
  constexpr int64_t kVector = 8;
  product.batch = std::min<int64_t>(product.batch, 2);
  product.m = 0;
  if (product.batch == 1) return product;
  product.n %= kVector;
  product.k %= kVector;
  for (Matrices* matrices : {&product.x, &product.w, &product.y})
    *matrices = {matrices->column_major, matrices->pitch % kVector,
                 matrices->batch_stride % kVector};
  return product;
}

Family OwnKernel(const std::string& name, const Method& method) {
  return {"Doppio", [=] { return Candidates{{name, [=] { return method; }}}; }};
}

// `alternatives` may load libraries, so it is called only if the problem is worth that.
template <class Problem>
Method Choose(const Problem& problem, int64_t outputs, int64_t depth, Trial trial,
              const std::function<Families()>& alternatives) {
  Method direct = {0, [problem](const Operands& operands) { ComputeDirectly(problem, operands); }};
  const double work = static_cast<double>(outputs) * depth;
  if (work <= kTinyWork && depth <= kTinyDepth) return direct;

  Families families = alternatives();
  if (work <= kLittleWork) families.push_back(OwnKernel("direct", direct));
  // With no factor in common, the samples fall on every channel and every column.
  int64_t step = DivideUp(outputs, kSamples);
  while (std::gcd(step, outputs) > 1) ++step;
  trial.problem = Describe(problem);
  trial.kind = Describe(Unsized(problem));
  trial.scale = static_cast<int64_t>(std::min(work, 0x1p62));
  trial.dtype = problem.arithmetic.dtype;
  trial.reference = [&](const Operands& operands) { ComputeDirectly(problem, operands, step); };
  const Method chosen = ChooseMethod(trial, families);
  return chosen.run ? chosen : direct;
}

Families AlternativesFor(const Layer& layer) {
  const bool is_fully_connected =
      layer.is_pointwise() && layer.x_pixels() == 1 && !layer.transposed;
  const bool is_depthwise = layer.groups > 1 && layer.x_per_group() == 1;
  Families families = is_fully_connected ? Families() : CudnnFamilies(layer);
  if (!is_depthwise) std::ranges::move(CublasFamilies(layer), std::back_inserter(families));
  return families;
}

Method MethodForWhole(const Layer& layer) {
  const Trial trial = {.x = layer.x_rows() * layer.x_pitch,
                       .w = layer.y_channels * layer.depth(),
                       .bias = layer.epilogue.bias ? layer.y_channels : 0,
                       .residual = layer.y_rows() * layer.epilogue.residual_pitch,
                       .y = layer.y_rows() * layer.y_pitch};
  return Choose(layer, layer.y_rows() * layer.y_channels, layer.depth(), trial,
                [&] { return AlternativesFor(layer); });
}

}  // namespace

Method MethodFor(const Layer& layer) {
  const int64_t x_image = layer.x_pixels() * layer.x_pitch;
  const int64_t y_image = layer.y_pixels() * layer.y_pitch;
  const int64_t residual_image = layer.y_pixels() * layer.epilogue.residual_pitch;
  const int64_t most = kLargestPart / std::max({x_image, y_image, residual_image});
  Layer part = layer;
  part.batch = std::bit_floor<uint64_t>(std::max<int64_t>(most, 1));
  if (layer.batch <= std::max<int64_t>(most, 1)) return MethodForWhole(layer);

  const int64_t images = part.batch;
  const int64_t common = images * std::gcd(std::gcd(x_image, y_image), residual_image);
  part.arithmetic.alignment =
      std::gcd(layer.arithmetic.alignment, Bytes(layer.arithmetic.dtype, common));
  const Method full = MethodForWhole(part);
  part.batch = (layer.batch - 1) % images + 1;
  const Method last = MethodForWhole(part);
  return {
      std::max(full.scratch_bytes, last.scratch_bytes),
      [=](const Operands& operands) {
        for (int64_t first = 0; first < layer.batch; first += images) {
          (first + images < layer.batch ? full : last)
              .run(FromRows(layer, operands, first * layer.x_pixels(), first * layer.y_pixels()));
        }
      },
      full.name};
}

Method MethodFor(const FilterGradient& gradient) {
  Method direct = {ScratchBytesOf(gradient),
                   [gradient](const Operands& operands) { ComputeDirectly(gradient, operands); }};
  const int64_t outputs = gradient.y_channels * gradient.depth();
  const double work = static_cast<double>(outputs) * gradient.y_rows();
  if (work <= kTinyWork) return direct;

  // The libraries are made for many channels a group.
  const bool is_narrow = std::min(gradient.x_per_group(), gradient.y_per_group()) < 8;
  Families families = CudnnFamilies(gradient);
  std::ranges::move(CublasFamilies(gradient), std::back_inserter(families));
  if (is_narrow || work <= kLittleWork) families.push_back(OwnKernel("direct", direct));
  const Trial trial = {
      .problem = "Filter gradient of: " + Describe(gradient),
      .kind = "Filter gradient of: " + Describe(Unsized(gradient)),
      .scale = static_cast<int64_t>(std::min(work, 0x1p62)),
      .dtype = gradient.arithmetic.dtype,
      .x = gradient.x_rows() * gradient.x_pitch,
      .w = gradient.y_rows() * gradient.y_pitch,
      .y = outputs,
      .reference = [&](const Operands& operands) { ComputeSamples(gradient, operands); }};
  const Method chosen = ChooseMethod(trial, families);
  return chosen.run ? chosen : direct;
}

Method MethodFor(const Product& product) {
  return Choose(product, product.batch * product.m * product.n, product.k,
                {.x = product.x_extent(), .w = product.w_extent(), .y = product.y_extent()},
                [&] { return CublasFamilies(product); });
}

}  // namespace doppio::cuda
