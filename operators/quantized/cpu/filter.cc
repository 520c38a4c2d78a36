#include "doppio/operators/quantized/cpu/filter.h"

#include <algorithm>
#include <array>

namespace doppio::cpu {
namespace {

// Packs `count` channels, which are `steps[0]` apart, into one panel. The weights of each are
// `steps[1]` apart. A panel's weights stay in the cache in either order.
void PackChannels(const FilterLayout& layout, const int8_t* weights, const Strides& steps,
                  const int32_t* zero_points, int64_t count, int32_t* panel) {
  std::array<int32_t, kPanelWidth> sums{};
  for (int64_t run = 0; run < layout.runs; ++run) {
    for (int64_t first = 0; first < layout.run; first += kBytesInWord, panel += kPanelWidth) {
      auto* const bytes = reinterpret_cast<int8_t*>(panel);
      for (int64_t i = 0; i < std::min(kBytesInWord, layout.run - first);
           ++i, weights += steps[1]) {
        for (int64_t c = 0; c < count; ++c)
          sums[c] += bytes[c * kBytesInWord + i] = weights[c * steps[0]];
      }
      for (int64_t c = 0; layout.depthwise && c < count; ++c)
        panel[c] = bytes[c * kBytesInWord] - zero_points[c];
    }
  }
  for (int64_t c = 0; c < count; ++c)
    panel[c] = static_cast<int32_t>(sums[c] - layout.runs * layout.run * zero_points[c]);
}

}  // namespace

FilterLayout FilterLayout::Of(const OpContext& op) {
  const Shape& filter = op.arg<Ints>("filter_shape");
  const auto groups = op.arg<int64_t>("group");
  const int64_t taps = NumElements({filter.begin() + 1, filter.end() - 1});
  if (groups == filter[0] && filter.back() == 1)
    return {.depthwise = true, .width = groups, .runs = taps, .run = 1};
  const bool taps_adjoin = groups == 1 && op.arg<Ints>("dilations").back() == 1;
  const int64_t taps_in_run = taps_adjoin ? filter.end()[-2] : 1;
  return {.groups = groups,
          .width = filter[0] / groups,
          .runs = taps / taps_in_run,
          .run = taps_in_run * filter.back()};
}

Kernel PreparePackInt8Filter(KernelSetup& setup) {
  return [layout = FilterLayout::Of(setup), steps = setup.input_strides(0),
          words = setup.output(0).size()](const KernelCall& call) {
    std::fill_n(call.output<int32_t>(0), words, 0);
    for (int64_t group = 0; group < layout.groups; ++group) {
      for (int64_t column = 0; column < layout.width; column += kPanelWidth) {
        const int64_t channel = group * layout.width + column;
        PackChannels(layout, call.input<int8_t>(0) + channel * steps[0], steps,
                     call.input<int32_t>(1) + channel, std::min(kPanelWidth, layout.width - column),
                     call.output<int32_t>(0) + layout.WordOf(layout.ColumnOf(channel)));
      }
    }
  };
}

}  // namespace doppio::cpu
