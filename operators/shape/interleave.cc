// ChannelShuffle's kernel for channels-last memory on the CPU.

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/cpu_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/shape/interleave.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

template <class T, int kGroups>
void InterleaveRows(const KernelCall& call, int64_t begin, int64_t end, int64_t size) {
  const hn::CappedTag<T, 16> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  for (int64_t row = begin; row < end; ++row) {
    const T* x = static_cast<const T*>(call.inputs[0]) + row * kGroups * size;
    T* y = static_cast<T*>(call.outputs[0]) + row * kGroups * size;
    for (int64_t next = 0; next < size; next += lanes) {
      const int64_t i =
          std::min(next, size - lanes);  // The last vector may overlap the one before.
      const auto group = [&](int g) HWY_ATTR { return hn::LoadU(d, x + g * size + i); };
      if constexpr (kGroups == 2) {
        hn::StoreInterleaved2(group(0), group(1), d, y + i * kGroups);
      } else if constexpr (kGroups == 3) {
        hn::StoreInterleaved3(group(0), group(1), group(2), d, y + i * kGroups);
      } else {
        hn::StoreInterleaved4(group(0), group(1), group(2), group(3), d, y + i * kGroups);
      }
    }
  }
}

template <class T>
auto InterleaveFor(int64_t groups) {
  return std::array{&InterleaveRows<T, 2>, &InterleaveRows<T, 3>, &InterleaveRows<T, 4>}.at(groups -
                                                                                            2);
}

}  // namespace

auto TargetInterleave(DType dtype, int64_t groups) {
  return SizeOf(dtype) == 1 ? InterleaveFor<uint8_t>(groups) : InterleaveFor<uint32_t>(groups);
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

Kernel PrepareInterleave(KernelSetup& setup) {
  const TensorSpec& x = setup.input(0);
  const int64_t groups = setup.arg<int64_t>("group");
  const int64_t size = x.shape.back() / groups;
  return [size, rows = x.size() / x.shape.back(), threads = ThreadsForElements(x.size(), setup),
          interleave = DOPPIO_DISPATCH(TargetInterleave)(x.dtype, groups)](const KernelCall& call) {
    Share(threads, rows,
          [&](int, int64_t begin, int64_t end) { interleave(call, begin, end, size); });
  };
}

}  // namespace
}  // namespace cpu

DOPPIO_OPERATORS(interleave, registry) {
  registry.Add(Schema("_Interleave")
                   .Doc("ChannelShuffle along the last dimension.")
                   .Input("X", kAllTypes, "Elements of 1 or 4 bytes, and at least 16 in a group.")
                   .Output("Y")
                   .RequiredArg("group", {ArgumentKind::kInt}, "From 2 to 4.")
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("_Interleave", DeviceType::kCpu, cpu::PrepareInterleave);
}

}  // namespace doppio
#endif
