#include "doppio/runtime/io/quantized_arrays.h"

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/exact_int.h"
#include "doppio/runtime/io/place.h"

namespace doppio::io {
namespace {

constexpr const char* kScale = ".scale";
constexpr const char* kZeroPoint = ".zero_point";
constexpr const char* kAxis = ".axis";

std::optional<DType> QuantizedDTypeStoredAs(DType storage) {
  for (const DType dtype : kQuantizedTypes.members()) {
    if (StorageOf(dtype) == storage) return dtype;
  }
  return std::nullopt;
}

// NumPy saves a Python number as float64 or int64, so a parameter may have any dtype.
std::vector<double> Take(NamedTensors& arrays, const std::string& name) {
  return arrays.extract(name).mapped().Cast(DType::kFloat64).ToVector<double>();
}

Quantization TakeQuantization(NamedTensors& arrays, const std::string& name, int rank) {
  Quantization quantization;
  for (const double scale : Take(arrays, name + kScale)) {
    quantization.scales.push_back(static_cast<float>(scale));
  }
  for (const double zero_point : Take(arrays, name + kZeroPoint)) {
    quantization.zero_points.push_back(ExactInt32(zero_point, "the zero point"));
  }
  if (arrays.contains(name + kAxis)) {
    const std::vector<double> axis = Take(arrays, name + kAxis);
    Require(axis.size() == 1, name, kAxis, " must be one integer");
    quantization.axis = CanonicalAxis(ExactInt32(axis.front(), "the axis"), rank);
    if (quantization.zero_points.size() == 1) {
      quantization.zero_points.resize(quantization.scales.size(), +quantization.zero_points[0]);
    }
  } else {
    Require(quantization.scales.size() <= 1, "it has ", quantization.scales.size(), " scales; add ",
            name, kAxis, " to say along which axis");
  }
  return quantization;
}

}  // namespace

void JoinQuantized(NamedTensors& arrays) {
  // A parameter's name sorts after its tensor's, so taking it leaves this iterator valid.
  for (auto& entry : arrays) {
    const std::string& name = entry.first;
    Tensor& tensor = entry.second;
    const std::optional<DType> dtype = QuantizedDTypeStoredAs(tensor.dtype());
    if (!dtype || !arrays.contains(name + kScale)) continue;
    if (!arrays.contains(name + kZeroPoint)) {
      Warn(StrCat("the array '", Escaped(name),
                  "' has a scale but is read as plain integers; to make it quantized, add ", name,
                  kZeroPoint));
      continue;
    }
    At("quantized array '" + Escaped(name) + "'", [&] {
      const TensorSpec spec = {*dtype, tensor.shape(),
                               TakeQuantization(arrays, name, tensor.rank())};
      spec.Validate();
      tensor = tensor.View(spec, tensor.strides());
    });
  }
}

NamedTensors WithQuantizationArrays(const NamedTensors& tensors) {
  NamedTensors arrays = tensors;
  for (const auto& entry : tensors) {
    const std::string& name = entry.first;
    Require(entry.second.defined(), "the tensor '", Escaped(name), "' holds nothing");
    if (!kQuantizedTypes.contains(entry.second.dtype())) continue;
    for (const char* suffix : {kScale, kZeroPoint, kAxis}) {
      Require(!tensors.contains(name + suffix), "the name '", Escaped(name), suffix,
              "' belongs to a parameter of the quantized tensor '", Escaped(name),
              "'; rename that blob");
    }
    const Quantization& quantization = entry.second.quantization();
    const bool has_axis = quantization.axis >= 0;
    const Shape shape = has_axis ? Shape{std::ssize(quantization.scales)} : Shape{};
    arrays[name + kScale] = Tensor::From(shape, quantization.scales);
    arrays[name + kZeroPoint] = Tensor::From(shape, quantization.zero_points);
    if (has_axis) arrays[name + kAxis] = Tensor::From<int32_t>({}, {quantization.axis});
  }
  return arrays;
}

}  // namespace doppio::io
