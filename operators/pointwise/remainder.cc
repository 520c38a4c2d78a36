// The remainder of floats is exact, which takes a loop of varying length, and so a kernel.

#include <algorithm>
#include <cmath>
#include <vector>

#include "doppio/operators/common/cpu_kernel.h"
#include "doppio/operators/common/dtypes.h"

namespace doppio {
namespace {

template <class T>
Kernel FloatRemainderOf(const KernelSetup& setup) {
  const int64_t size = setup.input(0).size();
  return [size, threads = cpu::ThreadsForElements(size, setup)](const KernelCall& call) {
    cpu::Share(threads, size, [&](int, int64_t begin, int64_t end) {
      std::transform(call.input<T>(0) + begin, call.input<T>(0) + end, call.input<T>(1) + begin,
                     call.output<T>(0) + begin, [](T a, T b) { return std::fmod(a, b); });
    });
  };
}

Part TruncatedRemainder(Composer& op, const Part& a, const Part& b) {
  if (!kFloatTypes.contains(a.dtype()))
    return op.Compute({a, b}, [](const Exprs& in) { return in[0] - in[0] / in[1] * in[1]; });
  const Shape shape = BroadcastShapes(a.shape(), b.shape());
  const auto operand = [&](const Part& x) {
    return op.Expand(CastPart(op, x, Widened(x.dtype())), shape);
  };
  return CastPart(op, op.Add("_FloatRemainder", {operand(a), operand(b)}), a.dtype());
}

Parts Remainder(Composer& op) {
  Require(op.input(0).dtype == op.input(1).dtype,
          "the inputs must have one dtype; convert one with Cast");
  const Part b = op.input_part(1);
  const Part remainder = TruncatedRemainder(op, op.input_part(0), b);
  if (op.arg<bool>("truncate")) return {remainder};
  return {op.Compute({remainder, b}, [](const Exprs& in) {
    return Where((in[0] != 0) & ((in[0] < 0) ^ (in[1] < 0)), in[0] + in[1], in[0]);
  })};
}

}  // namespace

DOPPIO_OPERATORS(remainder, registry) {
  registry.Add(Schema("Remainder")
                   .Doc("What is left of A / B, with the sign of B, as in Python. They broadcast "
                        "as in NumPy.")
                   .Input("A", kNumberTypes | kWideUnsignedTypes)
                   .Input("B", kNumberTypes | kWideUnsignedTypes, "An integer zero is an error.")
                   .Output("C")
                   .Arg("truncate", false, "It has the sign of A, as in C.")
                   .Composite(Remainder));
  constexpr DTypeSet kKernelTypes = {DType::kFloat32, DType::kFloat64};
  registry.Add(Schema("_FloatRemainder")
                   .Doc("C's fmod, for inputs of one spec.")
                   .Input("A", kKernelTypes)
                   .Input("B", kKernelTypes)
                   .Output("C")
                   .Shapes([](const OpContext& op) { return std::vector{op.input(0)}; }));
  registry.AddKernel("_FloatRemainder", DeviceType::kCpu, [](KernelSetup& setup) {
    return setup.input(0).dtype == DType::kFloat32 ? FloatRemainderOf<float>(setup)
                                                   : FloatRemainderOf<double>(setup);
  });
}

}  // namespace doppio
