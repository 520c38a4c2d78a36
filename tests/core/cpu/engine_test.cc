#include "doppio/core/cpu/engine.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>
#include <iostream>
#include <memory>
#include <numeric>
#include <thread>

#include "doppio/core/backend/backend.h"
#include "doppio/core/cpu/threads.h"
#include "doppio/core/error.h"
#include "doppio/tests/core/loop/random_loop.h"
#include "doppio/tests/core/loop/reference.h"

namespace doppio::test {
namespace {

using enum DType;
using enum Primitive;

constexpr double kMaxUlps = 2;

class Resources : public KernelResources {
 public:
  explicit Resources(int threads) : threads_(threads) {}

  Device device() const override { return kCpu; }
  int threads() const override { return threads_; }
  void ReserveScratch(size_t bytes) override { scratch_bytes = bytes; }
  void ReserveCounters(size_t /*count*/) override {}

  size_t scratch_bytes = 0;

 private:
  int threads_;
};

// Returns the status. Scratch starts as zeros, which would show if padding were divided by.
int32_t RunLoop(const LoopNest& nest, const std::vector<void*>& inputs,
                const std::vector<void*>& outputs, int threads = 1) {
  Resources resources(threads);
  const Kernel kernel = cpu::PrepareLoop(nest, resources);
  const std::string guard(256, 'g');
  const std::shared_ptr<void> scratch = Allocate(kCpu, resources.scratch_bytes + guard.size());
  char* end = std::fill_n(static_cast<char*>(scratch.get()), resources.scratch_bytes, 0);
  guard.copy(end, guard.size());
  int32_t status = 0;
  kernel({.inputs = inputs.data(),
          .outputs = outputs.data(),
          .scratch = scratch.get(),
          .status = &status});
  EXPECT_EQ(std::string(end, guard.size()), guard);
  return status;
}

struct Outcome {
  std::vector<std::byte> memory;
  int32_t status;
  bool operator==(const Outcome&) const = default;
};

Outcome RunCase(const LoopCase& loop, int threads) {
  const std::shared_ptr<void> memory = Allocate(kCpu, loop.memory.size());
  std::memcpy(memory.get(), loop.memory.data(), loop.memory.size());
  Outcome outcome = {loop.memory, RunLoop(loop.nest, loop.Inputs(memory.get()),
                                          loop.Outputs(memory.get()), threads)};
  std::memcpy(outcome.memory.data(), memory.get(), loop.memory.size());
  return outcome;
}

// On every instruction set, and with the same bits at another thread count.
void Check(const LoopCase& loop, int threads = 3) {
  const ExpectedResult expected(loop);
  for (const std::string& set : CpuInstructionSets()) {
    CapCpuInstructionSet(set);
    const Outcome outcome = RunCase(loop, 1);
    EXPECT_TRUE(expected.Matches(outcome.memory, outcome.status, kMaxUlps)) << set;
    const Outcome parallel = RunCase(loop, threads);
    EXPECT_EQ(parallel.status, outcome.status);
    EXPECT_EQ(std::memcmp(parallel.memory.data(), outcome.memory.data(), loop.memory.size()), 0)
        << set << " with " << threads << " threads\n"
        << Describe(loop.nest);
  }
  CapCpuInstructionSet("");
}

// Copies or reduces one input.
LoopCase Move(DType dtype, const Shape& sizes, const Strides& from, const Strides& to,
              std::optional<Primitive> reduction = {}) {
  LoopCase loop{.nest = {.sizes = sizes}};
  loop.AddInput(dtype, from, 1);
  loop.AddOutput(dtype, to, 3);
  const int32_t element = loop.Emit(kLoad, dtype);
  loop.nest.program.results = {reduction ? loop.Reduce(*reduction, element, to) : element};
  FillInputs(loop, 0, /*specials=*/false);
  return loop;
}

TEST(CpuEngine, EachPrimitiveMatchesTheReference) {
  for (const LoopCase& loop : PrimitiveCases(4001)) Check(loop);
}

// Sweeps the float32 functions that are not SLEEF's, and prints the errors that the docs state.
TEST(CpuEngine, OwnFunctionsAreAccurateThroughout) {
  constexpr uint64_t kStride = 4099;
  std::vector<float> x;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += kStride) x.push_back(FromBits<float>(bits));
  std::vector<float> y(x.size());
  for (const auto& [primitive, name] :
       {std::pair{kExp, "exp"}, {kLog, "log"}, {kTanh, "tanh"}, {kErf, "erf"}}) {
    LoopCase loop = Move(kFloat32, {2}, {1}, {1});
    loop.nest.sizes = {std::ssize(x)};
    loop.nest.program.results = {loop.Emit(primitive, kFloat32, {0, -1, -1})};
    std::vector<long double> exact(x.size());
    for (size_t i = 0; i < x.size(); ++i) exact[i] = ApplyMath(primitive, x[i], 0);
    for (const std::string& set : CpuInstructionSets()) {
      CapCpuInstructionSet(set);
      RunLoop(loop.nest, {x.data()}, {y.data()});
      double worst = 0;
      for (size_t i = 0; i < x.size(); ++i)
        worst = std::max(worst, UlpError(kFloat32, ToBits(y[i]), exact[i]));
      EXPECT_LE(worst, kMaxUlps) << name << " on " << set;
      std::cout << name << " on " << set << ": " << worst << " ulp\n";
    }
  }
  CapCpuInstructionSet("");
}

TEST(CpuEngine, ResultsDoNotDependOnNeighbours) {
  for (LoopCase& loop : PrimitiveCases(500)) {
    const Outcome aligned = RunCase(loop, 1);
    const size_t size = SizeOf(loop.nest.outputs[0].dtype);
    const int64_t first = loop.output_offsets[0] + 5 * size;
    loop.output_offsets[0] = first;
    for (size_t i = 0; i < loop.input_offsets.size(); ++i) {
      loop.input_offsets[i] += 5 * SizeOf(loop.nest.inputs[i].dtype);
    }
    loop.nest.sizes[0] -= 5;
    EXPECT_EQ(std::memcmp(&aligned.memory[first], &RunCase(loop, 1).memory[first],
                          loop.nest.sizes[0] * size),
              0)
        << Describe(loop.nest);
  }
}

TEST(CpuEngine, RandomLoopsMatchTheReference) {
  // Pass --gtest_random_seed for other loops.
  const int first = 1000 * GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + 1000 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Check(RandomLoop(seed, seed % 20 == 0 ? 200'000 : seed % 2 == 0 ? 12'000 : 300), 2 + seed % 3);
  }
}

