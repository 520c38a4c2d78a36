// In training a filter is packed twice a step, so it is read where it lies, in the order of memory.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "doppio/core/base/integers.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/nn/cpu/strips.h"

namespace doppio::cpu {
namespace {

// How a filter is packed: as [taps, O] if it is depthwise, else as panels for each group.
struct Packing {
  int64_t element;
  int64_t groups;
  int64_t columns;  // Of a group.
  int64_t taps;
  int64_t channels;
  bool is_depthwise;

  explicit Packing(const OpContext& op)
      : element(static_cast<int64_t>(SizeOf(op.input(0).dtype))),
        groups(op.arg<int64_t>("group")),
        columns(op.input(0).shape[0] / groups),
        taps(op.input(0).shape[1]),
        channels(op.input(0).shape[2]),
        is_depthwise(op.arg<bool>("depthwise")) {}

  int64_t panels() const { return DivideUp(columns * element, kLineBytes); }
  int64_t size() const {
    return groups * taps * channels * (is_depthwise ? 1 : panels() * kLineBytes / element);
  }
};

class Packer {
 public:
  explicit Packer(const KernelSetup& setup)
      : p_(setup),
        column_step_(setup.input_strides(0)[0] * p_.element),
        tap_step_(setup.input_strides(0)[1] * p_.element),
        channel_step_(setup.input_strides(0)[2] * p_.element),
        kernel_(FindStripKernel(setup.input(0).dtype)) {}

  void PackDepthwise(const std::byte* from, std::byte* to) const {
    for (int64_t tap = 0; tap < p_.taps; ++tap) {
      for (int64_t c = 0; c < p_.groups; ++c, to += p_.element)
        std::memcpy(to, from + c * column_step_ + tap * tap_step_, p_.element);
    }
  }

  void PackPanels(const std::byte* from, int64_t begin, int64_t end, std::byte* to) const {
    const bool are_columns_inner = std::abs(column_step_) < std::abs(channel_step_);
    const int64_t block = are_columns_inner ? kBlockChannels : p_.channels;
    for (int64_t first = 0; first < p_.channels; first += block) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const int64_t column = panel % p_.panels() * kLineBytes / p_.element;
        const int64_t filter = panel / p_.panels() * p_.columns + column;
        PackBlock(from + filter * column_step_ + first * channel_step_,
                  std::min(block, p_.channels - first), p_.columns - column,
                  to + (panel * p_.taps * p_.channels + first) * kLineBytes);
      }
    }
  }

 private:
  static constexpr int64_t kBlockChannels = 16;
  static constexpr int64_t kBufferTaps = 64;

  void PackBlock(const std::byte* from, int64_t channels, int64_t columns, std::byte* to) const {
    const int64_t tap_bytes = p_.channels * kLineBytes;
    if (std::abs(tap_step_) != p_.element || p_.taps == 1 || p_.taps > kBufferTaps) {
      for (int64_t tap = 0; tap < p_.taps; ++tap) {
        kernel_.pack(from + tap * tap_step_, {channel_step_, column_step_}, channels, columns,
                     to + tap * tap_bytes);
      }
      return;
    }
    // The taps are innermost, as in NCHW, and may run backwards.
    const int64_t lowest = tap_step_ < 0 ? p_.taps - 1 : 0;
    alignas(kLineBytes) std::array<std::byte, kBufferTaps * kLineBytes> buffer;
    for (int64_t c = 0; c < channels; ++c) {
      kernel_.pack(from + c * channel_step_ + lowest * tap_step_, {p_.element, column_step_},
                   p_.taps, columns, buffer.data());
      for (int64_t tap = 0; tap < p_.taps; ++tap) {
        std::memcpy(to + tap * tap_bytes + c * kLineBytes,
                    &buffer[std::abs(tap - lowest) * kLineBytes], kLineBytes);
      }
    }
  }

  Packing p_;
  int64_t column_step_;
  int64_t tap_step_;
  int64_t channel_step_;
  StripKernel kernel_;
};

Kernel PreparePackFilter(KernelSetup& setup) {
  const Packing p(setup);
  const int threads = ThreadsFor(static_cast<double>(p.size()), setup);
  return [p, threads, packer = Packer(setup)](const KernelCall& call) {
    const auto* from = call.input<std::byte>(0);
    auto* to = call.output<std::byte>(0);
    if (p.is_depthwise) return packer.PackDepthwise(from, to);
    Share(threads, p.groups * p.panels(),
          [&](int, int64_t begin, int64_t end) { packer.PackPanels(from, begin, end, to); });
  };
}

}  // namespace
}  // namespace doppio::cpu

namespace doppio {

DOPPIO_OPERATORS(pack_filter, registry) {
  registry.Add(Schema("_PackFilter")
                   .Doc("Lays a filter out as the CPU's kernels read it.")
                   .Input("W", {DType::kFloat32, DType::kFloat64})
                   .Output("packed")
                   .Arg("group", 1, "As in Conv.")
                   .Arg("depthwise", 0, "Whether it is for a layer that IsDepthwise.")
                   .Layouts([](const LayoutQuery& query) { return !query.is_output; })
                   .Shapes([](const OpContext& op) {
                     return std::vector<TensorSpec>{{op.input(0).dtype, {cpu::Packing(op).size()}}};
                   }));
  registry.AddKernel("_PackFilter", DeviceType::kCpu, cpu::PreparePackFilter);
}

}  // namespace doppio
