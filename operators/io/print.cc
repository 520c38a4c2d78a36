#include <iostream>
#include <memory>
#include <string>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/world/world.h"
#include "doppio/operators/builtin.h"

namespace doppio {
namespace {

std::string Describe(const void* data, const TensorSpec& spec, int64_t limit) {
  if (spec.size() <= limit) return StrCat(spec, ":\n", Tensor::Borrow(data, spec), "\n");
  const Tensor head = Tensor::Borrow(data, {Unquantized(spec.dtype), {limit}});
  return StrCat(spec, ", the first ", limit, " elements:\n", head, "\n");
}

Kernel PreparePrint(KernelSetup& setup) {
  constexpr int64_t kDefaultLimit = 1000;
  const int64_t given_limit = setup.arg<int64_t>("limit");
  const int64_t every_n = setup.arg<int64_t>("every_n");
  Require(given_limit >= 0, "`limit` is ", given_limit, ", and must be 0 or more");
  Require(every_n >= 1, "`every_n` is ", every_n, ", and must be 1 or more");
  return [name = Escaped(setup.input_name(0)) + ' ', spec = setup.input(0),
          limit = given_limit == 0 ? kDefaultLimit : given_limit, every_n,
          runs = setup.State<int64_t>(0)](const KernelCall& call) {
    if ((*runs)++ % every_n == 0 && IsFirstRank())
      std::cerr << name + Describe(call.inputs[0], spec, limit);
  };
}

}  // namespace

DOPPIO_OPERATORS(print, registry) {
  registry.Add(
      Schema("Print")
          .Doc("Writes the name, dtype, shape and elements of X to stderr, on rank 0 alone.")
          .Input("X")
          .Arg("limit", 0, "How many elements to take; 0 means 1000. Past 1000 they are abridged.")
          .Arg("every_n", 1, "Write on the first run, and on every nth after it.")
          .Shapes([](const OpContext&) { return std::vector<TensorSpec>{}; })
          .HasEffect()
          .RunsOn(DeviceType::kCpu));
  registry.AddKernel("Print", DeviceType::kCpu, PreparePrint);
}

}  // namespace doppio
