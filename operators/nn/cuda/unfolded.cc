// A layer, or its filter's gradient, as a matrix product. The patches are a matrix that has a row
// for each position of the window: [groups, taps, channels of a group].

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/core/error.h"
#include "doppio/operators/nn/cuda/cublas.h"
#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {
namespace {

using Multiply = std::function<void(Operands)>;

// A problem whose patches pass through the start of the scratch memory, a part at a time.
struct Rounds {
  std::string name;
  int64_t total;  // Of rows, or of images.
  int64_t at_once;
  int64_t unit_bytes;  // Of the patches of one.
  std::function<Product(int64_t count)> product;
  std::function<void(int64_t first, int64_t count, const Operands&, const Multiply&)> run;
};

// `full` is the product of one round, and `last` that of the last.
Method InRounds(const Rounds& rounds, const Method& full, const Method& last) {
  const int64_t patch_bytes = AlignScratch(rounds.at_once * rounds.unit_bytes);
  const auto run = [=](const Operands& operands) {
    for (int64_t first = 0; first < rounds.total; first += rounds.at_once) {
      const int64_t count = std::min(rounds.at_once, rounds.total - first);
      const Method& method = count == rounds.at_once ? full : last;
      rounds.run(first, count, operands, [&method, patch_bytes](Operands factors) {
        factors.scratch = Advance(factors.scratch, patch_bytes);
        method.run(factors);
      });
    }
  };
  return {patch_bytes + std::max(full.scratch_bytes, last.scratch_bytes), run};
}

Families Products(const Rounds& rounds) {
  Families families = CublasFamilies(rounds.product(rounds.at_once));
  const Families for_last = CublasFamilies(rounds.product((rounds.total - 1) % rounds.at_once + 1));
  auto twin = for_last.begin();
  for (Family& family : families) {
    family.name = StrCat(rounds.name, ", ", family.name);
    family.list = [rounds, full = family.list, last = twin++->list] {
      const Candidates lasts = last();
      if (lasts.empty()) return Candidates();
      return Wrap(full(),
                  [=](const Method& method) { return InRounds(rounds, method, lasts[0].build()); });
    };
  }
  return families;
}

// A pointwise layer's input is its patches.
Matrices PatchesOf(const Layer& layer) {
  const int64_t depth = layer.depth();
  return {false, layer.is_pointwise() ? layer.x_pitch : layer.groups * depth, depth};
}

int64_t PatchBytes(const Layer& layer) {
  return Bytes(layer.arithmetic.dtype, layer.groups * layer.depth());
}

// How many rows to unfold at a time. A multiple of 64 keeps every operand's alignment.
int64_t RowsAtOnce(const Layer& layer) {
  const int64_t rounds = DivideUp(layer.y_rows() * PatchBytes(layer), kWorkspaceBytes);
  return std::min(layer.y_rows(), DivideUp(layer.y_rows(), rounds * 64) * 64);
}

// Each group is one product of the batch.
Families UnfoldedProducts(const Layer& layer) {
  const auto product = [layer](int64_t rows) -> Product {
    return {.arithmetic = layer.arithmetic,
            .batch = layer.groups,
            .m = rows,
            .n = layer.y_per_group(),
            .k = layer.depth(),
            .x = PatchesOf(layer),
            .w = {true, layer.depth(), layer.y_per_group() * layer.depth()},
            .y = {false, layer.y_pitch, layer.y_per_group()},
            .epilogue = layer.epilogue};
  };
  if (layer.is_pointwise()) return CublasFamilies(product(layer.y_rows()));
  const auto run = [layer](int64_t first, int64_t rows, const Operands& operands,
                           const Multiply& multiply) {
    Unfold(layer, first, rows, operands.x, operands.scratch, operands.stream);
    Operands factors = FromRows(layer, operands, 0, first);
    factors.x = operands.scratch;
    multiply(factors);
  };
  return Products(
      {"unfolding", layer.y_rows(), RowsAtOnce(layer), PatchBytes(layer), product, run});
}

// The product adds only the residual, and a pass of ours does the rest.
Families ProductsThenEpilogue(const Layer& layer) {
  Layer sums = layer;
  sums.epilogue = {.residual_pitch = layer.epilogue.residual_pitch};
  Layer rest = layer;
  rest.epilogue.residual_pitch = 0;
  const auto finish = [rest](const Method& inner) -> Method {
    return {inner.scratch_bytes, [=](Operands operands) {
              inner.run(operands);
              operands.x = operands.y;
              ApplyEpilogue(rest, rest.y_pitch, operands);
            }};
  };
  Families families = UnfoldedProducts(sums);
  for (Family& family : families) {
    family.name += ", epilogue";
    family.list = [list = family.list, finish] { return Wrap(list(), finish); };
  }
  return families;
}

// For a transposed layer the product makes the patches, of whole images.
Families FoldedProducts(const Layer& layer) {
  constexpr int64_t kLargestImageBytes = 8 * kWorkspaceBytes;
  const DType dtype = layer.arithmetic.dtype;
  const int64_t width = layer.taps() * layer.y_per_group();
  const int64_t image_bytes = Bytes(dtype, layer.x_pixels() * layer.groups * width);
  // The patches are partial sums, which a half dtype would round.
  if (kHalfTypes.contains(dtype) || image_bytes > kLargestImageBytes) return {};
  const int64_t at_once =
      DivideUp(layer.batch, DivideUp(layer.batch * image_bytes, kWorkspaceBytes));
  Arithmetic arithmetic = layer.arithmetic;
  if (at_once < layer.batch) {
    arithmetic.alignment =
        std::gcd(arithmetic.alignment, Bytes(dtype, at_once * layer.x_pixels() * layer.x_pitch));
  }
  const auto product = [=](int64_t images) -> Product {
    return {.arithmetic = arithmetic,
            .batch = layer.groups,
            .m = images * layer.x_pixels(),
            .n = width,
            .k = layer.x_per_group(),
            .x = {false, layer.x_pitch, layer.x_per_group()},
            .w = {false, width, layer.x_per_group() * width},
            .y = {false, layer.groups * width, width}};
  };
  const auto run = [layer](int64_t first, int64_t images, const Operands& operands,
                           const Multiply& multiply) {
    Operands part = FromRows(layer, operands, first * layer.x_pixels(), first * layer.y_pixels());
    multiply({.x = part.x,
              .w = part.w,
              .y = part.scratch,
              .scratch = part.scratch,
              .stream = part.stream});
    part.x = part.scratch;
    Fold(layer, images, part);
  };
  return Products({"folding", layer.batch, at_once, image_bytes, product, run});
}

}  // namespace