TEST(CpuEngine, RandomRowProgramsMatchTheReference) {
  const int first = 1000 * GTEST_FLAG_GET(random_seed);
  for (int seed = first; seed < first + 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    Check(RandomRowProgram(seed, seed % 40 == 0  ? 150'000
                                 : seed % 2 == 0 ? 20'000
                                                 : 300),
          2 + seed % 3);
  }
}

TEST(CpuEngine, QuantizedAddIsExactAtAnyScale) {
  for (const DType dtype : {kUInt8, kInt8}) {
    for (const float scale : {0.5F, 0.013F, -1.0F, 0.0F, 3e38F, NAN}) {
      for (const float floor : {-INFINITY, 0.0F, 7.25F, 1e9F, NAN}) {
        LoopCase loop = Move(dtype, {1000}, {1}, {1});
        loop.AddInput(dtype, {1});
        const auto constant = [&](auto value) {
          return loop.Emit(kConstant, DTypeOf<decltype(value)>(), {-1, -1, -1}, ToBits(value));
        };
        const int32_t a = loop.Emit(kDequantize, kFloat32, {0, constant(scale), constant(3)});
        const int32_t b =
            loop.Emit(kDequantize, kFloat32,
                      {loop.Emit(kLoad, dtype, {-1, -1, -1}, 1), constant(1.0F), constant(100)});
        const int32_t sum =
            loop.Emit(kMax, kFloat32, {loop.Emit(kAdd, kFloat32, {a, b, -1}), constant(floor), -1});
        loop.nest.program.results = {
            loop.Emit(kQuantize, dtype, {sum, constant(scale), constant(77)})};
        FillInputs(loop, 1, /*specials=*/true);
        Check(loop);
      }
    }
  }
}

