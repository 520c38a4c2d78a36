// Lists of tensors, as loops collect them and as ONNX's sequences are. They are kept on the host.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dtypes.h"

namespace doppio {
namespace {

// No item is ever written, so lists share them.
struct TensorList {
  std::vector<Tensor> items{};
};

std::shared_ptr<TensorList> ListInput(const DynamicCall& call) {
  Require(call.input_blob(0).holds<TensorList>(),
          "the first input must be a list, as from CreateList");
  return call.input_blob(0).object<TensorList>();
}

// Input 1 or 2, counted from the start. `end` is the first place that is out of range.
int64_t PlaceInList(const DynamicCall& call, int index, int64_t size, int64_t end) {
  if (index >= call.num_inputs()) {
    Require(end > 0, "the list is empty");
    return end - 1;
  }
  Require(call.input(index).size() == 1, "the place must have one element");
  const int64_t place = *call.input_tensor(index).Cast(DType::kInt64).data<int64_t>();
  Require(-size <= place && place < end, "the place ", place, " is out of range for a list of ",
          size);
  return place < 0 ? place + size : place;
}

void CreateList(DynamicCall& call) {
  auto list = std::make_shared<TensorList>();
  for (int i = 0; i < call.num_inputs(); ++i) list->items.push_back(call.input_tensor(i).Clone());
  call.SetOutput(0, list);
}

void AppendToList(DynamicCall& call) {
  const std::shared_ptr<TensorList> list = ListInput(call);
  const Tensor& item = call.input_tensor(1);
  if (!list->items.empty())
    Require(item.spec() == list->items[0].spec(), "the list holds ", list->items[0].spec(),
            ", and cannot take ", item.spec());
  list->items.push_back(item.Clone());
  call.SetOutput(0, list);
}

void InsertInList(DynamicCall& call) {
  auto list = std::make_shared<TensorList>(*ListInput(call));
  const int64_t size = std::ssize(list->items);
  list->items.insert(list->items.begin() + PlaceInList(call, 2, size, size + 1),
                     call.input_tensor(1).Clone());
  call.SetOutput(0, list);
}

void EraseFromList(DynamicCall& call) {
  auto list = std::make_shared<TensorList>(*ListInput(call));
  const int64_t size = std::ssize(list->items);
  list->items.erase(list->items.begin() + PlaceInList(call, 1, size, size));
  call.SetOutput(0, list);
}

void ListItem(DynamicCall& call) {
  const std::vector<Tensor>& items = ListInput(call)->items;
  call.SetOutput(0, items[PlaceInList(call, 1, std::ssize(items), std::ssize(items))].Clone());
}

void JoinItems(DynamicCall& call, std::vector<Tensor> items, int64_t given_axis, bool is_new_axis) {
  Require(!items.empty(), "the list is empty");
  const int axis = CanonicalAxis(given_axis, items[0].rank() + (is_new_axis ? 1 : 0));
  TensorSpec whole;
  int64_t total = 0;
  for (Tensor& item : items) {
    TensorSpec spec = item.spec();
    Require(spec.rank() >= axis + (is_new_axis ? 0 : 1), "the list holds tensors of several ranks");
    if (is_new_axis) spec.shape.insert(spec.shape.begin() + axis, 1);
    item = item.View(spec, {});
    total += std::exchange(spec.shape[axis], 0);
    if (&item == items.data()) whole = spec;
    Require(spec == whole, "the list holds ", items[0].spec(), " and ", item.spec(),
            ", which cannot be joined");
  }
  whole.shape[axis] = total;
  const Tensor y = call.AllocateOutput(0, whole);
  auto* to = static_cast<std::byte*>(y.raw_data());
  const int64_t lines =
      y.size() == 0 ? 0 : NumElements({whole.shape.begin(), whole.shape.begin() + axis});
  for (int64_t line = 0; line < lines; ++line) {
    for (const Tensor& item : items) {
      const size_t bytes = item.bytes() / lines;
      to = std::copy_n(static_cast<const std::byte*>(item.raw_data()) + line * bytes, bytes, to);
    }
  }
}

void StackList(DynamicCall& call) {
  if (!ListInput(call)->items.empty()) return JoinItems(call, ListInput(call)->items, 0, true);
  Shape shape = call.arg<Ints>("shape");
  shape.insert(shape.begin(), 0);
  call.AllocateOutput(0, {DTypeArgOr(call, DType::kFloat32, kUnquantizedTypes), shape});
}

// The views that SplitToList makes, given its second input if it has one.
std::vector<TensorView> Pieces(const OpContext& op, const Strides& strides,
                               const std::optional<Ints>& given) {
  const TensorSpec& x = op.input(0);
  const int axis = CanonicalAxis(op.arg<int64_t>("axis"), x.rank());
  Ints sizes = given.value_or(Ints{1});
  if (!given || op.input(1).rank() == 0) {
    const int64_t each = sizes[0];
    Require(each > 0, "the size of a piece is ", each, ", and must be positive");
    sizes.assign(x.shape[axis] / each, each);
    if (x.shape[axis] % each > 0) sizes.push_back(x.shape[axis] % each);
  }
  std::vector<TensorView> pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    Require(0 <= size && size <= x.shape[axis] - start, "the sizes ", sizes, " do not add up to ",
            x.shape[axis]);
    TensorView& piece =
        pieces.emplace_back(TensorView{x, strides, size == 0 ? 0 : start * strides[axis]});
    piece.spec.shape[axis] = size;
    start += size;
    if (given || op.arg<bool>("keepdims")) continue;
    piece.spec.shape.erase(piece.spec.shape.begin() + axis);
    piece.strides.erase(piece.strides.begin() + axis);
  }
  Require(start == x.shape[axis], "the sizes ", sizes, " do not add up to ", x.shape[axis]);
  return pieces;
}

void SplitToList(DynamicCall& call) {
  const Tensor& x = call.input_tensor(0);
  std::optional<Ints> sizes;
  if (call.num_inputs() > 1) sizes = call.input_tensor(1).Cast(DType::kInt64).ToVector<int64_t>();
  auto list = std::make_shared<TensorList>();
  for (const auto& [spec, strides, offset] : Pieces(call, x.strides(), sizes))
    list->items.push_back(x.View(spec, strides, offset).Clone());
  call.SetOutput(0, list);
}

std::vector<TensorView> OnePiece(const OpContext& op, const Strides& strides) {
  const std::vector<TensorView> pieces =
      Pieces(op, strides, op.num_inputs() > 1 ? std::optional(op.input_values(1)) : std::nullopt);
  const int64_t place = op.arg<int64_t>("place");
  Require(-std::ssize(pieces) <= place && place < std::ssize(pieces), "the place ", place,
          " is out of range for a list of ", pieces.size());
  return {pieces[place < 0 ? place + std::ssize(pieces) : place]};
}

Schema Splitting(std::string type, std::string doc) {
  return Schema(std::move(type))
      .Doc(std::move(doc))
      .Input("X", kUnquantizedTypes)
      .OptionalInput("sizes", kIntegerTypes,
                     "Of the pieces, or as a scalar of each but the last; else 1.")
      .Arg("axis", 0, "The dimension.")
      .Arg("keepdims", true, "If false and there are no sizes, the pieces lack that dimension.");
}

}  // namespace

