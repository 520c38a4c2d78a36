// A Predictor on the caller's CUDA stream.

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "doppio/runtime/predictor.h"
#include "doppio/runtime/runner.h"
#include "doppio/tests/support/devices.h"

namespace doppio {
namespace {

using testing::Each;
constexpr int64_t kSize = 1000;

Tensor Filled(float value) { return Tensor::From({kSize}, std::vector(kSize, value)).To(kCuda); }
Tensor Borrowed(const Tensor& owner) {
  return Tensor::Borrow(owner.raw_data(), owner.spec(), kCuda);
}

class StreamTest : public test::TargetTest {
 protected:
  // y = x * x + x
  static Predictor Make() {
    Net net;
    net.Add("Sqr", {"x"}, {"square"});
    net.Add("Add", {"square", "x"}, {"y"});
    return {Net{}, net, options()};
  }

  cudaStream_t NewStream() {
    EXPECT_EQ(cudaStreamCreateWithFlags(&streams_.emplace_back(), cudaStreamNonBlocking),
              cudaSuccess);
    return streams_.back();
  }

  // Holds the stream up until `open_` is set, or for two seconds.
  void Close(cudaStream_t stream) {
    const auto wait = [](void* open) {
      for (int i = 0; i < 2000 && !*static_cast<std::atomic<bool>*>(open); ++i) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
    };
    open_ = false;
    ASSERT_EQ(cudaLaunchHostFunc(stream, wait, &open_), cudaSuccess);
  }

  void TearDown() override {
    for (cudaStream_t stream : streams_) cudaStreamDestroy(stream);
  }

  std::atomic<bool> open_ = true;

 private:
  std::vector<cudaStream_t> streams_;
};

// CUDA gives a new stream the handle of one that was destroyed, though its work may still wait.
TEST_P(StreamTest, ADestroyedStreamsWorkIsNotOvertaken) {
  Net net;
  net.Add("SumElements", {"x"}, {"sum"});
  net.Add("Add", {"x", "sum"}, {"y"});
  const Predictor predictor(Net{}, net, options());
  std::vector<std::pair<Tensor, Tensor>> calls;
  calls.reserve(12);
  for (int i = 0; i < 12; ++i) calls.emplace_back(Filled(static_cast<float>(i)), Filled(0));
  for (const auto& [x, y] : calls) {
    cudaStream_t stream = nullptr;
    ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    if (&x == &calls[4].first) Close(stream);
    NamedTensors outputs = {{"y", Borrowed(y)}};
    predictor.Run({{"x", Borrowed(x)}}, outputs, stream);
    ASSERT_EQ(cudaStreamDestroy(stream), cudaSuccess);
  }
  open_ = true;
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  for (int i = 0; i < 12; ++i)
    EXPECT_THAT(calls[i].second.ToVector<float>(), Each(i * (kSize + 1)));
}

TEST_P(StreamTest, QueuesBehindTheCallersWorkAndDoesNotWait) {
  const Predictor predictor = Make();
  cudaStream_t stream = NewStream();
  const Tensor x = Filled(0);
  const Tensor y = Filled(0);
  const Tensor three = Filled(3);
  NamedTensors outputs = {{"y", Borrowed(y)}};
  for (int i = 0; i < 3; ++i) predictor.Run({{"x", Borrowed(x)}}, outputs, stream);
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);

  Close(stream);
  cudaMemcpyAsync(x.raw_data(), three.raw_data(), x.bytes(), cudaMemcpyDeviceToDevice, stream);
  predictor.Run({{"x", Borrowed(x)}}, outputs, stream);
  EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  open_ = true;
  ASSERT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
  EXPECT_THAT(y.ToVector<float>(), Each(12));
}

TEST_P(StreamTest, CallsInFlightOnSeveralStreamsStayApart) {
  constexpr int kCalls = 6;
  const Predictor predictor = Make();
  const std::vector<cudaStream_t> streams = {NewStream(), NewStream()};
  std::vector<Tensor> inputs(kCalls);
  std::vector<NamedTensors> outputs(kCalls);
  for (int i = 0; i < kCalls; ++i) {
    inputs[i] = Filled(i);
    outputs[i] = predictor.Run({{"x", Filled(-9)}});
  }
  Close(streams[0]);
  for (int i = 0; i < kCalls; ++i) {
    predictor.Run({{"x", Borrowed(inputs[i])}}, outputs[i], streams[i % 2]);
  }
  open_ = true;
  ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  for (int i = 0; i < kCalls; ++i) EXPECT_THAT(outputs[i]["y"].ToVector<float>(), Each(i * i + i));
}

TEST_P(StreamTest, ARunFollowsOneOnAnotherThreadsPerThreadStream) {
  Net net;
  net.Add("Add", {"x", "x"}, {"x"});
  Workspace workspace;
  workspace.Feed("x", Filled(1));
  Runner runner(net, options());
  for (int i = 0; i < 3; ++i) runner.Run(workspace);

  Close(cudaStreamPerThread);
  runner.Launch(workspace, cudaStreamPerThread);
  std::jthread([&] {
    runner.Launch(workspace, cudaStreamPerThread);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    EXPECT_EQ(cudaStreamQuery(cudaStreamPerThread), cudaErrorNotReady);
    open_ = true;
    runner.Wait();
  }).join();
  EXPECT_THAT(workspace.Fetch("x").ToVector<float>(), Each(32));
}

TEST_P(StreamTest, LeavesIntactAGraphThatTheProgramIsRecording) {
  cudaStream_t stream = NewStream();
  ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_NO_THROW({
    const Predictor predictor = Make();
    for (int i = 0; i < 3; ++i) {
      EXPECT_THAT(predictor.Run({{"x", Filled(3)}}).at("y").ToVector<float>(), Each(12));
    }
  });
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
}

// Doppio relies on it, and CUDA says only that cudaFree "may" wait.
TEST_P(StreamTest, ReleasingMemoryWaitsForEveryStream) {
  cudaStream_t stream = NewStream();
  Tensor small = Filled(0);
  const Tensor large({DType::kUInt8, {1 << 28}}, kCuda);
  for (int i = 0; i < 50; ++i) cudaMemsetAsync(large.raw_data(), i, large.bytes(), stream);
  small = Tensor();
  EXPECT_EQ(cudaStreamQuery(stream), cudaSuccess);
}

std::vector<test::Target> Gpus() { return {{kCuda, "", true}, {kCuda, "", false}}; }
DOPPIO_TEST_ON(Gpus(), StreamTest);

}  // namespace
}  // namespace doppio
