#pragma once

// cuDNN's backend API, which describes everything as a descriptor with attributes.

#include <cudnn_graph.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "doppio/core/device.h"

namespace doppio::cuda {

// Warns once if the library does not load.
bool HasCudnn();
size_t CudnnVersion();
// This thread's handle for the current GPU.
cudnnHandle_t CudnnHandle();

// Copies share the descriptor, which keeps alive those that it refers to.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type);

  template <class T>
  Descriptor& Set(Name name, Type type, const T& value) {
    return SetArray(name, type, 1, &value);
  }
  Descriptor& Set(Name name, int64_t value) { return Set(name, CUDNN_TYPE_INT64, value); }
  Descriptor& Set(Name name, const std::vector<int64_t>& values) {
    return SetArray(name, CUDNN_TYPE_INT64, std::ssize(values), values.data());
  }
  Descriptor& Set(Name name, const Descriptor& part) { return Set(name, std::vector{part}); }
  Descriptor& Set(Name name, const std::vector<Descriptor>& parts);
  Descriptor& SetArray(Name name, Type type, int64_t count, const void* values);

  Descriptor& Finalize();

  template <class T>
  std::vector<T> Get(Name name, Type type, int64_t most) const {
    std::vector<T> values(most);
    values.resize(GetArray(name, type, most, values.data()));
    return values;
  }
  int64_t GetNumber(Name name) const { return Get<int64_t>(name, CUDNN_TYPE_INT64, 1).at(0); }
  std::vector<Descriptor> GetParts(Name name, cudnnBackendDescriptorType_t type,
                                   int64_t most) const;

  // For an execution plan.
  void Execute(const Descriptor& variant_pack, CudaStream stream) const;

 private:
  struct State;

  static std::vector<void*> Handles(const std::vector<Descriptor>& descriptors);
  int64_t GetArray(Name name, Type type, int64_t most, void* values) const;

  std::shared_ptr<State> state_;
};

}  // namespace doppio::cuda
