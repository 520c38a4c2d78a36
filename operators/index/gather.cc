#include "doppio/operators/index/gather.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "doppio/core/cpu/instruction_sets.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/cpu_kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "doppio/operators/index/gather.cc"
#include <hwy/foreach_target.h>

#include "doppio/core/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace doppio::cpu::HWY_NAMESPACE {
namespace {

// These copy the slices that `count` indices name, and return false at one that is out of range.
// With kBytes, the size of a slice is a constant, and its copy a single move.
template <class Index, int64_t kBytes = 0>
bool CopySlices(const GatherProblem& shared, const std::byte* data, const void* indices,
                int64_t count, std::byte* out) {
  constexpr int64_t kSlicesAhead = 8;
  const GatherProblem problem = shared;  // No store can change a local copy.
  const auto* index = static_cast<const Index*>(indices);
  const int64_t bytes = kBytes != 0 ? kBytes : problem.slice_bytes;
  for (int64_t i = 0; i < count; ++i) {
    if (kBytes == 0 && i + kSlicesAhead < count) {
      __builtin_prefetch(data +
                         std::max<int64_t>(problem.Source(index[i + kSlicesAhead]), 0) * bytes);
    }
    const int64_t source = problem.Source(index[i]);
    if (source < 0) return false;
    std::memcpy(out + i * bytes, data + source * bytes, bytes);
  }
  return true;
}

// For slices that are as wide as an index.
template <class Index>
bool GatherLanes(const GatherProblem& problem, const std::byte* data, const void* indices,
                 int64_t count, std::byte* out) {
  const hn::ScalableTag<Index> d;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const auto* index = static_cast<const Index*>(indices);
  const auto size = hn::Set(d, static_cast<Index>(problem.size));
  const auto wrap = hn::Set(d, static_cast<Index>(problem.wrap));
  if (count < lanes) return CopySlices<Index, sizeof(Index)>(problem, data, index, count, out);
  for (int64_t next = 0; next < count; next += lanes) {
    const int64_t i = std::min(next, count - lanes);  // The last vector may overlap the one before.
    const auto given = hn::LoadU(d, index + i);
    const auto source = given + hn::IfThenElseZero(hn::Lt(given, hn::Zero(d)), wrap);
    const auto is_in_range = hn::AndNot(hn::Lt(source, hn::Zero(d)), hn::Lt(source, size));
    if (!hn::AllTrue(d, is_in_range)) return false;
    hn::StoreU(hn::GatherIndex(d, reinterpret_cast<const Index*>(data), source), d,
               reinterpret_cast<Index*>(out) + i);
  }
  return true;
}

template <class Index>
auto GatherFor(const GatherProblem& problem, size_t alignment) {
  if (problem.slice_bytes == sizeof(Index) && alignment >= sizeof(Index) &&
      std::in_range<Index>(problem.size)) {
    return &GatherLanes<Index>;
  }
  switch (problem.slice_bytes) {
    case 1: return &CopySlices<Index, 1>;
    case 2: return &CopySlices<Index, 2>;
    case 4: return &CopySlices<Index, 4>;
    case 8: return &CopySlices<Index, 8>;
    default: return &CopySlices<Index>;
  }
}

}  // namespace

auto TargetGather(const GatherProblem& problem, size_t alignment) {
  return problem.has_wide_indices ? GatherFor<int64_t>(problem, alignment)
                                  : GatherFor<int32_t>(problem, alignment);
}

}  // namespace doppio::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace doppio {
namespace cpu {
namespace {

Kernel PrepareGather(KernelSetup& setup) {
  const GatherProblem problem = PlanGather(setup);
  const auto gather = DOPPIO_DISPATCH(TargetGather)(problem, setup.alignment());
  const auto index_bytes = static_cast<int64_t>(SizeOf(setup.input(1).dtype));
  const int threads = ThreadsForElements(setup.output(0).size(), setup);
  return [=](const KernelCall& call) {
    Share(threads, problem.batches * problem.count, [&](int, int64_t slice, int64_t end) {
      int64_t first = slice % problem.count;
      for (int64_t batch = slice / problem.count; slice < end; ++batch, first = 0) {
        const int64_t count = std::min(problem.count - first, end - slice);
        if (!gather(problem, call.input<std::byte>(0) + batch * problem.size * problem.slice_bytes,
                    call.input<std::byte>(1) +
                        (batch * problem.indices_per_batch + first) * index_bytes,
                    count, call.output<std::byte>(0) + slice * problem.slice_bytes)) {
          return ReportFault(call, problem.fault);
        }
        slice += count;
      }
    });
  };
}

}  // namespace
}  // namespace cpu

namespace {

std::vector<TensorSpec> GatheredSpec(const OpContext& op) {
  TensorSpec spec = op.input(0);
  const int axis = GatherAxis(op);
  Shape picked = op.input(1).shape;
  if (op.arg<bool>("match_outer")) {
    Require(std::ssize(picked) >= axis &&
                std::equal(spec.shape.begin(), spec.shape.begin() + axis, picked.begin()),
            "with `match_outer`, the indices ", picked, " and the data ", spec.shape,
            " must agree in the dimensions before ", axis);
    picked.erase(picked.begin(), picked.begin() + axis);
  }
  spec.shape.insert(spec.shape.erase(spec.shape.begin() + axis), picked.begin(), picked.end());
  int& scales_axis = spec.quantization.axis;
  Require(scales_axis != axis, "cannot gather along the axis of the scales; Dequantize first");
  if (scales_axis > axis) scales_axis += static_cast<int>(picked.size()) - 1;
  return {spec};
}

void GatherBackward(Backward& b) {
  const Strings inputs = {b.input(0), b.input(1), b.output_gradient(0)};
  if (b.arg<int64_t>("axis") != 0 || b.arg<bool>("dense_gradient")) {
    return b.Add("GatherGradient", inputs, {b.input_gradient(0)});
  }
  const Strings sparse = {b.Temporary(), b.Temporary()};
  b.Add("GatherGradient", inputs, sparse);
  b.SetSparseGradient(0, sparse[1], sparse[0]);
}

Schema Gathering(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("data")
      .Input("indices", kIndexTypes, "One that is out of range is an error.")
      .Output("Y", "The shape of the data, with that of the indices in place of the dimension.")
      .Arg("match_outer", false,
           "The indices begin with the data's earlier dimensions, and each slice has its own.");
}

}  // namespace

DOPPIO_OPERATORS(gather, registry) {
  registry.Add(
      Gathering("Gather", "The slices along one dimension that the indices name.")
          .Arg("axis", 0, "The dimension to index.")
          .OptionalArg("wrap_indices", {ArgumentKind::kInt},
                       "Negative indices count from the end. By default, along axis 0.")
          .Arg("dense_gradient", false, "Along dimension 0 the gradient is otherwise sparse.")
          .Shapes(GatheredSpec)
          .MayFail()
          .Gradient(GatherBackward));
  registry.AddKernel("Gather", DeviceType::kCpu, cpu::PrepareGather);
  registry.Add(Gathering("BatchGather", "Gather along dimension 1.")
                   .Composite([](Composer& op) {
                     return Parts{
                         op.Add("Gather", {op.input_part(0), op.input_part(1)},
                                {{"axis", 1}, {"match_outer", op.argument("match_outer")}})};
                   })
                   .Gradient(Differentiate));
}

}  // namespace doppio
#endif
