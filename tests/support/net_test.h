#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/runtime/runner.h"
#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/errors.h"

namespace doppio::test {

inline Net MakeNet(std::vector<Operator> operators, Strings outputs = {}) {
  return {.operators = std::move(operators), .external_outputs = std::move(outputs)};
}

inline Tensor Vector(const Floats& values) { return Tensor::From({std::ssize(values)}, values); }

inline Tensor Int32s(const std::vector<int32_t>& values) {
  return Tensor::From({std::ssize(values)}, values);
}

inline Tensor Count(int64_t value) { return Tensor::From<int64_t>({1}, {value}); }

inline Tensor Full(const Shape& shape, float value) {
  return Tensor::From(shape, Floats(NumElements(shape), value));
}

// Has a workspace, in which it runs nets on the target.
class NetTest : public TargetTest {
 protected:
  static Runner Load(std::vector<Operator> operators, Strings outputs = {}) {
    return Runner(MakeNet(std::move(operators), std::move(outputs)), options());
  }

  Floats Values(const std::string& name) const { return workspace.Fetch(name).ToVector<float>(); }

  Workspace workspace;
};

}  // namespace doppio::test
