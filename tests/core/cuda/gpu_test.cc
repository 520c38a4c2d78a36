#include <gmock/gmock.h>

#include <numeric>
#include <thread>

#include "doppio/tests/core/cuda/gpu_fixture.h"
#include "doppio/tests/core/cuda/samples.h"

namespace doppio::test {
namespace {

using testing::AnyOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<int32_t> Counting(size_t count, int32_t first) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST(OpenGpuTest, SaysWhyItCannot) {
  EXPECT_THAT([] { OpenGpu(1000); }, ThrowsMessage<Error>(AnyOf(HasSubstr("no GPU number 1000"),
                                                                HasSubstr("NVIDIA driver"))));
}

TEST_F(GpuTest, cudaTransfersFromManyThreadsKeepEveryByte) {
  std::vector<std::jthread> threads;
  for (const size_t count : {0, 1, 262'144, 262'145, 1'000'003, 6'000'000}) {
    threads.emplace_back([count] {
      const auto stream = gpu().CreateStream();
      const std::vector<int32_t> sent = Counting(count, static_cast<int32_t>(count));
      const size_t bytes = count * sizeof(int32_t);
      const auto first = gpu().Allocate(bytes);
      const auto second = gpu().Allocate(bytes);
      std::vector<int32_t> host = sent;
      gpu().Upload(first.get(), host.data(), bytes, stream.get());
      host.assign(count, -1);
      gpu().Copy(second.get(), first.get(), bytes, stream.get());
      gpu().Download(host.data(), second.get(), bytes, stream.get());
      EXPECT_TRUE(host == sent) << count;
    });
  }
}

TEST_F(GpuTest, cudaOutOfMemoryGivesTheSizeAndLeavesNoErrorBehind) {
  EXPECT_THAT([] { gpu().Allocate(1'000'000'000'000'000); },
              ThrowsMessage<Error>(HasSubstr("out of memory: 1000000000000000 bytes")));
  EXPECT_NO_THROW(gpu().CheckLaunch());
  EXPECT_EQ(Download<int32_t>(Upload(Counting(3, 7)).get(), 3), Counting(3, 7));
}

TEST_F(GpuTest, cudaEventsOrderStreamsAndTimeThem) {
  constexpr size_t kCount = 1 << 22;
  const auto memory = Upload(Counting(kCount, 1));
  const auto other = gpu().CreateStream();
  const auto start = gpu().CreateEvent(true);
  const auto cleared = gpu().CreateEvent(true);
  start->Record(stream());
  start->Block(other.get());
  gpu().Zero(memory.get(), kCount * sizeof(int32_t), other.get());
  cleared->Record(other.get());
  cleared->Block(stream());
  EXPECT_THAT(Download<int32_t>(static_cast<int32_t*>(memory.get()) + kCount - 9, 9), Each(0));
  cleared->Wait();
  EXPECT_GT(cleared->MicrosecondsSince(*start), 0);
}

class RecordingTest : public GpuTest {
 protected:
  static constexpr int64_t kCount = 100'000;

  // b = 2a, c = 2b, d = 2a, then a = c + d. Step 1 queues nothing, and step 5 is a dead end.
  std::unique_ptr<Recording> RecordTimesSix(const GpuLoop& add, int32_t* a) const {
    int32_t* const b = a + kCount;
    int32_t* const c = b + kCount;
    int32_t* const d = c + kCount;
    const std::vector<std::vector<int>> after = {{}, {0}, {1}, {}, {0, 2, 3}, {2}, {4}};
    return gpu().Record(after, [&](size_t step, CudaStream stream) {
      if (step == 0) add.Queue({a, a}, {b}, stream);
      if (step == 2) add.Queue({b, b}, {c}, stream);
      if (step == 3) add.Queue({a, a}, {d}, stream);
      if (step == 4) add.Queue({c, d}, {a}, stream);
      if (step == 5) gpu().Zero(b, kCount * sizeof(int32_t), stream);
    });
  }

  void ExpectRecordingWorks() const {
    const GpuLoop add(gpu(), AddNest(DType::kInt32, {kCount}, {}), stream());
    const auto memory = Upload(std::vector<int32_t>(4 * kCount, 1));
    auto* const a = static_cast<int32_t*>(memory.get());
    const auto recording = RecordTimesSix(add, a);
    EXPECT_EQ(Download<int32_t>(a, kCount), std::vector<int32_t>(kCount, 1));
    for (int run = 0; run < 3; ++run) recording->Replay(stream());
    EXPECT_EQ(Download<int32_t>(a, kCount), std::vector<int32_t>(kCount, 216));
    EXPECT_EQ(Download<int32_t>(a + kCount, kCount), std::vector<int32_t>(kCount, 0));
  }
};

TEST_F(RecordingTest, cudaRunsOnlyWhenReplayedAndInOrder) { ExpectRecordingWorks(); }

TEST_F(RecordingTest, cudaMayBeEmpty) {
  gpu().Record({}, nullptr)->Replay(stream());
  EXPECT_NO_THROW(gpu().Wait(stream()));
}

TEST_F(RecordingTest, cudaPassesAnExceptionOn) {
  const std::vector<std::vector<int>> after(1);
  EXPECT_THAT([&] { gpu().Record(after, [](size_t, CudaStream) { Fail("from a step"); }); },
              ThrowsMessage<Error>("from a step"));
  EXPECT_THROW(gpu().Record(after, [](size_t, CudaStream stream) { gpu().Wait(stream); }), Error);
  EXPECT_NO_THROW(gpu().CheckLaunch());
  ExpectRecordingWorks();
}

TEST_F(RecordingTest, cudaSurvivesAThreadThatAllocatesCompilesRunsAndFreesMeanwhile) {
  const auto memory = Upload(Counting(4, 1));
  const std::vector<std::vector<int>> after = {{}, {0}};
  const auto recording = gpu().Record(after, [&](size_t step, CudaStream recorded) {
    gpu().Zero(static_cast<int32_t*>(memory.get()) + step, sizeof(int32_t), recorded);
    std::jthread([&] {
      gpu().MakeCurrent();
      const GpuLoop unseen(gpu(), TriuNest(DType::kInt64, {3, 3 + std::ssize(after[step])}),
                           stream());
      ExpectRecordingWorks();
    }).join();
  });
  recording->Replay(stream());
  EXPECT_THAT(Download<int32_t>(memory.get(), 4), testing::ElementsAre(0, 0, 3, 4));
}

// Made before CUDA starts, and so destroyed after it has ended.
std::vector<std::shared_ptr<void>> kept_until_exit;

TEST_F(GpuTest, cudaResourcesMayOutliveMain) {
  kept_until_exit = {gpu().Allocate(1), gpu().AllocateMapped(1), gpu().CreateStream(),
                     gpu().CreateEvent(false), gpu().Record({}, nullptr)};
  EXPECT_EQ(reinterpret_cast<uintptr_t>(kept_until_exit.front().get()) % 256, 0);
}

}  // namespace
}  // namespace doppio::test