TEST(CpuEngine, PolynomialsRoundAtEveryStep) {
  LoopCase loop = Move(kFloat32, {777}, {1}, {1});
  int32_t& sum = loop.nest.program.results[0];
  for (int degree = 1; degree < 20; ++degree) {
    const int32_t coefficient = loop.Emit(kConstant, kFloat32, {-1, -1, -1}, ToBits(0.3F * degree));
    sum = loop.Emit(kAdd, kFloat32, {loop.Emit(kMul, kFloat32, {sum, 0, -1}), coefficient, -1});
    Check(loop);
  }
}

// A value that is also an output cannot be absorbed into a compound.
void ExpectSameBitsAsSeparateSteps(LoopCase loop) {
  const auto count = static_cast<int32_t>(loop.nest.program.code.size());
  loop.nest.program.results = {count - 1};
  FillInputs(loop, 1, /*specials=*/false);
  LoopCase separate = loop;
  for (int32_t value = 0; value < count - 1; ++value) {
    separate.AddOutput(kFloat32, {1});
    separate.nest.program.results.push_back(value);
  }
  for (const std::string& set : CpuInstructionSets()) {
    CapCpuInstructionSet(set);
    const int64_t at = loop.output_offsets[0];
    EXPECT_EQ(std::memcmp(&RunCase(loop, 1).memory[at], &RunCase(separate, 1).memory[at],
                          loop.nest.sizes[0] * sizeof(float)),
              0)
        << set << '\n'
        << Describe(loop.nest);
  }
  CapCpuInstructionSet("");
}

TEST(CpuEngine, LongCompoundsRoundAsTheirSteps) {
  LoopCase loop = Move(kFloat32, {777}, {1}, {1});
  const auto emit = [&](Primitive primitive, int32_t a, int32_t b = -1) {
    return loop.Emit(primitive, kFloat32, {a, b, -1});
  };
  const auto load = [&] {
    loop.AddInput(kFloat32, {1});
    return loop.Emit(kLoad, kFloat32, {-1, -1, -1}, loop.nest.inputs.size() - 1);
  };
  const auto constant = [&](float value) {
    return loop.Emit(kConstant, kFloat32, {-1, -1, -1}, ToBits(value));
  };
  const LoopCase start = loop;
  for (const bool swaps : {false, true}) {
    const auto either = [&](Primitive primitive, int32_t a, int32_t b) {
      return swaps ? emit(primitive, b, a) : emit(primitive, a, b);
    };
    for (const Primitive update : {kAdd, kSub}) {
      loop = start;
      const int32_t g = emit(kAbs, load());
      const int32_t square = either(kAdd, emit(kMul, emit(kAbs, load()), constant(0.9F)),
                                    emit(kMul, emit(kMul, g, g), constant(0.1F)));
      const int32_t quotient = emit(kDiv, load(), emit(kAdd, emit(kSqrt, square), constant(0.5F)));
      either(update, 0, either(kMul, quotient, constant(0.3F)));
      ExpectSameBitsAsSeparateSteps(loop);
    }
    for (const bool has_bias : {false, true}) {
      loop = start;
      const int32_t x = has_bias ? emit(kAdd, 0, load()) : 0;
      const int32_t gelu = emit(kMul, emit(kMax, x, constant(-2)), emit(kNormalCdf, x));
      ExpectSameBitsAsSeparateSteps(loop);
      either(kAdd, gelu, load());
      ExpectSameBitsAsSeparateSteps(loop);
    }
  }
}

TEST(CpuEngine, SumsColumnsAndChannelsInStrips) {
  Check(Move(kFloat32, {70, 9001}, {9001, 1}, {0, 1}, kRowSum));
  Check(Move(kInt32, {3, 45, 4500}, {45 * 4500, 4500, 1}, {0, 1, 0}, kRowSum));
  Check(Move(kInt64, {35, 300, 49}, {300 * 49, 49, 1}, {0, 1, 0}, kRowSum));
  Check(Move(kInt32, {35, 90, 7, 11}, {90 * 77, 77, 11, 1}, {0, 11, 0, 1}, kRowMin));
}

