// Holds each operator of the plug-in to a plain reference, on the CPU and on any GPU.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/testing.h"

using namespace doppio;

static void CheckHuber() {
  const auto huber = [](float prediction, float target) {
    const float error = prediction - target;
    if (std::abs(error) <= 2) return std::tuple(error * error / 2, error);
    return std::tuple(2 * (std::abs(error) - 1), std::copysign(2.0F, error));
  };
  CheckOperator("Huber", {RandomTensor({5, 67}), RandomTensor({67})}, Elementwise(huber),
                {.arguments = {{"delta", 2.0F}}, .tolerance = {.relative = 1e-6}});
}

static void CheckCenter() {
  const auto center = [](const Tensors& inputs) {
    double mean = 0;
    for (const double x : inputs[0].ToVector<float>()) mean += x / inputs[0].size();
    return Elementwise([mean](float x) { return static_cast<float>(x - mean); })(inputs);
  };
  for (const Shape& shape : {Shape{0}, Shape{3, 5}, Shape{300001}}) {
    const std::vector<Device> devices =
        CheckOperator("Center", {RandomTensor(shape, DType::kFloat32, 1, 4)}, center,
                      {.tolerance = {.absolute = 1e-6}});
    for (const Device device : devices) std::cout << StrCat("Center ", shape, " on ", device, '\n');
  }
}

static void CheckTheRest() {
  const Tensor x = Tensor::From<float>({2, 2}, {-1, 2, 0, 3});
  const auto gives = [](const Tensor& y) { return [y](const Tensors&) { return Tensors{y}; }; };
  const auto row = [](const Floats& values) { return Tensor::From({std::ssize(values)}, values); };
  CheckOperator("ScaleRows", {row({3, -3}), row({1, 2})}, gives(row({1, -2})),
                {.tolerance = {.relative = 1e-5}});
  CheckOperator("Rise", {row({1, 4, 2})}, gives(row({3, -2, 0})));
  CheckOperator("Positives", {x}, gives(Tensor::From<float>({2}, {2, 3})));
  CheckOperator("CountElements", {x}, gives(Tensor::From<int64_t>({}, {4})));
  CheckOperator("Tanh", {RandomTensor({99})}, Elementwise([](float v) { return std::tanh(v); }),
                {.tolerance = {.absolute = 0.025}, .engine = "PADE"});
}

int main(int argc, char** argv) try {
  Require(argc == 2, "usage: my_operators_test PLUGIN");
  LoadPlugin(argv[1]);
  CheckHuber();
  CheckCenter();
  CheckTheRest();
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
