// Operators that make their own outputs: one sized from data, and one that is a C++ object.

#include <algorithm>
#include <cmath>

#include "operators.h"

using namespace doppio;

namespace {

void Positives(DynamicCall& call) {
  const Tensor& input = call.input_tensor(0);
  const float* x = input.data<float>();
  const auto is_positive = [](float value) { return value > 0; };
  const int64_t count = std::count_if(x, x + input.size(), is_positive);
  const Tensor y = call.AllocateOutput(0, {DType::kFloat32, {count}});
  std::copy_if(x, x + input.size(), y.data<float>(), is_positive);
}

struct Sample {
  std::vector<float> sorted;
};

void MakeSample(DynamicCall& call) {
  auto sample = std::make_shared<Sample>(Sample{call.input_tensor(0).ToVector<float>()});
  std::erase_if(sample->sorted, [](float value) { return std::isnan(value); });
  std::ranges::sort(sample->sorted);
  call.SetOutput(0, sample);
}

void SampleMedian(DynamicCall& call) {
  const std::vector<float>& sorted = call.input_blob(0).object<Sample>()->sorted;
  Require(!sorted.empty(), "the sample is empty");
  const float median = (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  call.SetOutput(0, Tensor::From<float>({}, {median}));
}

}  // namespace

void RegisterDynamicOperators(Registry& registry) {
  registry.Add(Schema("Positives")
                   .Doc("The elements of X that are above zero, as a vector.")
                   .Input("X", {DType::kFloat32})
                   .Output("Y")
                   .Dynamic());
  registry.AddDynamicKernel("Positives", DeviceType::kCpu, Positives);

  registry.Add(Schema("MakeSample")
                   .Doc("An object that holds the numbers of X.")
                   .Input("X", {DType::kFloat32})
                   .Output("sample")
                   .Dynamic());
  registry.AddDynamicKernel("MakeSample", DeviceType::kCpu, MakeSample);

  registry.Add(Schema("SampleMedian")
                   .Doc("The median of an object from MakeSample.")
                   .Input("sample")
                   .Output("median")
                   .Dynamic());
  registry.AddDynamicKernel("SampleMedian", DeviceType::kCpu, SampleMedian);
}
