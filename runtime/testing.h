#pragma once

// Checks an operator against its author's reference. It needs no test framework:
//
//   CheckOperator("Lerp", {RandomTensor({3, 67}), RandomTensor({67})},
//                 Elementwise([](float a, float b) { return a + 0.25F * (b - a); }),
//                 {.arguments = {{"weight", 0.25F}}});

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/core/tensor.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/runner.h"

namespace doppio {

using Tensors = std::vector<Tensor>;
// Computes the expected outputs from inputs that are contiguous and on the host.
using Reference = std::function<Tensors(const Tensors& inputs)>;

// A float matches if abs(actual - expected) <= absolute + relative * abs(expected). NaN matches
// only NaN, and an infinity only itself. Everything else always matches exactly.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  bool signed_zeros = false;  // Whether 0 differs from -0.
};

struct CheckOptions {
  Arguments arguments{};
  Tolerance tolerance{};
  std::string engine{};
  // Whether a gradient, if the operator has one, is held to the slopes of its outputs.
  bool gradients = true;
};

namespace detail {

inline bool Matches(int64_t actual, int64_t expected, const Tolerance&) {
  return actual == expected;
}

inline bool Matches(double actual, double expected, const Tolerance& tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  if (actual == expected) {
    return !tolerance.signed_zeros || std::signbit(actual) == std::signbit(expected);
  }
  return std::isfinite(expected) &&
         std::abs(actual - expected) <=
             tolerance.absolute + tolerance.relative * std::abs(expected);
}

inline Shape IndexAt(int64_t position, Shape shape) {
  for (size_t d = shape.size(); d-- > 0;) position /= std::exchange(shape[d], position % shape[d]);
  return shape;
}

// The elements, or a quantized tensor's stored integers, as T.
template <class T>
std::vector<T> ElementsAs(const Tensor& tensor) {
  const Tensor host = tensor.To(kCpu);
  const Tensor stored = host.View({Unquantized(host.dtype()), host.shape()}, host.strides());
  return stored.Cast(DTypeOf<T>()).template ToVector<T>();
}

template <class T>
std::string FirstDifference(const Tensor& actual, const Tensor& expected,
                            const Tolerance& tolerance) {
  const std::vector<T> got = ElementsAs<T>(actual);
  const std::vector<T> wanted = ElementsAs<T>(expected);
  const int digits = actual.dtype() == DType::kFloat64 ? std::numeric_limits<double>::max_digits10
                                                       : std::numeric_limits<float>::max_digits10;
  for (int64_t i = 0; i < std::ssize(got); ++i) {
    if (Matches(got[i], wanted[i], tolerance)) continue;
    return StrCat("element ", IndexAt(i, actual.shape()), " is ", std::setprecision(digits), got[i],
                  ", and should be ", wanted[i]);
  }
  return "";
}

// The element of `tensor` that NumPy's broadcasting puts at `index`.
template <class T>
T BroadcastElement(const Tensor& tensor, const Shape& index) {
  int64_t offset = 0;
  for (int d = 0; d < tensor.rank(); ++d) {
    if (tensor.shape()[d] != 1) offset += index.end()[d - tensor.rank()] * tensor.strides()[d];
  }
  return tensor.data<T>()[offset];
}

template <class... T>
std::tuple<T...> AsTuple(std::tuple<T...> values) {
  return values;
}
template <class T>
std::tuple<T> AsTuple(T value) {
  return {value};
}

template <class Out, class... In>
Tensors MapElements(const std::function<Out(In...)>& function, const Tensors& inputs) {
  Require(inputs.size() == sizeof...(In), "the reference takes ", sizeof...(In),
          " inputs, and is given ", inputs.size());
  Shape shape;
  for (const Tensor& input : inputs) shape = BroadcastShapes(shape, input.shape());
  const auto allocate = [&]<class... T>(T...) { return Tensors{Tensor({DTypeOf<T>(), shape})...}; };
  Tensors outputs = std::apply(allocate, AsTuple(Out{}));
  for (int64_t i = 0; i < NumElements(shape); ++i) {
    const Shape index = IndexAt(i, shape);
    auto input = inputs.begin();
    const std::tuple arguments{BroadcastElement<std::decay_t<In>>(*input++, index)...};
    auto output = outputs.begin();
    const auto store = [&]<class... T>(T... values) { ((output++->data<T>()[i] = values), ...); };
    std::apply(store, AsTuple(std::apply(function, arguments)));
  }
  return outputs;
}

}  // namespace detail

