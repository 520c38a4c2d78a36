// A layer as a matrix product.

#include <algorithm>
#include <cmath>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/integers.h"
#include "doppio/operators/nn/cuda/cublas.h"
#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {
namespace {

// Of `rows` outputs. Each group is one product of the batch.
Product AsProduct(const Layer& layer, int64_t rows) {
  const int64_t depth = layer.depth();
  const int64_t x_pitch = layer.is_pointwise() ? layer.x_pitch : layer.groups * depth;
  return {.arithmetic = layer.arithmetic,
          .batch = layer.groups,
          .m = rows,
          .n = layer.y_per_group(),
          .k = depth,
          .x = {false, x_pitch, depth},
          .w = {true, depth, layer.y_per_group() * depth},
          .y = {false, layer.y_pitch, layer.y_per_group()},
          .epilogue = layer.epilogue};
}

int64_t PatchBytes(const Layer& layer, int64_t rows) {
  return Bytes(layer.arithmetic.dtype, rows * layer.groups * layer.depth());
}

// How many rows to unfold at a time. A multiple of 64 keeps every operand's alignment.
int64_t RowsAtOnce(const Layer& layer) {
  if (layer.is_pointwise()) return layer.y_rows();
  const int64_t rounds = DivideUp(PatchBytes(layer, layer.y_rows()), kWorkspaceBytes);
  return std::min(layer.y_rows(), DivideUp(layer.y_rows(), rounds * 64) * 64);
}

// `full` multiplies the rows of one round, and `last` those of the last.
Method InRounds(const Layer& layer, const Method& full, const Method& last) {
  const int64_t at_once = RowsAtOnce(layer);
  const int64_t patch_bytes = AlignScratch(PatchBytes(layer, at_once));
  const auto run = [=](const Operands& operands) {
    for (int64_t first = 0; first < layer.y_rows(); first += at_once) {
      const int64_t rows = std::min(at_once, layer.y_rows() - first);
      Unfold(layer, first, rows, operands.x, operands.scratch, operands.stream);
      Operands round = FromRows(layer, operands, 0, first);
      round.x = operands.scratch;
      round.scratch = Advance(operands.scratch, patch_bytes);
      (rows == at_once ? full : last).run(round);
    }
  };
  return {patch_bytes + std::max(full.scratch_bytes, last.scratch_bytes), run};
}

Families Products(const Layer& layer) {
  const int64_t at_once = RowsAtOnce(layer);
  Families families = CublasFamilies(AsProduct(layer, at_once));
  if (layer.is_pointwise()) return families;
  const Families for_last = CublasFamilies(AsProduct(layer, (layer.y_rows() - 1) % at_once + 1));
  auto twin = for_last.begin();
  for (Family& family : families) {
    family.name = "unfolding, " + family.name;
    family.list = [layer, full = family.list, last = twin++->list] {
      const Candidates lasts = last();
      if (lasts.empty()) return Candidates();
      return Wrap(full(),
                  [=](const Method& method) { return InRounds(layer, method, lasts[0].build()); });
    };
  }
  return families;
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
  Families families = Products(sums);
  for (Family& family : families) {
    family.name += ", epilogue";
    family.list = [list = family.list, finish] { return Wrap(list(), finish); };
  }
  return families;
}

}  // namespace

Families CublasFamilies(const Layer& layer) {
  const bool has_ceiling = layer.epilogue.relu && std::isfinite(layer.epilogue.ceiling);
  Families families = has_ceiling ? Families() : Products(layer);
  for (Family& family : ProductsThenEpilogue(layer)) families.push_back(std::move(family));
  return families;
}

}  // namespace doppio::cuda
