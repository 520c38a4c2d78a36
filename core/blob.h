#pragma once

#include <memory>
#include <typeinfo>
#include <utility>

#include "doppio/core/error.h"
#include "doppio/core/tensor.h"

namespace doppio {

// What a name in a workspace stands for: a tensor, or an object of any C++ type. Copies share it.
class Blob {
 public:
  Blob() = default;
  Blob(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <class T>
  Blob(std::shared_ptr<T> object) : object_(std::move(object)), type_(&typeid(T)) {}

  bool empty() const { return !is_tensor() && object_ == nullptr; }
  bool is_tensor() const { return tensor_.defined(); }
  template <class T>
  bool holds() const {
    return object_ != nullptr && *type_ == typeid(T);
  }

  const Tensor& tensor() const {
    Require(is_tensor(), "the blob does not hold a tensor");
    return tensor_;
  }
  template <class T>
  std::shared_ptr<T> object() const {
    Require(holds<T>(), "the blob does not hold an object of the type that is asked for");
    return std::static_pointer_cast<T>(object_);
  }

 private:
  Tensor tensor_;
  std::shared_ptr<void> object_;
  const std::type_info* type_ = nullptr;
};

}  // namespace doppio
