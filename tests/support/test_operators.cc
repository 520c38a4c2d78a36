#include "doppio/tests/support/test_operators.h"

#include <cstddef>
#include <cstring>

#include "doppio/core/registry.h"
#include "doppio/runtime/catalog.h"

namespace doppio::test {
namespace {

// Reverses the elements, by way of scratch memory if it may be given its input's.
PrepareKernel Reversal(bool in_place) {
  return [in_place](KernelSetup& setup) -> Kernel {
    const size_t bytes = setup.input(0).bytes();
    if (in_place) setup.ReserveScratch(bytes);
    return [=, size = SizeOf(setup.input(0).dtype)](const KernelCall& call) {
      const auto* from = call.input<std::byte>(0);
      if (in_place) from = static_cast<std::byte*>(std::memcpy(call.scratch, from, bytes));
      for (size_t i = 0; i < bytes; i += size) {
        std::memcpy(call.output<std::byte>(0) + i, from + bytes - size - i, size);
      }
    };
  };
}

// These run on the CPU wherever the net does.
void RegisterKernels(Registry& registry) {
  const auto schema = [](const char* type) {
    return Schema(type).Doc("For tests.").Input("X").Output("Y").RunsOn(DeviceType::kCpu);
  };
  const auto same = [](const OpContext& op) { return std::vector{op.input(0)}; };
  registry.Add(schema("TestReverse").Shapes(same));
  registry.AddKernel("TestReverse", DeviceType::kCpu, Reversal(false));
  registry.Add(schema("TestReverseInPlace").Shapes(same).InPlace(0, 0));
  registry.AddKernel("TestReverseInPlace", DeviceType::kCpu, Reversal(true));
  registry.Add(schema("TestDynamic").Dynamic());
  registry.AddDynamicKernel("TestDynamic", DeviceType::kCpu,
                            [](DynamicCall& call) { call.SetOutput(0, call.input_blob(0)); });
}

Schema Composite(const char* type, Part (*compose)(Composer&)) {
  return Schema(type)
      .Doc("For tests.")
      .InputList("X")
      .Output("Y")
      .Arg("axis", 0, "A dimension.")
      .Composite([compose](Composer& op) { return Parts{compose(op)}; });
}

int Axis(Composer& op) { return CanonicalAxis(op.arg<int>("axis"), op.input(0).rank()); }

Part Concat(Composer& op) {
  Parts parts;
  for (int i = 0; i < op.num_inputs(); ++i) parts.push_back(op.input_part(i));
  return op.Concat(parts, Axis(op));
}

// Into a matrix, whose columns start at the axis.
Part Flatten(Composer& op) {
  const Shape& shape = op.input(0).shape;
  const auto cut = shape.begin() + Axis(op);
  return op.Reshape(op.input_part(0),
                    {NumElements({shape.begin(), cut}), NumElements({cut, shape.end()})});
}

Part Flip(Composer& op) {
  const int64_t size = op.input(0).shape[Axis(op)];
  return op.Slice(op.input_part(0), Axis(op), size - 1, size, -1);
}

// The even slices, and then the odd ones.
Part Unzip(Composer& op) {
  const Part x = op.input_part(0);
  const int axis = Axis(op);
  const int64_t size = x.shape()[axis];
  return op.Concat({op.Slice(x, axis, 0, (size + 1) / 2, 2), op.Slice(x, axis, 1, size / 2, 2)},
                   axis);
}

// Along a new first dimension.
Part Repeat(Composer& op) {
  Shape shape = op.input(0).shape;
  shape.insert(shape.begin(), 2);
  return op.Expand(op.input_part(0), shape);
}

// Where X is a weight, all but the last step is cached.
Part Derived(Composer& op) {
  const Part weight = op.Derive([&] {
    const Part reversed = op.Add("TestReverse", {Unzip(op)});
    return op.Add("Copy", {reversed});
  });
  return op.Add("Copy", {weight});
}

void RegisterComposites(Registry& registry) {
  registry.Add(Composite("TestConcat", Concat));
  registry.Add(Composite("TestFlatten", Flatten));
  registry.Add(Composite("TestFlip", Flip));
  registry.Add(Composite("TestUnzip", Unzip));
  registry.Add(Composite("TestRepeat", Repeat));
  registry.Add(Composite("TestDerived", Derived));
}

}  // namespace

void RegisterTestOperators() {
  RegisterOperators(RegisterKernels);
  RegisterOperators(RegisterComposites);
}

}  // namespace doppio::test