TEST(CpuEngine, TransposesEveryWidth) {
  for (const DType dtype : {kUInt8, kFloat16, kFloat32, kInt64}) {
    for (const int64_t rows : {3, 16, 77}) {
      for (const int64_t columns : {3, 9, 16, 203}) {
        const int64_t plane = rows * columns;
        Check(Move(dtype, {2, rows, columns}, {plane, 1, rows}, {plane, columns, 1}));
        Check(Move(dtype, {2, rows, columns}, {plane, columns, 1}, {plane, 1, rows}));
      }
    }
  }
}

TEST(CpuEngine, ReducesRowsColumnsAndMiddlesOfEveryLength) {
  for (int64_t n = 2; n < 300; n += n < 36 ? 1 : 23) {
    for (const Primitive reduction : {kRowSum, kRowMax}) {
      Check(Move(kFloat32, {150, n}, {n, 1}, {1, 0}, reduction));
      Check(Move(kInt64, {150, n}, {n, 1}, {0, 1}, reduction));
      Check(Move(kInt32, {5, 41, n}, {41 * n, n, 1}, {n, 0, 1}, reduction));
    }
  }
}

TEST(CpuEngine, LongSumsStayAccurate) {
  constexpr int64_t kCount = (1 << 24) + 77;
  std::vector<float> tenths(kCount, 0.1F);
  for (const std::string& set : CpuInstructionSets()) {
    CapCpuInstructionSet(set);
    for (const int64_t columns : {1, 3, 5000}) {
      LoopNest nest = Move(kFloat32, {2, 2}, {2, 1}, {0, 1}, kRowSum).nest;
      nest.sizes = {kCount / columns, columns};
      nest.inputs[0].strides = {columns, 1};
      std::vector<float> sums(columns);
      RunLoop(Collapse(nest), {tenths.data()}, {sums.data()}, 2);
      const float exact = 0.1F * static_cast<float>(nest.sizes[0]);
      EXPECT_THAT(sums, testing::Each(testing::FloatNear(exact, 2e-6F * exact))) << set;
    }
  }
  CapCpuInstructionSet("");
}

TEST(CpuEngine, CountsPastFourBillionElements) {
  // Counts the upper triangle, of which tiles mostly see one side.
  constexpr int64_t kSide = 65'600;
  LoopCase loop{.nest = {.sizes = {kSide, kSide}}};
  loop.nest.affines = {{0, {-1, 1}}};
  loop.AddOutput(kInt64, {0, 0});
  loop.nest.program.results = {
      loop.Emit(kSelect, kInt64,
                {loop.Emit(kMask, kBool), loop.Emit(kConstant, kInt64, {-1, -1, -1}, 1),
                 loop.Emit(kConstant, kInt64)})};
  loop.nest.program.results = {loop.Reduce(kRowSum, loop.nest.program.results[0], {0, 0})};
  int64_t count = 0;
  RunLoop(loop.nest, {}, {&count}, 2);
  EXPECT_EQ(count, kSide * (kSide + 1) / 2);
}

TEST(CpuEngine, StreamsLargeUnalignedOutputs) {
  constexpr int64_t kRows = 2051;
  constexpr int64_t kColumns = 2053;
  std::vector<int32_t> from(kRows * kColumns);
  for (int32_t i = 0; i < std::ssize(from); ++i) from[i] = i;
  for (const Strides& strides : {Strides{kColumns, 1}, Strides{1, kRows}}) {
    LoopNest nest = Move(kInt32, {2, 2}, {2, 1}, {2, 1}).nest;
    nest.sizes = {kRows, kColumns};
    nest.inputs[0].strides = strides;
    nest.outputs[0].strides = {kColumns, 1};
    nest.program.code.push_back({kOr, kInt32, {0, 0, -1}});
    nest.program.results = {1};
    std::vector<int32_t> expected(from.size() + 2, -1);
    std::vector<int32_t> actual = expected;
    for (int64_t i = 0; i < std::ssize(from); ++i) {
      expected[i + 1] = static_cast<int32_t>(i / kColumns * strides[0] + i % kColumns * strides[1]);
    }
    RunLoop(nest, {from.data()}, {&actual[1]}, 2);
    EXPECT_TRUE(actual == expected);
  }
}

