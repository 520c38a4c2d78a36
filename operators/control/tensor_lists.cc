// A list in which a loop collects a tensor from each turn. It is kept on the host.

#include <algorithm>
#include <cstddef>

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "doppio/operators/common/dtypes.h"

namespace doppio {
namespace {

struct TensorList {
  TensorSpec item{};
  int64_t size = 0;
  std::vector<std::byte> bytes{};
};

std::shared_ptr<TensorList> ListInput(const DynamicCall& call) {
  Require(call.input_blob(0).holds<TensorList>(), "the first input must come from CreateList");
  return call.input_blob(0).object<TensorList>();
}

void AppendToList(DynamicCall& call) {
  const std::shared_ptr<TensorList> list = ListInput(call);
  const Tensor& item = call.input_tensor(1);
  if (list->size == 0) list->item = item.spec();
  Require(item.spec() == list->item, "the list holds ", list->item, ", and cannot take ",
          item.spec());
  const auto* bytes = static_cast<const std::byte*>(item.raw_data());
  list->bytes.insert(list->bytes.end(), bytes, bytes + item.bytes());
  ++list->size;
  call.SetOutput(0, list);
}

void StackList(DynamicCall& call) {
  const std::shared_ptr<TensorList> list = ListInput(call);
  TensorSpec spec = list->size > 0 ? list->item
                                   : TensorSpec{DTypeArgOr(call, DType::kFloat32, kPlainTypes),
                                                call.arg<Ints>("shape")};
  spec.shape.insert(spec.shape.begin(), list->size);
  std::ranges::copy(list->bytes, static_cast<std::byte*>(call.AllocateOutput(0, spec).raw_data()));
}

}  // namespace

DOPPIO_OPERATORS(tensor_lists, registry) {
  const auto add = [&](Schema schema, DynamicKernel kernel, const char* type) {
    registry.Add(schema.Dynamic().RunsOn(DeviceType::kCpu));
    registry.AddDynamicKernel(type, DeviceType::kCpu, std::move(kernel));
  };
  add(
      Schema("CreateList").Doc("An empty list of tensors, for a loop to append to.").Output("list"),
      [](DynamicCall& call) { call.SetOutput(0, std::make_shared<TensorList>()); }, "CreateList");
  add(Schema("AppendToList")
          .Doc("Adds a copy of a tensor to a list.")
          .Input("list")
          .Input("X", kPlainTypes, "Of the dtype and shape of those before it.")
          .Output("same_list"),
      AppendToList, "AppendToList");
  add(Schema("StackList")
          .Doc("The tensors of a list, along a new first dimension.")
          .Input("list")
          .Output("Y")
          .Arg("shape", Ints{}, "If the list is empty, the shape of an item.")
          .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString},
                       "If the list is empty, an item's; else float32."),
      StackList, "StackList");
}

}  // namespace doppio
