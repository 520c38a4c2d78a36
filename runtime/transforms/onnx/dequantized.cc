#include "doppio/runtime/transforms/onnx/dequantized.h"

#include <algorithm>
#include <cmath>
#include <optional>

namespace doppio::onnx {
namespace {

const Deferred* MadeBy(const Value& value, std::string_view type) {
  return value.deferred != nullptr && value.deferred->type == type ? value.deferred.get() : nullptr;
}

bool HoldsBytes(const Value& value) {
  const Tensor& tensor = value.stored.tensor;
  return tensor.defined() && (tensor.dtype() == DType::kUInt8 || tensor.dtype() == DType::kInt8);
}

bool IsOneFloat32(const Value& value) {
  const Tensor& tensor = value.stored.tensor;
  return tensor.defined() && tensor.dtype() == DType::kFloat32 && tensor.size() == 1;
}

// The DequantizeLinear that makes the value, if it has bytes and one pair of parameters.
const Deferred* AsActivation(const Value& value) {
  const Deferred* maker = MadeBy(value, "DequantizeLinear");
  return maker != nullptr && maker->inputs.size() == 3 && IsOneFloat32(maker->inputs[1]) &&
                 HoldsBytes(maker->inputs[2])
             ? maker
             : nullptr;
}

// A weight as its file has it. Only a matrix is ever transposed.
struct QuantizedWeight {
  Value integers;
  Value scale;
  std::optional<Value> zero_point;
  int axis;  // Of the integers; -1 if there is one scale.
  int64_t block_size;
  bool is_transposed;

