// What the runtime itself costs. The program replaces operator new, to count what the library asks.

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <ctime>
#include <new>

#include "doppio/tests/support/net_test.h"
#include "doppio/tests/support/test_operators.h"

namespace {
std::atomic<int64_t> allocations = 0;
std::atomic<int64_t> bytes_held = 0;
// Before each block. What malloc says of one creeps up as the heap fragments.
struct alignas(16) Header {
  int64_t bytes;
};
}  // namespace

DOPPIO_API void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  auto* header = static_cast<Header*>(std::malloc(sizeof(Header) + bytes));
  if (header == nullptr) return nullptr;
  ++allocations;
  bytes_held += header->bytes = static_cast<int64_t>(bytes);
  return header + 1;
}

DOPPIO_API void* operator new(size_t bytes) {
  void* block = operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

DOPPIO_API void operator delete(void* block) noexcept {
  if (block == nullptr) return;
  Header* header = static_cast<Header*>(block) - 1;
  bytes_held -= header->bytes;
  std::free(header);
}

DOPPIO_API void operator delete(void* block, size_t) noexcept { operator delete(block); }

namespace doppio::test {
namespace {

class SteadyState : public NetTest {};

// A tensor's memory comes with a handle from operator new, so it is counted too.
TEST_P(SteadyState, AllocatesNothing) {
  RegisterTestOperators();
  const Tensor x = Full({300, 300}, 1);
  workspace.Feed({{"X", x}, {"S", Full({300, 300}, 0)}, {"N", Int32s({150})}, {"W", x}});
  Runner runner = Load({{"UniformFill", {"X"}, {"R"}},
                        {"TestDerived", {"W"}, {"D"}},
                        {"Transpose", {"S"}, {"T"}},
                        {"Sum", {"S", "T", "R", "D"}, {"S"}},
                        {"Add", {"N", "N"}, {"M"}},
                        {"ConstantFill", {"M"}, {"row"}, {{"input_as_shape", 1}}},
                        {"SumReduceLike", {"S", "row"}, {"Y"}}},
                       {"Y"});
  const auto allocations_in_ten_runs = [&] {
    const int64_t before = allocations;
    for (int run = 0; run < 10; ++run) {
      workspace.Feed("X", x);
      runner.Run(workspace);
    }
    return allocations - before;
  };
  EXPECT_GT(allocations_in_ten_runs(), 0);
  EXPECT_EQ(allocations_in_ten_runs(), 0);
}

TEST_P(SteadyState, LayersAllocateNothing) {
  if (!device().is_cpu()) GTEST_SKIP() << "the GPU's libraries allocate as they please";
  workspace.Feed({{"X", Full({1, 32, 20, 20}, 1)}, {"W", Full({32, 32, 3, 3}, 1)}});
  Runner runner = Load({{"Conv", {"X", "W"}, {"A"}, {{"pad", 1}}},
                        {"ConvTranspose", {"A", "W"}, {"B"}, {{"stride", 2}}},
                        {"MaxPool", {"B"}, {"C"}, {{"kernel", 2}}},
                        {"BatchMatMul", {"C", "C"}, {"Y"}}},
                       {"Y"});
  for (int run = 0; run < 3; ++run) runner.Run(workspace);
  const int64_t before = allocations;
  runner.Run(workspace);
  EXPECT_EQ(allocations - before, 0);
}

DOPPIO_TEST_ON(Devices(), SteadyState);

TEST(PlanCache, CompilesAKnownShapeOnceAndStaysBounded) {
  RegisterTestOperators();
  Workspace workspace;
  Runner runner(MakeNet(
      {{"ReduceSum", {"X"}, {"S"}}, {"TestDerived", {"X"}, {"D"}}, {"Div", {"S", "D"}, {"Y"}}},
      {"Y"}));
  const auto allocations_at = [&](int64_t size) {
    workspace.Feed("X", Full({size}, 1));
    const int64_t before = allocations;
    runner.Prepare(workspace);
    const int64_t count = allocations - before;
    runner.Run(workspace);
    EXPECT_EQ(workspace.Fetch("Y").data<float>()[size - 1], size);
    return count;
  };
  for (int size = 2; size < 200; ++size) allocations_at(size);
  EXPECT_LT(2 * allocations_at(190), allocations_at(200));
  const int64_t held = bytes_held;
  for (int size = 201; size < 2000; ++size) allocations_at(size);
  EXPECT_LT(bytes_held - held, 20'000);
}

// Nets of about `size` operators that read X, a float32[4], and N, an int32[1], and write Y.
Net Chain(int size) {
  Net net = MakeNet({{"Copy", {"X"}, {"Y"}}}, {"Y"});
  for (int i = 0; i < size; ++i) net.Add(i % 2 == 0 ? "Add" : "Max", {"Y", "X"}, {"Y"});
  return net;
}

Net ChainOfViews(int size) {
  Net net = MakeNet({{"Relu", {"X"}, {"Y"}}}, {"Y"});
  for (int i = 0; i < size; ++i) net.Add(i % 2 == 0 ? "Copy" : "Transpose", {"Y"}, {"Y"});
  return net;
}

Net FanOut(int size) {
  Net net = MakeNet({{"Relu", {"X"}, {"Y"}}});
  for (int i = 0; i < size; ++i) {
    net.Add("Scale", {"Y"}, {StrCat('T', i)}, {{"scale", static_cast<float>(i)}});
  }
  return net;
}

Net FanIn(int size) {
  Net net = FanOut(size);
  Strings terms;
  for (const Operator& op : net.operators) terms.push_back(op.outputs[0]);
  net.external_outputs = net.Add("Sum", terms, {"Y"}).outputs;
  return net;
}

Net WideSplit(int size) {
  Net net = MakeNet({{"UniformFill", {}, {"R"}, {{"shape", Ints{size, 4}}}}}, {"Y"});
  Strings parts(size);
  for (int i = 0; i < size; ++i) parts[i] = StrCat('T', i);
  net.Add("Split", {"R"}, parts, {{"axis", 0}, {"add_axis", 1}});
  net.Add("Copy", {"X"}, {"Y"});
  for (const std::string& part : parts) net.Add("Add", {"Y", part}, {"Y"});
  return net;
}

Net WideConcat(int size) {
  Net net = FanIn(size);
  net.operators.back().type = "TestConcat";
  net.Add("Split", {"Y"}, {"Y", "rest"}, {{"axis", 0}, {"split", Ints{4, 4 * int64_t{size}}}});
  return net;
}

Net ComputedShapes(int size) {
  Net net = MakeNet({}, {"Y"});
  for (int i = 0; i < size / 2; ++i) {
    net.Add("Abs", {"N"}, {"N"});
    net.Add("ConstantFill", {"N"}, {"Y"}, {{"input_as_shape", 1}});
  }
  return net;
}

double SecondsToLoadAndRun(Net net, bool optimize) {
  Workspace workspace;
  workspace.Feed({{"X", Full({4}, 1)}, {"N", Int32s({4})}});
  const std::clock_t start = std::clock();
  Runner(std::move(net), {.threads = 1, .optimize = optimize}).Run(workspace);
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  EXPECT_EQ(workspace.Fetch("Y").shape(), Shape{4});
  return seconds;
}

// In processor time. Caches may cost a few times more an operator; a square law would cost 50.
TEST(Compiling, TakesLinearTimeTo100000Operators) {
  RegisterTestOperators();
  const std::vector<std::pair<const char*, Net (*)(int)>> shapes = {
      {"chain", Chain},
      {"views", ChainOfViews},
      {"fan-out", FanOut},
      {"fan-in", FanIn},
      {"wide split", WideSplit},
      {"wide concat", WideConcat},
      {"computed shapes", ComputedShapes}};
  for (const auto& [name, make] : shapes) {
    for (const bool optimize : {true, false}) {
      const double small = SecondsToLoadAndRun(make(2000), optimize) / 2000;
      const double large = SecondsToLoadAndRun(make(100'000), optimize) / 100'000;
      EXPECT_LT(large, 5 * small) << name << (optimize ? "" : ", not optimized");
    }
  }
}

}  // namespace
}  // namespace doppio::test
