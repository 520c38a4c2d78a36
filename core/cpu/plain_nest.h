#pragma once

#include <algorithm>
#include <optional>

#include "doppio/core/loop/loop_nest.h"

namespace doppio::cpu {

enum class Reduction : uint8_t { kNone, kSum, kMax, kMin };

// A nest that is one pass over tiles. Its program has neither indexed loads nor reductions.
struct PlainNest : LoopNest {
  Reduction reduction = Reduction::kNone;  // Of the last result. The others take every element.
};

// Nothing if the nest has an indexed load, or a reduction that is not just its last result.
inline std::optional<PlainNest> AsPlain(const LoopNest& nest) {
  const auto is_special = [](const Instruction& one) { return one.reduces() || one.is_indexed(); };
  const std::vector<Instruction>& code = nest.program.code;
  const auto special = std::ranges::count_if(code, is_special);
  if (special == 0) return PlainNest{nest};

  const int32_t last = nest.program.results.back();
  const auto uses_it = [&](const Instruction& one) {
    return std::ranges::count(one.args, last) > 0;
  };
  const auto is_one_per_row = [&](const Access& output) { return nest.IsOnePerRow(output); };
  if (special > 1 || !code[last].reduces() || std::ranges::any_of(code, uses_it) ||
      std::ranges::count(nest.program.results, last) > 1 || !is_one_per_row(nest.outputs.back()) ||
      std::ranges::count_if(nest.outputs, is_one_per_row) > 1) {
    return std::nullopt;
  }
  const Primitive primitive = code[last].primitive;
  PlainNest plain = {nest, primitive == Primitive::kRowSum   ? Reduction::kSum
                           : primitive == Primitive::kRowMax ? Reduction::kMax
                                                             : Reduction::kMin};
  plain.program.results.back() = code[last].args[0];
  plain.program.code[last] = {};
  return plain;
}

}  // namespace doppio::cpu
