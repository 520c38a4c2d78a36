#pragma once

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <memory>
#include <string>
#include <vector>

#include "doppio/core/backend/backend.h"

namespace doppio::test {

// libdoppio does not export GetGpu, so these tests open the module themselves.
inline Gpu* OpenGpu(int index) {
  static void* const module = dlopen("libdoppio_cuda.so", RTLD_NOW);
  if (module == nullptr) Fail(dlerror());
  return reinterpret_cast<OpenGpuFunction*>(dlsym(module, kOpenGpuSymbol))(index);
}

// Skips aloud where there is no GPU. Name the tests "cuda...", as other GPU tests are named.
class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (const std::string why = WhyUnavailable(kCuda); !why.empty()) GTEST_SKIP() << why;
    gpu().MakeCurrent();
    stream_ = gpu().CreateStream();
  }

  static Gpu& gpu() {
    static Gpu* const gpu = OpenGpu(0);
    return *gpu;
  }
  CudaStream stream() const { return stream_.get(); }

  template <class T>
  std::shared_ptr<void> Upload(const std::vector<T>& values) const {
    std::shared_ptr<void> memory = gpu().Allocate(values.size() * sizeof(T));
    gpu().Upload(memory.get(), values.data(), values.size() * sizeof(T), stream());
    return memory;
  }

  template <class T>
  std::vector<T> Download(const void* memory, size_t count) const {
    std::vector<T> values(count);
    gpu().Download(values.data(), memory, count * sizeof(T), stream());
    return values;
  }

 private:
  std::shared_ptr<CUstream_st> stream_;
};

// A loop's kernel, with the scratch, counters and status word that it runs with.
class GpuLoop final : private KernelResources {
 public:
  GpuLoop(Gpu& gpu, const LoopNest& nest, CudaStream stream) {
    kernel_ = gpu.PrepareLoops({&nest, 1}, *this);
    scratch_ = gpu.Allocate(scratch_bytes_);
    counters_ = gpu.Allocate(counter_bytes_);
    gpu.Zero(counters_.get(), counter_bytes_, stream);
    status_ = gpu.AllocateMapped(sizeof(int32_t));
    status() = 0;
  }

  void Queue(const std::vector<void*>& inputs, const std::vector<void*>& outputs,
             CudaStream stream) const {
    kernel_({inputs.data(), outputs.data(), scratch_.get(), static_cast<uint32_t*>(counters_.get()),
             &status(), stream});
  }
  int32_t& status() const { return *static_cast<int32_t*>(status_.get()); }

 private:
  Device device() const override { return kCuda; }
  int threads() const override { return 1; }
  void ReserveScratch(size_t bytes) override { scratch_bytes_ = bytes; }
  void ReserveCounters(size_t count) override { counter_bytes_ = count * sizeof(uint32_t); }

  size_t scratch_bytes_ = 0;
  size_t counter_bytes_ = 0;
  Kernel kernel_;
  std::shared_ptr<void> scratch_;
  std::shared_ptr<void> counters_;
  std::shared_ptr<void> status_;
};

}  // namespace doppio::test
