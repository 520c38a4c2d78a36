#pragma once

// Arguments that an operator and its gradient both read.

#include <algorithm>
#include <cstdint>

#include "doppio/core/op_context.h"

namespace doppio {

// The dimension of the rows. That of the columns follows it.
inline int HeightAxis(const OpContext& op, int channel_axis) {
  Require(op.input(0).rank() == 4, "the input is ", op.input(0), ", and must have rank 4");
  return channel_axis == 1 ? 2 : 1;
}

// Top, left, bottom, right. A negative one crops.
inline Ints ImagePads(const OpContext& op) {
  Require(op.arg<int64_t>("legacy_pad") == 0, "`legacy_pad` must be 0; give the sizes in `pads`");
  Ints pads = op.arg<Ints>("pads");
  if (pads.empty()) {
    for (const char* side : {"pad_t", "pad_l", "pad_b", "pad_r"}) {
      pads.push_back(op.arg<int64_t>(op.has_arg(side) ? side : "pad"));
    }
  }
  Require(pads.size() == 4 && std::ranges::min(pads) >= INT32_MIN &&
              std::ranges::max(pads) <= INT32_MAX,
          "the pads are ", pads, ", and must be four sizes that int32 holds");
  return pads;
}

}  // namespace doppio
