// Checks of indices and lengths, which an expression cannot make, and OneHot.

#include "doppio/operators/index/ranges.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/inputs.h"

namespace doppio {
namespace {

Kernel PrepareCheckRange(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    const auto* values = call.input<int64_t>(0);
    auto* checked = call.output<int64_t>(0);
    // The sign bit gathers every value that is negative or above the highest.
    uint64_t signs = 0;
    const auto highest = static_cast<uint64_t>(problem.highest);
    const int64_t count = problem.count;
#pragma omp simd reduction(| : signs)
    for (int64_t i = 0; i < count; ++i) {
      const auto value = static_cast<uint64_t>(values[i]);
      signs |= value | (highest - value);
      checked[i] = value <= highest ? values[i] : 0;
    }
    if (static_cast<int64_t>(signs) < 0) cpu::ReportFault(call, problem.fault);
  };
}

Kernel PrepareOffsets(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    const Indices lengths = {call.inputs[0], problem.is_wide};
    auto* offsets = call.output<int64_t>(0);
    int64_t total = offsets[0] = 0;
    bool is_sound = true;
    for (int64_t i = 0; i < problem.count; ++i) {
      const int64_t length = problem.Clamped(lengths[i]);
      is_sound &= length == lengths[i];
      total += length;
      offsets[i + 1] = problem.Clamped(total);
    }
    if (!is_sound || total != problem.highest) cpu::ReportFault(call, problem.fault);
  };
}

Kernel PrepareSegmentIds(KernelSetup& setup) {
  return [problem = RangeProblem(setup)](const KernelCall& call) {
    const auto* offsets = call.input<int64_t>(0);
    auto* ids = call.output<int64_t>(0);
    for (int64_t s = 0; s + 1 < problem.count; ++s)
      std::fill(ids + offsets[s], ids + offsets[s + 1], s);
    std::fill(ids + offsets[problem.count - 1], ids + problem.highest,
              0);  // Left over after a fault.
  };
}

Schema Checking(std::string type, DTypeSet dtypes, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", dtypes)
      .MayFail()
      .Output("Y")
      .RequiredArg("highest", {ArgumentKind::kInt}, "The highest value of Y.")
      .RequiredArg("cause", {ArgumentKind::kString}, "What the error says.");
}

Parts OneHot(Composer& op) {
  Require(op.input(1).size() == 1, "`size` is ", op.input(1), ", and must have one element");
  const int64_t size = op.input_values(1)[0];
  Require(size > 0, "`size` is ", size, ", and must be positive");
  Shape column = op.input(0).shape;
  column.push_back(1);
  const Part indices = CheckedRange(op, op.input_part(0), size - 1,
                                    StrCat("an index is out of the range 0 to ", size - 1));
  return {op.Compute({indices}, [&](const Exprs& in) {
    return Cast(Reshape(in[0], column) == Position({size}), DType::kFloat32);
  })};
}

}  // namespace

DOPPIO_OPERATORS(ranges, registry) {
  registry.Add(Checking("_CheckRange", {DType::kInt64}, "X, which must be from 0 to `highest`.")
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("_CheckRange", DeviceType::kCpu, PrepareCheckRange);
  registry.Add(Checking("_Offsets", kIndexTypes,
                        "0 and the running sums of lengths, which must add up to `highest`. Even "
                        "after a fault, they never fall or pass it.")
                   .Shapes([](const OpContext& op) {
                     return std::vector<TensorSpec>{{DType::kInt64, {op.input(0).size() + 1}}};
                   }));
  registry.AddKernel("_Offsets", DeviceType::kCpu, PrepareOffsets);
  registry.Add(Checking("_SegmentIds", {DType::kInt64}, "The segment of each term, given _Offsets.")
                   .Shapes([](const OpContext& op) {
                     return std::vector<TensorSpec>{{DType::kInt64, {op.arg<int64_t>("highest")}}};
                   }));
  registry.AddKernel("_SegmentIds", DeviceType::kCpu, PrepareSegmentIds);

  registry.Add(Schema("OneHot")
                   .Doc("For each index, a row of float32 zeros with a 1 at that place.")
                   .Input("indices", kIntegerTypes, "One that is out of range is an error.")
                   .Input("size", kIntegerTypes, "One element: the length of a row.")
                   .Output("Y")
                   .Composite(OneHot));
}

}  // namespace doppio
