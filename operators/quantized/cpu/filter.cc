#include "doppio/operators/quantized/cpu/filter.h"

#include <algorithm>

#include "doppio/operators/quantized/parameters.h"

namespace doppio::cpu {
namespace {

template <class Weight>
void PackColumn(const FilterLayout& layout, const Weight* weights, int32_t zero_point,
                int32_t shift, int32_t* column) {
  int64_t sum = 0;
  for (int64_t run = 0; run < layout.runs; ++run) {
    for (int64_t first = 0; first < layout.run; first += kBytesInWord) {
      uint32_t word = 0;
      for (int64_t i = 0; i < std::min(kBytesInWord, layout.run - first); ++i, ++weights) {
        sum += *weights - zero_point;
        word |= uint32_t{static_cast<uint8_t>(*weights - shift)} << (8 * i);
      }
      *column = layout.depthwise ? weights[-1] - zero_point : static_cast<int32_t>(word);
      column += kPanelWidth;
    }
  }
  *column = static_cast<int32_t>(sum);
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
  return [layout = FilterLayout::Of(setup), filter = setup.input(0),
          words = setup.output(0).size()](const KernelCall& call) {
    const Quantization& quantization = filter.quantization;
    const int32_t shift = SignedShift(filter.dtype);
    std::fill_n(call.output<int32_t>(0), words, 0);
    for (int64_t channel = 0; channel < filter.shape[0]; ++channel) {
      const int32_t zero_point = quantization.zero_points[quantization.axis < 0 ? 0 : channel];
      const int64_t first = channel * layout.runs * layout.run;
      int32_t* column = call.output<int32_t>(0) + layout.WordOf(layout.ColumnOf(channel));
      if (filter.dtype == DType::kQUInt8) {
        PackColumn(layout, call.input<uint8_t>(0) + first, zero_point, shift, column);
      } else {
        PackColumn(layout, call.input<int8_t>(0) + first, zero_point, shift, column);
      }
    }
  };
}

}  // namespace doppio::cpu
