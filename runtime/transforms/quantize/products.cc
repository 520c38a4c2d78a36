#include "doppio/runtime/transforms/quantize/products.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <span>

#include "doppio/core/base/integers.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/transforms/quantize/groups.h"

namespace doppio::quantize {
namespace {

// Integers, and the scale of each run of them.
struct Rounded {
  std::vector<int8_t> steps{};
  Floats scales{};
  double error = 0;
};

double RoundRun(std::span<const float> run, float scale, int lowest, int highest, int8_t* steps) {
  double squares = 0;
  for (const float weight : run) {
    const float step = scale == 0
                           ? 0
                           : std::clamp(std::nearbyint(weight / scale), static_cast<float>(lowest),
                                        static_cast<float>(highest));
    *steps++ = static_cast<int8_t>(step);
    squares += static_cast<double>(step * scale - weight) * (step * scale - weight);
  }
  return squares;
}

// Each row is cut into runs. With four bits a run's largest weight goes near -8, the end that has a
// step to spare, and of a few such scales the best is taken.
Rounded Round(const Tensor& matrix, int bits, int64_t block) {
  const Floats weights = matrix.Cast(DType::kFloat32).ToVector<float>();
  const int64_t depth = matrix.size() / matrix.shape()[0];
  const Floats ends = bits == 8 ? Floats{127} : Floats{-8, -7.5, -7, -8.5};
  const auto [lowest, highest] = bits == 8 ? std::pair(-127, 127) : std::pair(-8, 7);
  Rounded result = {std::vector<int8_t>(weights.size())};
  double signal = 0;
  for (int64_t start = 0, size = 0; start < std::ssize(weights); start += size) {
    size = std::min(block, depth - start % depth);
    const std::span run = std::span(weights).subspan(start, size);
    for (const float weight : run) signal += double{weight} * weight;
    Require(std::isfinite(signal), "its weights hold a NaN or an infinity");
    const float extreme = std::ranges::max(run, {}, [](float weight) { return std::abs(weight); });
    const auto round = [&](float end) {
      return RoundRun(run, (bits == 8 ? std::abs(extreme) : extreme) / end, lowest, highest,
                      &result.steps[start]);
    };
    const float best = ends.size() == 1 ? ends[0] : std::ranges::min(ends, {}, round);
    result.error += round(best);
    result.scales.push_back((bits == 8 ? std::abs(extreme) : extreme) / best);
  }
  result.error = signal == 0 ? 0 : std::sqrt(result.error / signal);
  return result;
}

class WeightRewriter {
 public:
  WeightRewriter(const Net& net, const Workspace& weights, const QuantizeOptions& options)
      : flow_(BlobVersions(net), weights, {}),
        weights_(weights),
        options_(options),
        excluded_(FindExcluded(net, options.exclude)) {}

  QuantizedModel Run() && {
    net() = flow_.net;
    net().operators.clear();
    net().external_outputs = DefaultOutputs(flow_.net);
    std::erase_if(net().external_inputs,
                  [&](const std::string& blob) { return weights_.Has(blob); });
    model_.init_net.name = net().name + "_init";
    for (int op = 0; op < std::ssize(flow_.net.operators); ++op) {
      const Operator& def = flow_.net.operators[op];
      const size_t first = net().operators.size();
      try {
        Translate(op);
      } catch (const Error& error) {
        Fail("cannot quantize operator #", op, " (", def.type, "): ", error.what(),
             "; correct that, or exclude '#", op, "'");
      }
      for (Operator& added : std::span(net().operators).subspan(first))
        std::tie(added.name, added.device) = std::tie(def.name, def.device);
    }
    DropUnreadTransposes();
    for (const BlobVersion& version : BlobVersions(net()).versions) {
      if (version.writer >= 0 || !weights_.Has(version.blob)) continue;
      Require(weights_.Get(version.blob).is_tensor(), "the weight ", Quoted(version.blob),
              " is not a tensor; make it in the net");
      AddWeight(version.blob, weights_.Fetch(version.blob));
    }
    std::ranges::copy(made_, std::back_inserter(net().external_inputs));
    return std::move(model_);
  }

 private:
  struct Stored {
    std::string integers;
    std::string scales;
    double error;
  };

  Net& net() { return model_.net; }
  bool is_dynamic() const { return options_.scheme == QuantizationScheme::kDynamic; }
  std::string Fresh(int op, const char* suffix) {
    return flow_.names.Take(flow_.net.operators[op].outputs[0] + suffix);
  }