Families CublasFamilies(const Layer& layer) {
  if (layer.transposed) return FoldedProducts(layer);
  if (!layer.epilogue.bias) return UnfoldedProducts(layer);
  const bool has_ceiling = layer.epilogue.relu && std::isfinite(layer.epilogue.ceiling);
  Families families = has_ceiling ? Families() : UnfoldedProducts(layer);
  for (Family& family : ProductsThenEpilogue(layer)) families.push_back(std::move(family));
  return families;
}

// dY, transposed, times the patches. Several rounds add up in dW.
Families CublasFamilies(const FilterGradient& gradient) {
  const DType dtype = gradient.arithmetic.dtype;
  const int64_t depth = gradient.depth();
  const bool adds = !gradient.is_pointwise() && RowsAtOnce(gradient) < gradient.y_rows();
  if (adds && kHalfTypes.contains(dtype)) return {};
  const auto product = [=](int64_t rows) -> Product {
    return {.arithmetic = gradient.arithmetic,
            .batch = gradient.groups,
            .m = gradient.y_per_group(),
            .n = depth,
            .k = rows,
            .x = {true, gradient.y_pitch, gradient.y_per_group()},
            .w = PatchesOf(gradient),
            .y = {false, depth, gradient.y_per_group() * depth},
            .epilogue = {.residual_pitch = adds ? depth : 0}};
  };
  const auto run = [=](int64_t first, int64_t rows, Operands operands, const Multiply& multiply) {
    if (adds && first == 0) {
      Check(cudaMemsetAsync(operands.y, 0, Bytes(dtype, gradient.y_channels * depth),
                            operands.stream),
            "clear a gradient");
    }
    const void* patches = operands.x;
    if (!gradient.is_pointwise()) {
      Unfold(gradient, first, rows, operands.x, operands.scratch, operands.stream);
      patches = operands.scratch;
    }
    operands.x =
        Advance(std::exchange(operands.w, patches), Bytes(dtype, first * gradient.y_pitch));
    operands.residual = operands.y;
    multiply(operands);
  };
  const int64_t rows = gradient.y_rows();
  return Products(gradient.is_pointwise() ? Rounds{"in one piece", rows, rows, 0, product, run}
                                          : Rounds{"unfolding", rows, RowsAtOnce(gradient),
                                                   PatchBytes(gradient), product, run});
}

}  // namespace doppio::cuda