  int rank() const { return integers.stored.tensor.rank(); }
  Value zero_point_or_none(Node& node) const {
    return zero_point.value_or(node.value_or_none(node.num_inputs()));
  }
  bool is_by_channel(int channels) const {
    return block_size == 0 && (axis < 0 || axis == channels) &&
           scale.stored.tensor.dtype() == DType::kFloat32;
  }
};

std::optional<QuantizedWeight> AsWeight(const Value& value) {
  const Deferred* after = MadeBy(value, "Transpose");
  const Deferred* maker = MadeBy(after != nullptr ? after->inputs[0] : value, "DequantizeLinear");
  if (maker == nullptr) return {};
  const Deferred* before = MadeBy(maker->inputs[0], "Transpose");
  QuantizedWeight w = {before != nullptr ? before->inputs[0] : maker->inputs[0],
                       maker->inputs[1],
                       {},
                       -1,
                       maker->arguments.at("block_size").as<int64_t>(),
                       (before != nullptr) != (after != nullptr)};
  if (maker->inputs.size() > 2) w.zero_point = maker->inputs[2];
  if (!HoldsBytes(w.integers) || !w.scale.stored.tensor.defined() ||
      (before != nullptr && w.block_size > 0))
    return {};
  if (w.scale.stored.tensor.size() == 1) {
    w.block_size = 0;
    return w;
  }
  if (w.scale.stored.tensor.rank() != (w.block_size > 0 ? w.rank() : 1)) return {};
  w.axis = CanonicalAxis(maker->arguments.at("axis").as<int64_t>(), w.rank());
  if (before != nullptr) w.axis = 1 - w.axis;
  return w;
}

void DeferLayer(Node& node, const std::string& type, const Deferred& x, const QuantizedWeight& w,
                Arguments arguments) {
  node.Defer(type,
             {x.inputs[0], x.inputs[1], x.inputs[2], w.integers, w.scale,
              w.zero_point_or_none(node), node.value_or_none(2)},
             std::move(arguments));
}

bool AreEqualConstants(const Value& a, const Value& b) {
  const Tensor& x = a.stored.tensor;
  const Tensor& y = b.stored.tensor;
  return !a.may_be_fed && !b.may_be_fed && a.stored.data_type == b.stored.data_type &&
         x.dtype() == y.dtype() &&
         x.Cast(DType::kFloat32).ToVector<float>() == y.Cast(DType::kFloat32).ToVector<float>();
}

bool HasPositiveScale(const Deferred& x) {
  const float scale = x.inputs[1].stored.tensor.ToVector<float>()[0];
  return !x.inputs[1].may_be_fed && std::isnormal(scale) && scale > 0;
}

}  // namespace

bool IsQuantizedMatrix(const Value& value) {
  const Deferred* maker = MadeBy(value, "DequantizeLinear");
  const Value& integers = maker != nullptr ? maker->inputs[0] : value;
  return HoldsBytes(integers) && integers.stored.tensor.rank() == 2;
}

bool TryQuantizedConv(Node& node, const Arguments& arguments) {
  const Deferred* x = AsActivation(node.value(0));
  const std::optional<QuantizedWeight> w = AsWeight(node.value(1));
  if (x == nullptr || !w || w->is_transposed || !w->is_by_channel(0)) return false;
  DeferLayer(node, "QuantizedConv", *x, *w, arguments);
  return true;
}

bool TryQuantizedProduct(Node& node, bool outputs_first) {
  const std::optional<QuantizedWeight> w = AsWeight(node.value(1));
  if (!w || w->rank() != 2) return false;
  const int outputs = outputs_first != w->is_transposed ? 0 : 1;
  if (node.has_input(2)) {
    const Deferred* maker = MadeBy(node.value(2), "DequantizeLinear");
    const Tensor& bias = (maker != nullptr ? maker->inputs[0] : node.value(2)).stored.tensor;
    if (!bias.defined() || bias.shape() != Shape{w->integers.stored.tensor.shape()[outputs]})
      return false;
  }
  if (const Deferred* x = AsActivation(node.value(0)); x != nullptr && w->is_by_channel(outputs)) {
    DeferLayer(node, "QuantizedMatMul", *x, *w, {{"trans_b", outputs == 0}});
    return true;
  }
  if (w->axis == (w->block_size > 0 ? outputs : 1 - outputs)) return false;
  node.Defer(
      "BlockQuantizedFC",
      {node.value(0), w->integers, w->scale, w->zero_point_or_none(node), node.value_or_none(2)},
      {{"bits", IsFourBits(w->integers.stored.data_type) ? 4 : 8},
       {"block_size", w->block_size},
       {"transposed", outputs == 1}});
  return true;
}

bool TryQuantizedGather(Node& node, int64_t axis) {
  const std::optional<QuantizedWeight> w = AsWeight(node.value(0));
  if (!w || w->rank() != 2 || w->is_transposed || axis != 0 || (w->axis == 0 && w->block_size > 0))
    return false;
  const auto rows = [&](const Value& table) {
    return node.Deferring("Gather", {table, node.value(1)});
  };
  const auto parameter = [&](const Value& part) {
    if (w->axis == 0) return rows(node.Deferring("Reshape", {part}, {{"shape", Ints{-1, 1}}}));
    return w->block_size > 0 ? rows(part) : part;
  };
  std::vector<Value> inputs = {rows(w->integers), parameter(w->scale)};
  if (w->zero_point) inputs.push_back(parameter(*w->zero_point));
  node.Defer("DequantizeLinear", std::move(inputs), {{"axis", -1}, {"block_size", w->block_size}});
  return true;
}

bool TryQuantizedMaxPool(Node& node, const Arguments& arguments) {
  const Deferred* x = AsActivation(node.value(0));
  if (x == nullptr || node.has_output(1) || !HasPositiveScale(*x)) return false;
  const std::string pooled = node.Add("MaxPool", {node.Use(x->inputs[0])}, arguments);
  node.Defer("DequantizeLinear", {{pooled}, x->inputs[1], x->inputs[2]}, x->arguments);
  return true;
}

bool TryToJoinQuantization(Node& node) {
  if (!node.has_input(2) || !IsOneFloat32(node.value(1)) || !HoldsBytes(node.value(2)) ||
      IsFourBits(node.value(2).stored.data_type))
    return false;
  if (const Deferred* x = AsActivation(node.value(0))) {
    if (!HasPositiveScale(*x) || !AreEqualConstants(x->inputs[1], node.value(1)) ||
        !AreEqualConstants(x->inputs[2], node.value(2)))
      return false;
    node.Bind(0, x->inputs[0]);
    return true;
  }
  const Deferred* layer = node.value(0).deferred.get();
  constexpr size_t kInputsWithRealResult = 7;
  if (layer == nullptr || !layer->type.starts_with("Quantized") ||
      layer->inputs.size() != kInputsWithRealResult)
    return false;
  std::vector<Value> inputs = layer->inputs;
  inputs.insert(inputs.end(), {node.value(1), node.value(2)});
  node.Emit("Alias", {node.Use(node.Deferring(layer->type, std::move(inputs), layer->arguments))});
  return true;
}

}  // namespace doppio::onnx