TEST(CpuEngine, StreamsTilesOfManyRaggedRows) {
  constexpr int64_t kPlanes = 2101;
  constexpr int64_t kRows = 61;
  constexpr int64_t kColumns = 67;
  std::vector<int32_t> rows(kPlanes * kColumns);
  std::iota(rows.begin(), rows.end(), 0);
  std::vector<int32_t> plane(rows.rbegin(), rows.rbegin() + kRows * kColumns);
  LoopCase loop = Move(kInt32, {2, 2, 2}, {kColumns, 0, 1}, {kRows * kColumns, kColumns, 1});
  loop.AddInput(kInt32, {0, kColumns, 1});
  loop.nest.sizes = {kPlanes, kRows, kColumns};
  loop.nest.program.results = {
      loop.Emit(kSub, kInt32, {0, loop.Emit(kLoad, kInt32, {-1, -1, -1}, 1), -1})};
  std::vector<int32_t> expected(kPlanes * plane.size() + 2, -1);
  std::vector<int32_t> actual = expected;
  for (size_t i = 0; i < expected.size() - 2; ++i)
    expected[i + 1] = rows[i / plane.size() * kColumns + i % kColumns] - plane[i % plane.size()];
  RunLoop(loop.nest, {rows.data(), plane.data()}, {&actual[1]}, 2);
  EXPECT_TRUE(actual == expected);
}

TEST(CpuThreads, TakeEachItemOnceAndHelpOneThatIsStuck) {
  for (const int64_t count : {0, 1, 3, 1000}) {
    std::vector<std::atomic<int>> takes(count);
    std::atomic<int64_t> done = 0;
    cpu::Balance(4, count, [&](int thread, cpu::Queues::Taker& items) {
      EXPECT_LT(thread, std::max<int64_t>(count, 1));
      while (thread == 1 && done < count) std::this_thread::yield();
      for (; const std::optional<int64_t> item = items.Next(); ++done) ++takes[*item];
    });
    EXPECT_EQ(std::count(takes.begin(), takes.end(), 1), count);
  }
}

// Two pages, of which only the first may be touched.
std::shared_ptr<char> PageBeforeAHole(size_t page) {
  auto* pages = static_cast<char*>(
      mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  EXPECT_EQ(mprotect(pages + page, page, PROT_NONE), 0);
  return {pages, [page](char* first) { munmap(first, 2 * page); }};
}

TEST(CpuEngine, ReadsNothingPastAnInputAndReportsOnlyTrueZeroDivisors) {
  const size_t page = getpagesize();
  const std::shared_ptr<char> memory = PageBeforeAHole(page);
  for (int64_t count = 1; count < 400; count += count < 70 ? 1 : 37) {
    LoopCase loop = Move(kInt32, {count}, {1}, {1});
    loop.nest.program.results = {loop.Emit(kDiv, kInt32, {0, 0, -1}, 9)};
    int32_t* values = reinterpret_cast<int32_t*>(memory.get() + page) - count;
    std::fill_n(values, count, 5);
    EXPECT_EQ(RunLoop(loop.nest, {values}, {values}), 0);
    EXPECT_EQ(std::count(values, values + count, 1), count);
    values[count - 1] = 0;
    EXPECT_EQ(RunLoop(loop.nest, {values}, {values}), 9);
  }
}

TEST(CpuEngine, DoesNotLoadWhatAMaskThrowsAway) {
  // Only the first row is kept, and the rest lie in the hole.
  const size_t page = getpagesize();
  const auto columns = static_cast<int64_t>(page / sizeof(float));
  LoopCase loop = Move(kFloat32, {2, columns}, {columns, 1}, {columns, 1});
  loop.nest.affines = {{0, {-1, 0}}};
  loop.nest.program.results = {
      loop.Emit(kSelect, kFloat32, {loop.Emit(kMask, kBool), 0, loop.Emit(kConstant, kFloat32)})};
  std::vector<float> result(2 * columns, 1);
  RunLoop(loop.nest, {PageBeforeAHole(page).get()}, {result.data()});
  EXPECT_THAT(result, testing::Each(0));
}

TEST(CpuInstructionSets, EndWithScalarAndRefuseUnknownNames) {
  EXPECT_EQ(CpuInstructionSets().back(), "scalar");
  EXPECT_THAT([] { CapCpuInstructionSet("mmx"); },
              testing::ThrowsMessage<Error>(testing::ContainsRegex("one of: .*, scalar")));
}

}  // namespace
}  // namespace doppio::test