DOPPIO_OPERATORS(tensor_lists, registry) {
  const auto add = [&](const char* type, const char* doc, DynamicKernel kernel,
                       const std::function<void(Schema&)>& declare) {
    Schema schema(type);
    declare(schema.Doc(doc));
    registry.Add(schema.Dynamic().RunsOn(DeviceType::kCpu));
    registry.AddDynamicKernel(type, DeviceType::kCpu, std::move(kernel));
  };
  const char* const place = "One element; if negative, from the end.";
  add("CreateList", "A list of copies of the inputs, which may be none.", CreateList,
      [](Schema& s) {
        s.OptionalInput("X0", kUnquantizedTypes).InputList("X", kUnquantizedTypes).Output("list");
      });
  add("AppendToList", "Adds a copy of a tensor to a list, which changes.", AppendToList,
      [](Schema& s) {
        s.Input("list")
            .Input("X", kUnquantizedTypes, "Of the dtype and shape of those before it.")
            .Output("same_list");
      });
  add(
      "CopyList", "A new list with the same items.",
      [](DynamicCall& call) { call.SetOutput(0, std::make_shared<TensorList>(*ListInput(call))); },
      [](Schema& s) { s.Input("list").Output("new_list"); });
  add("InsertInList", "A new list with one more item, by default at its end.", InsertInList,
      [&](Schema& s) {
        s.Input("list")
            .Input("X", kUnquantizedTypes)
            .OptionalInput("place", kIntegerTypes, place)
            .Output("new_list");
      });
  add("EraseFromList", "A new list without one item, by default the last.", EraseFromList,
      [&](Schema& s) {
        s.Input("list").OptionalInput("place", kIntegerTypes, place).Output("new_list");
      });
  add("ListItem", "One item of a list, by default the last.", ListItem,
      [&](Schema& s) { s.Input("list").OptionalInput("place", kIntegerTypes, place).Output("Y"); });
  add(
      "ListLength", "The number of items, as an int64 scalar.",
      [](DynamicCall& call) {
        call.SetOutput(0, Tensor::From<int64_t>({}, {std::ssize(ListInput(call)->items)}));
      },
      [](Schema& s) { s.Input("list").Output("length"); });
  add("StackList", "The tensors of a list, along a new first dimension.", StackList, [](Schema& s) {
    s.Input("list")
        .Output("Y")
        .Arg("shape", Ints{}, "If the list is empty, the shape of an item.")
        .OptionalArg("dtype", {ArgumentKind::kInt, ArgumentKind::kString},
                     "If the list is empty, an item's; else float32.");
  });
  add(
      "ConcatList", "Concat, of the tensors of a list.",
      [](DynamicCall& call) {
        JoinItems(call, ListInput(call)->items, call.arg<int64_t>("axis"),
                  call.arg<bool>("add_axis"));
      },
      [](Schema& s) {
        s.Input("list")
            .Output("Y")
            .Arg("axis", 0, "The dimension.")
            .Arg("add_axis", false, "It is a new one.");
      });
  registry.Add(Splitting("SplitToList", "Cuts X along one dimension.")
                   .Output("list")
                   .Dynamic()
                   .RunsOn(DeviceType::kCpu));
  registry.AddDynamicKernel("SplitToList", DeviceType::kCpu, SplitToList);
  registry.Add(Splitting("SplitPiece", "One item of what SplitToList would give, as a view.")
                   .Output("Y")
                   .Arg("place", 0, "If negative, from the end.")
                   .Views(OnePiece));
}

}  // namespace doppio