// How `actual` first differs from `expected`, or "" if it does not.
inline std::string Difference(const Tensor& actual, const Tensor& expected,
                              const Tolerance& tolerance = {}) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return StrCat("it is ", actual.spec(), ", and should be ", expected.spec());
  }
  if (actual.quantization() != expected.quantization()) {
    return "its scales, zero points or their axis are not those expected";
  }
  return kFloatTypes.contains(actual.dtype())
             ? detail::FirstDifference<double>(actual, expected, tolerance)
             : detail::FirstDifference<int64_t>(actual, expected, tolerance);
}

// Elements drawn evenly from `low` to `high` and cast to `dtype`. Each call gives new ones, and
// each run of the program the same.
inline Tensor RandomTensor(const Shape& shape, DType dtype = DType::kFloat32, double low = -4,
                           double high = 4) {
  thread_local std::mt19937_64 generator;
  std::uniform_real_distribution<double> distribution(low, high);
  std::vector<double> values(NumElements(shape));
  for (double& value : values) value = distribution(generator);
  return Tensor::From(shape, values).Cast(dtype);
}

// The reference of a pointwise operator, from a function of one element of each input, which
// broadcast as in NumPy. It returns one element, or a std::tuple for several outputs.
template <class Function>
Reference Elementwise(Function function) {
  return [typed = std::function(std::move(function))](const Tensors& inputs) {
    return detail::MapElements(typed, inputs);
  };
}

// Runs one operator and fetches its outputs. Its inputs are named X0, X1..., its outputs Y0, Y1...
inline Tensors RunOperator(Operator op, const Tensors& inputs, size_t num_outputs,
                           const Options& options = {}) {
  Workspace workspace;
  for (const Tensor& input : inputs) {
    workspace.Feed(op.inputs.emplace_back(StrCat("X", op.inputs.size())), input);
  }
  while (op.outputs.size() < num_outputs) op.outputs.push_back(StrCat("Y", op.outputs.size()));
  Runner({.operators = {op}, .external_outputs = op.outputs}, options).Run(workspace);
  Tensors outputs;
  for (const std::string& name : op.outputs) outputs.push_back(workspace.Fetch(name));
  return outputs;
}

namespace detail {

// The gradients of the sum of `weights` times an output, for the inputs that have one.
inline std::map<size_t, std::vector<double>> GradientsOf(Operator op, const Tensors& inputs,
                                                         size_t num_outputs, size_t output,
                                                         const Tensor& weights, Device device) {
  Workspace workspace;
  for (const Tensor& input : inputs)
    workspace.Feed(op.inputs.emplace_back(StrCat("X", op.inputs.size())), input);
  while (op.outputs.size() < num_outputs) op.outputs.push_back(StrCat("Y", op.outputs.size()));
  workspace.Feed("weights", weights);
  Net net = {.operators = {op}, .external_outputs = op.outputs};
  Gradients gradients;
  try {
    gradients = AddGradients(net, op.outputs[output], {.loss_gradient = "weights"});
    Runner(net, {.device = device}).Run(workspace);
  } catch (const Error& error) {
    const std::string_view message = error.what();
    if (message.find("no gradient") == message.npos &&
        message.find("depends on no") == message.npos)
      throw;
    return {};
  }
  std::map<size_t, std::vector<double>> result;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto found = gradients.find(op.inputs[i]);
    if (found == gradients.end() || !kFloatTypes.contains(inputs[i].dtype())) continue;
    const auto& [values, indices] = found->second;
    std::vector<double>& dense = result[i] = ElementsAs<double>(workspace.Fetch(values));
    if (indices.empty()) continue;
    const std::vector<double> sparse = std::exchange(dense, std::vector<double>(inputs[i].size()));
    const std::vector<int64_t> rows = ElementsAs<int64_t>(workspace.Fetch(indices));
    for (size_t k = 0; k < sparse.size(); ++k) {
      const size_t width = sparse.size() / rows.size();
      dense[rows[k / width] * width + k % width] += sparse[k];
    }
  }
  return result;
}

