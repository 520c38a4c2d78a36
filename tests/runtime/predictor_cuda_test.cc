// A Predictor on the caller's CUDA stream.

#include <cuda_runtime.h>
#include <gmock/gmock.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "doppio/runtime/predictor.h"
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

std::vector<test::Target> Gpus() { return {{kCuda, "", true}, {kCuda, "", false}}; }
DOPPIO_TEST_ON(Gpus(), StreamTest);

}  // namespace
}  // namespace doppio
