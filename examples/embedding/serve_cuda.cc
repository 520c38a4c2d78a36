// A Predictor that works in the caller's device memory, on the caller's stream.

#include <cuda_runtime.h>

#include <array>
#include <iostream>

#include "doppio/runtime/files.h"
#include "doppio/runtime/predictor.h"

using namespace doppio;

static void Check(cudaError_t status) {
  Require(status == cudaSuccess, cudaGetErrorString(status));
}

static void Serve(const char* net_file) {
  Workspace weights;
  weights.Feed("bias", Tensor::From<float>({2}, {1, 2}));
  const Predictor predictor(std::move(weights), LoadNet(net_file), {.device = kCuda});

  std::array<float, 4> values = {1, -5, -3, 4};
  const TensorSpec spec = {DType::kFloat32, {2, 2}};
  void* x = nullptr;
  void* y = nullptr;
  cudaStream_t stream = nullptr;
  Check(cudaMalloc(&x, spec.bytes()));
  Check(cudaMalloc(&y, spec.bytes()));
  Check(cudaStreamCreate(&stream));

  Check(cudaMemcpyAsync(x, values.data(), spec.bytes(), cudaMemcpyHostToDevice, stream));
  NamedTensors outputs = {{"y", Tensor::Borrow(y, spec, kCuda)}};
  predictor.Run({{"x", Tensor::Borrow(x, spec, kCuda)}}, outputs, stream);
  Check(cudaMemcpyAsync(values.data(), y, spec.bytes(), cudaMemcpyDeviceToHost, stream));
  Check(cudaStreamSynchronize(stream));

  for (const float value : values) std::cout << value << ' ';
  std::cout << '\n';
  Check(cudaStreamDestroy(stream));
  Check(cudaFree(y));
  Check(cudaFree(x));
}

int main(int argc, char** argv) try {
  Require(argc == 2, "usage: serve_cuda layer.pbtxt");
  if (const std::string why = WhyUnavailable(kCuda); !why.empty()) {
    std::cout << "no GPU: " << why << '\n';
    return 0;
  }
  Serve(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
