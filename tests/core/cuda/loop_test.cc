// Holds generated kernels to the plain evaluator.

#include <gmock/gmock.h>

#include <cstring>
#include <numeric>

#include "doppio/tests/core/cuda/gpu_fixture.h"
#include "doppio/tests/core/cuda/nest_builder.h"
#include "doppio/tests/core/cuda/samples.h"
#include "doppio/tests/core/loop/random_loop.h"

namespace doppio::test {
namespace {

using enum DType;
using enum Primitive;

// The largest error that CUDA states for one of its functions (tanf and powf).
constexpr double kMaxUlps = 4;

LoopCase CaseOf(const LoopNest& nest) {
  LoopCase loop = {.nest = nest};
  loop.nest.inputs.clear();
  loop.nest.outputs.clear();
  const auto misalignment = [](const Access& access) {
    return static_cast<int>(access.alignment % kAlignment / SizeOf(access.dtype));
  };
  for (const Access& in : nest.inputs) loop.AddInput(in.dtype, in.strides, misalignment(in));
  for (const Access& out : nest.outputs) loop.AddOutput(out.dtype, out.strides, misalignment(out));
  FillInputs(loop, 1, /*specials=*/false);
  return loop;
}

class LoopTest : public GpuTest {
 protected:
  // A second run must give the same bits, with the counters as the first one left them.
  void Check(const LoopCase& loop) const {
    const GpuLoop kernel(gpu(), loop.nest, stream());
    const auto run = [&] {
      const std::shared_ptr<void> memory = Upload(loop.memory);
      kernel.Queue(loop.Inputs(memory.get()), loop.Outputs(memory.get()), stream());
      return Download<std::byte>(memory.get(), loop.memory.size());
    };
    const std::vector<std::byte> first = run();
    EXPECT_TRUE(ExpectedResult(loop).Matches(first, kernel.status(), kMaxUlps));
    EXPECT_EQ(std::memcmp(run().data(), first.data(), first.size()), 0) << Describe(loop.nest);
  }