  void Translate(int op) {
    const Operator& def = flow_.net.operators[op];
    const auto is_constant = [&](int index, int least_rank) {
      const Tensor& tensor = flow_.input(op, index).constant;
      return tensor.defined() && Widens(tensor) && tensor.rank() >= least_rank && tensor.size() > 0;
    };
    const std::optional<Product> product = AsProduct(flow_, op);
    const bool is_conv = def.type == "Conv" && is_dynamic() && is_constant(1, 3);
    const bool is_table = def.type == "Gather" && def.ArgumentOr<int64_t>("axis") == 0 &&
                          is_constant(0, 2) && flow_.input(op, 0).constant.rank() == 2;
    if (excluded_[op] || !(product || is_conv || is_table)) {
      net().operators.push_back(def);
      const bool multiplies = def.type.starts_with("FC") || def.type.starts_with("Conv") ||
                              def.type.ends_with("MatMul");
      if (excluded_[op] || multiplies)
        model_.float_operators.push_back(
            {op, excluded_[op] ? "it is excluded"
                               : "it has no constant weights in a form that this scheme takes"});
    } else if (is_table) {
      AddTable(op);
    } else if (is_conv) {
      Arguments arguments = def.arguments;
      for (const char* hint :
           {"algo", "convolution_transform_strategy", "no_bias", "no_gradient_to_input"})
        arguments.erase(hint);
      AddOnBytes(op, "QuantizedConv", def.inputs[0], flow_.input(op, 1).constant, arguments);
    } else {
      AddProduct(op, *product);
    }
  }

  static bool Widens(const Tensor& tensor) {
    return kFloatTypes.contains(tensor.dtype()) && tensor.dtype() != DType::kFloat64;
  }

  void AddProduct(int op, const Product& product) {
    const Operator& def = flow_.net.operators[op];
    const std::string x =
        product.axis == 1 ? net().Add("Flatten", {def.inputs[0]}, {Fresh(op, "_rows")}).outputs[0]
                          : def.inputs[0];
    if (is_dynamic())
      return AddOnBytes(op, "QuantizedMatMul", x, product.weights, {{"trans_b", 1}});
    const Stored& w = Store(flow_.input(op, 1).blob, product.weights, 4);
    Strings inputs = {x, w.integers, w.scales};
    if (def.inputs.size() > 2) inputs.insert(inputs.end(), {None(), def.inputs[2]});
    Report(op,
           net()
               .Add("BlockQuantizedFC", inputs, def.outputs,
                    {{"bits", 4}, {"block_size", options_.block_size}, {"packed", true}})
               .type,
           w);
  }

  void AddOnBytes(int op, const std::string& type, const std::string& x, const Tensor& weights,
                  const Arguments& arguments) {
    const Operator& def = flow_.net.operators[op];
    const Stored& w = Store(flow_.input(op, 1).blob, weights, 8);
    Strings inputs = net()
                         .Add("DynamicQuantizeLinear", {x},
                              {Fresh(op, "_bytes"), Fresh(op, "_scale"), Fresh(op, "_zero")})
                         .outputs;
    inputs.insert(inputs.end(), {w.integers, w.scales});
    if (def.inputs.size() > 2)
      inputs.insert(
          inputs.end(),
          {None(),
           std::string(net().Add("Widen", {def.inputs[2]}, {Fresh(op, "_bias")}).outputs[0])});
    EndLike(op, type, inputs, arguments, flow_.input(op, 0).blob,
            weights.dtype() != DType::kFloat32);
    Report(op, type, w);
  }

  void AddTable(int op) {
    const Operator& def = flow_.net.operators[op];
    const Tensor& table = flow_.input(op, 0).constant;
    const Stored& w = Store(def.inputs[0], table, 8);
    const auto rows = [&](const std::string& of) {
      return net()
          .Add("Gather", {of, def.inputs[1]}, {Fresh(op, "_rows")}, def.arguments)
          .outputs[0];
    };
    const Strings picked = {rows(w.integers), rows(w.scales)};
    const std::string real = table.dtype() == DType::kFloat32 ? def.outputs[0] : Fresh(op, "_wide");
    net().Add("DequantizeLinear", picked, {real});
    if (real != def.outputs[0])
      net().Add("Cast", {real}, def.outputs, {{"to", std::string(Name(table.dtype()))}});
    Report(op, "Gather", w);
  }

  void EndLike(int op, const std::string& type, const Strings& inputs, const Arguments& arguments,
               const std::string& like, bool may_be_half) {
    const Strings& outputs = flow_.net.operators[op].outputs;
    const std::string real = may_be_half ? Fresh(op, "_wide") : outputs[0];
    net().Add(type, inputs, {real}, arguments);
    if (may_be_half) net().Add("CastLike", {real, like}, outputs);
  }

  void Report(int op, std::string type, const Stored& w) {
    model_.layers.push_back({std::move(type), flow_.net.operators[op].outputs[0], {}, w.error});
  }

  const std::string& None() {
    if (none_.empty()) AddWeight(none_ = flow_.names.Take("none"), Tensor({DType::kInt64, {0}}));
    return none_;
  }

