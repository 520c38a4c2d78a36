#pragma once

#include <cuda_runtime_api.h>

#include <mutex>
#include <string>
#include <unordered_map>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/core/kernel.h"
#include "doppio/core/loop/loop_nest.h"

namespace doppio::cuda {

// Turns loops into kernels for one GPU, which must be current. Threads compile side by side, and
// each distinct source is compiled and loaded once.
class LoopEngine {
 public:
  LoopEngine(int architecture, int multiprocessors)
      : architecture_(architecture), target_{multiprocessors, architecture >= 90 ? 8 : 1} {}

  Kernel Prepare(const LoopNest& nest, KernelResources& resources);

 private:
  struct Entry {
    std::mutex mutex;
    cudaKernel_t kernel = nullptr;
  };

  cudaKernel_t Load(const std::string& source);

  int architecture_;
  Target target_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> loaded_;  // Never unloaded: recordings refer to them.
};

}  // namespace doppio::cuda