  // Returns the status.
  int32_t Run(const LoopNest& nest, const std::vector<void*>& inputs, void* output) const {
    const GpuLoop kernel(gpu(), nest, stream());
    kernel.Queue(inputs, {output}, stream());
    gpu().Wait(stream());
    return kernel.status();
  }
};

TEST_F(LoopTest, cudaSamplesMatchTheReference) {
  for (const Sample& sample : Samples()) {
    SCOPED_TRACE(sample.name);
    Check(CaseOf(sample.nest));
  }
}

// In parts, which GoogleTest's sharding can run side by side.
class LoopPartTest : public LoopTest, public testing::WithParamInterface<int> {
 public:
  static constexpr int kParts = 8;
};

TEST_P(LoopPartTest, cudaEachPrimitiveMatchesTheReference) {
  const std::vector<LoopCase> cases = PrimitiveCases(4001);
  for (size_t i = GetParam(); i < cases.size(); i += kParts) Check(cases[i]);
}

TEST_P(LoopPartTest, cudaRandomLoopsMatchTheReference) {
  // Pass --gtest_random_seed for other loops.
  const int first = 1000 * GTEST_FLAG_GET(random_seed) + 50 * GetParam();
  for (int seed = first; seed < first + 50 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    LoopCase loop = RandomLoop(seed, seed % 10 == 0 ? 200'000 : seed % 2 == 0 ? 12'000 : 300);
    // An affine function that nothing uses still makes the indices 64 bits wide.
    if (seed % 7 == 0) loop.nest.affines.push_back({int64_t{1} << 40, loop.nest.sizes});
    Check(loop);
  }
}

TEST_P(LoopPartTest, cudaRandomRowProgramsMatchTheReference) {
  const int first = 1000 * GTEST_FLAG_GET(random_seed) + 30 * GetParam();
  for (int seed = first; seed < first + 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Check(RandomRowProgram(seed, seed % 10 == 0 ? 150'000 : seed % 2 == 0 ? 20'000 : 300));
  }
}

TEST_F(LoopTest, cudaRowsPastAClusterTakeAKernelForEachPhase) {
  Check(CaseOf(CenteringNest(kFloat32, {2, 300'000}, {1, 0})));
  Check(CaseOf(CenteringNest(kFloat16, {9000, 24}, {0, 1})));
}

INSTANTIATE_TEST_SUITE_P(, LoopPartTest, testing::Range(0, LoopPartTest::kParts));

TEST_F(LoopTest, cudaTransposesAndReducesEveryShape) {
  for (const int64_t rows : {2, 3, 16, 77, 640}) {
    for (const int64_t columns : {2, 5, 16, 48, 203, 1100}) {
      for (const DType dtype : {kUInt8, kFloat16, kFloat32, kInt64}) {
        if (rows * columns > 200'000) continue;
        const int64_t plane = rows * columns;
        Check(CaseOf(CopyNest(dtype, {2, rows, columns}, {plane, 1, rows})));
        Check(CaseOf(SumNest(dtype, {rows, columns}, {0, 1})));
        Check(CaseOf(SumNest(dtype, {rows, columns}, {1, 0})));
      }
      Check(CaseOf(SumNest(kInt32, {3, rows, columns}, {columns, 0, 1})));
      Check(CaseOf(SumNest(kInt32, {3, rows, columns}, {0, 1, 0})));
    }
  }
}

TEST_F(LoopTest, cudaReportsAZeroDivisorOnlyWhereItIsNeeded) {
  constexpr int32_t kFault = 9;
  for (const int64_t side : {3, 8, 67}) {
    for (const bool reduces : {false, true}) {
      NestBuilder builder({side, side});
      const int x = builder.Load(kInt32);
      const int kept = builder.Add(
          kSelect, {builder.Mask({0, {-1, 1}}), builder.Add(kDiv, kInt32, {x, x}, kFault),
                    builder.Constant(kInt32, 0)});
      const LoopNest& nest = reduces ? builder.Reduce(kept, {0, 1}) : builder.Store(kept);
      std::vector<int32_t> upper(side * side);
      for (int64_t i = 0; i < side * side; ++i) upper[i] = i % side >= i / side ? 5 : 0;
      const auto result = Upload(upper);
      EXPECT_EQ(Run(nest, {Upload(upper).get()}, result.get()), 0);
      upper.back() = 0;
      EXPECT_EQ(Run(nest, {Upload(upper).get()}, result.get()), kFault);
    }
  }
}

TEST_F(LoopTest, cudaDoesNotLoadWhatAMaskThrowsAway) {
  // Only the first row is kept, and the others lie where there is no memory.
  NestBuilder nest({4, 64});
  const int x = nest.Load(kFloat32, {int64_t{1} << 45, 1});
  const int kept = nest.Add(kSelect, {nest.Mask({0, {-1, 0}}), x, nest.Constant(0)});
  const std::vector<float> row(64, 3);
  const auto sums = gpu().Allocate(64 * sizeof(float));
  Run(nest.Reduce(kept, {0, 1}), {Upload(row).get()}, sums.get());
  EXPECT_EQ(Download<float>(sums.get(), 64), row);
}

TEST_F(LoopTest, cudaLongSumsStayAccurate) {
  constexpr int64_t kCount = (1 << 26) + 76;
  const auto tenths = Upload(std::vector<float>(kCount, 0.1F));
  for (const int64_t columns : {1, 3, 16, 5000}) {
    const int64_t rows = kCount / columns;
    const auto sums = gpu().Allocate(columns * sizeof(float));
    Run(columns == 1 ? SumNest(kFloat32, {rows}, {0}) : SumNest(kFloat32, {rows, columns}, {0, 1}),
        {tenths.get()}, sums.get());
    const float exact = 0.1F * static_cast<float>(rows);
    EXPECT_THAT(Download<float>(sums.get(), columns),
                testing::Each(testing::FloatNear(exact, 2e-6F * exact)));
  }
}

TEST_F(LoopTest, cudaLargeMatrixPastFourBillionElements) {
  constexpr int64_t kSide = 65'537;
  const auto upper = gpu().Allocate(kSide * kSide);
  const auto lower = gpu().Allocate(kSide * kSide);
  const auto sums = gpu().Allocate(kSide * sizeof(int32_t));
  Run(TriuNest(kUInt8, {kSide, kSide}, {0, 0}), {Upload<uint8_t>({1}).get()}, upper.get());
  Run(CopyNest(kUInt8, {kSide, kSide}, {1, kSide}), {upper.get()}, lower.get());
  std::vector<int32_t> counting(kSide);
  std::iota(counting.begin(), counting.end(), 1);
  Run(SumNest(kUInt8, {kSide, kSide}, {0, 1}), {upper.get()}, sums.get());
  EXPECT_TRUE(Download<int32_t>(sums.get(), kSide) == counting);
  gpu().Zero(sums.get(), kSide * sizeof(int32_t), stream());
  Run(SumNest(kUInt8, {kSide, kSide}, {1, 0}), {lower.get()}, sums.get());
  EXPECT_TRUE(Download<int32_t>(sums.get(), kSide) == counting);
}

}  // namespace
}  // namespace doppio::test