  // A table and a product that share their weights share the integers too.
  const Stored& Store(const std::string& blob, const Tensor& weights, int bits) {
    const auto [entry, is_new] = stored_.try_emplace({weights.raw_data(), weights.strides(), bits});
    if (!is_new) return entry->second;
    const int64_t outputs = weights.shape()[0];
    const int64_t depth = weights.size() / outputs;
    const Rounded rounded = Round(weights, bits, bits == 8 ? depth : options_.block_size);
    const Stored& w = entry->second = {flow_.names.Take(StrCat(blob, "_int", bits)),
                                       flow_.names.Take(blob + "_scales"), rounded.error};
    AddWeight(w.scales,
              Tensor::From({outputs, std::ssize(rounded.scales) / outputs}, rounded.scales));
    const Shape shape = bits == 8 ? weights.shape() : Shape{outputs, DivideUp(depth, 2)};
    std::string bytes(NumElements(shape), '\0');
    for (int64_t i = 0; i < weights.size(); ++i) {
      char& byte = bits == 8 ? bytes[i] : bytes[i / depth * shape[1] + i % depth / 2];
      byte = static_cast<char>(bits == 8 ? rounded.steps[i]
                                         : byte | (rounded.steps[i] + 8) << (i % depth % 2 * 4));
    }
    model_.init_net.Add("GivenTensorByteStringToUInt8Fill", {}, {w.integers},
                        {{"shape", shape}, {"values", Strings{std::move(bytes)}}});
    if (bits == 8) model_.init_net.Add("BitCast", {w.integers}, {w.integers}, {{"to", "int8"}});
    made_.push_back(w.integers);
    return w;
  }

  void AddWeight(const std::string& blob, const Tensor& tensor) {
    model_.init_net.Add("SharedConstant", {}, {blob},
                        {{"value", tensor}, {"dtype", std::string(Name(tensor.dtype()))}});
    made_.push_back(blob);
  }

  void DropUnreadTransposes() {
    const BlobVersions history(net());
    std::vector<Operator> kept;
    for (size_t op = 0; op < net().operators.size(); ++op) {
      const Operator& def = net().operators[op];
      const bool is_unread = def.type == "Transpose" &&
                             history.versions[history.writes[op][0]].readers.empty() &&
                             std::ranges::count(net().external_outputs, def.outputs[0]) == 0;
      if (!is_unread) kept.push_back(def);
    }
    net().operators = std::move(kept);
  }

  Dataflow flow_;
  const Workspace& weights_;
  const QuantizeOptions& options_;
  std::vector<bool> excluded_;
  QuantizedModel model_;
  std::map<std::tuple<const void*, Strides, int>, Stored> stored_;
  Strings made_;
  std::string none_;
};

}  // namespace

std::optional<Product> AsProduct(const Dataflow& flow, int op) {
  const Operator& def = flow.net.operators[op];
  const bool is_layer = def.type == "FC" || def.type == "FCTransposed";
  if (!is_layer && def.type != "MatMul" && def.type != "BatchMatMul") return {};
  bool outputs_first = def.type == "FC" || def.ArgumentOr<bool>("trans_b");
  const Version* matrix = &flow.input(op, 1);
  if (matrix->writer >= 0 && flow.net.operators[matrix->writer].type == "Transpose" &&
      flow.net.operators[matrix->writer].ArgumentOr<Ints>("axes") != Ints{0, 1}) {
    matrix = &flow.input(matrix->writer, 0);
    outputs_first = !outputs_first;
  }
  const Tensor& w = matrix->constant;
  const int64_t axis =
      def.type == "BatchMatMul" ? -1 : def.ArgumentOr<int64_t>(is_layer ? "axis" : "axis_a", 1);
  if (!w.defined() || w.rank() != 2 || w.size() == 0 || !kFloatTypes.contains(w.dtype()) ||
      w.dtype() == DType::kFloat64 || def.ArgumentOr<bool>("trans_a") ||
      def.ArgumentOr<int64_t>(is_layer ? "axis_w" : "axis_b", 1) != 1 ||
      (axis != 1 && (axis != -1 || def.type == "MatMul"))) {
    return {};
  }
  return Product{outputs_first ? w
                               : w.View({w.dtype(), {w.shape()[1], w.shape()[0]}},
                                        {w.strides()[1], w.strides()[0]}),
                 axis};
}

Net WithProductsAsFC(Dataflow& flow, const std::vector<bool>& excluded, Workspace& weights) {
  Net net = flow.net;
  for (int op = 0; op < std::ssize(net.operators); ++op) {
    Operator& def = net.operators[op];
    const std::optional<Product> product =
        excluded[op] || def.type == "FC" ? std::nullopt : AsProduct(flow, op);
    if (!product) continue;
    def.type = "FC";
    def.arguments = {{"axis", product->axis}};
    weights.Feed(def.inputs[1] = flow.names.Take(def.inputs[1] + "_rows"), product->weights);
  }
  return net;
}

QuantizedModel QuantizeWeights(const Net& net, const Workspace& weights,
                               const QuantizeOptions& options) {
  Require(options.block_size >= 16 && options.block_size % 16 == 0, "the block size is ",
          options.block_size, ", and must be a multiple of 16");
  const Runner checked(net, {.device = kCpu});
  return WeightRewriter(net, weights, options).Run();
}

}  // namespace doppio::quantize