// Where the gradient of one element may lie: between the slopes on its two sides, which differ at a
// kink, give or take the error of the outputs. `run` gives the output for other elements.
inline std::pair<double, double> SlopesAt(
    const std::vector<double>& x, size_t at, const std::vector<double>& weights,
    const Tolerance& tolerance,
    const std::function<std::vector<double>(const std::vector<double>&)>& run) {
  constexpr double kRounding = 4 * std::numeric_limits<float>::epsilon();
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> y = run(x);
  std::pair range = {kInfinity, -kInfinity};
  for (const double direction : {-1, 1}) {
    std::vector<double> moved = x;
    moved[at] = static_cast<float>(x[at] + direction * std::max(std::abs(x[at]), 1.0) / 256);
    const std::vector<double> other = run(moved);
    if (other.size() != y.size()) return {-kInfinity, kInfinity};
    double rise = 0;
    double noise = 0;
    double squares = 0;  // A change that rounding hides may lie in any output.
    for (size_t i = 0; i < y.size(); ++i) {
      if (std::isfinite(y[i])) squares += std::pow(weights[i] * std::max(std::abs(y[i]), 1.0), 2);
      if (Matches(other[i], y[i], {})) continue;
      rise += weights[i] * (other[i] - y[i]);
      noise +=
          std::abs(weights[i]) *
          (tolerance.absolute + (kRounding + tolerance.relative) * std::max(std::abs(y[i]), 1.0) +
           std::abs(other[i] - y[i]) / 100);
    }
    const double step = moved[at] - x[at];
    if (!std::isfinite(rise / step)) return {-kInfinity, kInfinity};
    noise = (noise + kRounding * (1 + std::sqrt(squares))) / std::abs(step);
    range = {std::min(range.first, rise / step - noise),
             std::max(range.second, rise / step + noise)};
  }
  return range;
}

inline void CheckGradients(const Operator& op, const Tensors& inputs, const Tensors& outputs,
                           const Tolerance& tolerance, const std::vector<Device>& devices) {
  constexpr size_t kSamples = 12;
  const auto is_wide = [](const Tensor& tensor) {
    return tensor.dtype() == DType::kFloat32 || tensor.dtype() == DType::kFloat64;
  };
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!is_wide(outputs[k])) continue;
    const Tensor weights = RandomTensor(outputs[k].shape(), outputs[k].dtype());
    for (const Device device : devices) {
      for (const auto& [i, gradient] :
           GradientsOf(op, inputs, outputs.size(), k, weights, device)) {
        const auto run = [&, input = i](const std::vector<double>& values) {
          Tensors moved = inputs;
          moved[input] = Tensor::From(inputs[input].shape(), values).Cast(inputs[input].dtype());
          return ElementsAs<double>(RunOperator(op, moved, outputs.size())[k]);
        };
        for (size_t at = 0; is_wide(inputs[i]) && at < gradient.size();
             at += gradient.size() / kSamples + 1) {
          const auto [least, most] = SlopesAt(ElementsAs<double>(inputs[i]), at,
                                              ElementsAs<double>(weights), tolerance, run);
          Require(std::isinf(most) || (least <= gradient[at] && gradient[at] <= most), op.type,
                  " on ", device, ", the gradient from output ", k, " to input ", i, ": element ",
                  IndexAt(static_cast<int64_t>(at), inputs[i].shape()), " is ", gradient[at],
                  ", and should be between ", least, " and ", most);
        }
      }
    }
  }
}

}  // namespace detail

// Runs the operator on the CPU and, if there is one, on the GPU, optimized and not, and then its
// gradient, which must match finite differences at a sample of the elements. Throws an Error that
// names the device, the element and both values. Returns the devices that it ran on.
inline std::vector<Device> CheckOperator(const std::string& type, const Tensors& inputs,
                                         const Reference& reference,
                                         const CheckOptions& check = {}) {
  Tensors copies;
  for (const Tensor& input : inputs) copies.push_back(input.To(kCpu).Clone());
  const Tensors expected = reference(copies);
  Require(!expected.empty(), "the reference of ", type, " gives no output to check");
  const Operator op = {.type = type, .arguments = check.arguments, .engine = check.engine};
  std::vector<Device> devices = {kCpu};
  if (WhyUnavailable(kCuda).empty()) devices.push_back(kCuda);
  for (const Device device : devices) {
    for (const bool optimize : {true, false}) {
      const Tensors actual =
          RunOperator(op, inputs, expected.size(), {.device = device, .optimize = optimize});
      for (size_t i = 0; i < expected.size(); ++i) {
        const std::string difference = Difference(actual[i], expected[i], check.tolerance);
        Require(difference.empty(), type, " on ", device, optimize ? "" : ", not optimized",
                ", output ", i, ": ", difference);
      }
    }
  }
  if (check.gradients) detail::CheckGradients(op, inputs, expected, check.tolerance, devices);
  return devices;
}

}  // namespace doppio
