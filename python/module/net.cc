// Nets and operators as data, their files, and their schemas.

#include "doppio/core/net.h"

#include "dlpack.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/graph/bindings.h"
#include "doppio/runtime/runner.h"
#include "gil.h"

namespace doppio::python {
namespace {

using NetPointer = ArgumentValue::NetPointer;
using Path = std::filesystem::path;

std::string_view ViewOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
std::string BytesOf(nb::handle item) { return std::string(ViewOf(nb::cast<nb::bytes>(item))); }
NetPointer NetOf(nb::handle item) { return std::make_shared<Net>(nb::cast<const Net&>(item)); }
// A net is plain data, which a later write to the caller's array must not change.
Tensor TensorOf(nb::handle item) { return Import(item).To(kCpu).Clone(); }

template <class T>
std::vector<T> ListOf(nb::handle items, T (*convert)(nb::handle)) {
  std::vector<T> list;
  for (const nb::handle item : items) list.push_back(convert(item));
  return list;
}

ArgumentValue FromPython(ArgumentKind kind, nb::handle value) {
  switch (kind) {
    case ArgumentKind::kInt: return nb::cast<int64_t>(value);
    case ArgumentKind::kFloat: return nb::cast<double>(value);
    case ArgumentKind::kString: return BytesOf(value);
    case ArgumentKind::kInts: return Import(value).ToVector<int64_t>();
    case ArgumentKind::kFloats: return Import(value).ToVector<float>();
    case ArgumentKind::kStrings: return ListOf(value, BytesOf);
    case ArgumentKind::kTensor: return TensorOf(value);
    case ArgumentKind::kTensors: return ListOf(value, TensorOf);
    case ArgumentKind::kNet: return NetOf(value);
    case ArgumentKind::kNets: return ListOf(value, NetOf);
    default: return {};
  }
}

// Large values are lent, read-only, not copied.
struct ToPython {
  const ArgumentValue& owner;

  Tensor Lent(const void* data, const TensorSpec& spec, Strides strides = {}) const {
    return Tensor::Borrow(data, spec, kCpu, std::move(strides),
                          std::make_shared<ArgumentValue>(owner));
  }

  nb::object operator()(std::monostate /*empty list*/) const { return nb::list(); }
  nb::object operator()(int64_t number) const { return nb::int_(number); }
  nb::object operator()(float number) const { return nb::float_(number); }
  nb::object operator()(const std::string& s) const { return nb::bytes(s.data(), s.size()); }
  nb::object operator()(const NetPointer& net) const { return nb::cast(Net(*net)); }
  nb::object operator()(const Tensor& tensor) const {
    return nb::cast(Array{Lent(tensor.raw_data(), tensor.spec(), tensor.strides())});
  }
  nb::object operator()(const Floats& list) const {
    return ToNumpy(Lent(list.data(), {DType::kFloat32, {std::ssize(list)}}));
  }
  template <class T>
  nb::object operator()(const std::vector<T>& items) const {
    nb::list list;
    for (const T& item : items) list.append((*this)(item));
    return list;
  }
};

nb::object ValueOf(const ArgumentValue& value) {
  return std::visit(ToPython{value}, value.variant());
}

template <class T>
void BindDevice(nb::class_<T>& type) {
  type.def_prop_rw(
      "device",
      [](const T& of) { return of.device ? std::optional(StrCat(*of.device)) : std::nullopt; },
      [](T& of, std::optional<std::string_view> name) {
        of.device = name ? std::optional(ParseDevice(*name)) : std::nullopt;
      });
}

void BindOperator(nb::module_& module) {
  nb::enum_<ArgumentKind>(module, "Kind")
      .value("EMPTY_LIST", ArgumentKind::kEmptyList)
      .value("INT", ArgumentKind::kInt)
      .value("FLOAT", ArgumentKind::kFloat)
      .value("STRING", ArgumentKind::kString)
      .value("INTS", ArgumentKind::kInts)
      .value("FLOATS", ArgumentKind::kFloats)
      .value("STRINGS", ArgumentKind::kStrings)
      .value("TENSOR", ArgumentKind::kTensor)
      .value("TENSORS", ArgumentKind::kTensors)
      .value("NET", ArgumentKind::kNet)
      .value("NETS", ArgumentKind::kNets);
  nb::class_<Operator> type(module, "Operator");
  type.def(nb::init<std::string, Strings, Strings>())
      .def_ro("type", &Operator::type)
      .def_ro("inputs", &Operator::inputs)
      .def_ro("outputs", &Operator::outputs)
      .def_rw("engine", &Operator::engine)
      .def_rw("name", &Operator::name)
      .def("set_argument", [](Operator& op, const std::string& name, ArgumentKind kind,
                              nb::handle value) { op.arguments[name] = FromPython(kind, value); })
      .def("arguments", [](const Operator& op) {
        std::vector<std::pair<std::string, nb::object>> arguments;
        arguments.reserve(op.arguments.size());
        for (const auto& [name, value] : op.arguments) arguments.emplace_back(name, ValueOf(value));
        return arguments;
      });
  BindDevice(type);
}

void BindSignature(nb::module_& module) {
  using Signature = OperatorSignature;
  using Count = Signature::Count;
  nb::class_<Signature::Port>(module, "Port")
      .def_ro("name", &Signature::Port::name)
      .def_prop_ro("is_optional", [](Signature::Port& p) { return p.count == Count::kOptional; })
      .def_prop_ro("is_list", [](Signature::Port& p) { return p.count == Count::kList; });
  nb::class_<Signature::Arg>(module, "Arg")
      .def_ro("name", &Signature::Arg::name)
      .def_ro("kinds", &Signature::Arg::kinds)
      .def_ro("required", &Signature::Arg::required)
      .def_prop_ro("default", [](const Signature::Arg& arg) {
        return arg.default_value ? ValueOf(*arg.default_value) : nb::none();
      });
  nb::class_<Signature>(module, "Signature")
      .def_ro("inputs", &Signature::inputs)
      .def_ro("outputs", &Signature::outputs)
      .def_ro("args", &Signature::args);
  module.def("signature", SignatureOf);
}

void BindFiles(nb::module_& module) {
  const auto pair = [](Model model) {
    return std::pair(std::move(model.net), std::move(model.init_net));
  };
  module.def("load_model",
             [=](const Path& file) { return pair(WithoutGil([&] { return LoadModel(file); })); });
  module.def("parse_onnx", [=](const nb::bytes& bytes) {
    return pair(WithoutGil([view = ViewOf(bytes)] { return ParseOnnx(view); }));
  });
  module.def("load_tensor",
             [](const Path& file) { return Array{WithoutGil([&] { return LoadTensor(file); })}; });
  module.def(
      "load_tensors",
      [](const Path& file, const std::optional<Net>& reader) {
        const NamedTensors tensors = WithoutGil([&] {
          if (!reader) return LoadTensors(file);
          WeightNames names;
          names.AddOther(*reader);
          return LoadTensors(file, names.used());
        });
        std::map<std::string, Array> arrays;
        for (const auto& [name, tensor] : tensors) arrays.emplace(name, Array{tensor});
        return arrays;
      },
      nb::arg(), nb::arg().none());
  module.def("save_tensor", [](nb::handle value, const Path& file) {
    WithoutGil([&, tensor = Import(value)] { SaveTensor(tensor, file); });
  });
  module.def("save_tensors", [](const nb::dict& values, const Path& file) {
    NamedTensors tensors;
    for (const auto& [name, value] : values) tensors[nb::cast<std::string>(name)] = Import(value);
    WithoutGil([&] { SaveTensors(tensors, file); });
  });
  module.def("load_net",
             [](const Path& file) { return WithoutGil([&] { return LoadNet(file); }); });
  module.def("parse_net", [](const nb::bytes& bytes) {
    return WithoutGil([view = ViewOf(bytes)] { return ParseNet(view); });
  });
}

}  // namespace

// Another thread may change a net as soon as the GIL is released, so what works on one has a copy.
void BindNet(nb::module_& module) {
  BindOperator(module);
  BindSignature(module);
  nb::class_<Net> type(module, "Net");
  type.def(nb::init<>())
      .def(nb::init<const Net&>())
      .def_rw("name", &Net::name)
      .def_rw("inputs", &Net::external_inputs)
      .def_rw("outputs", &Net::external_outputs)
      .def("operators", [](const Net& net) { return net.operators; })
      .def("append", [](Net& net, const Operator& op) { net.operators.push_back(op); })
      .def("default_outputs", [](const Net& net) { return DefaultOutputs(net); })
      .def("save", [](const Net& net, const Path& to) { WithoutGil([=] { SaveNet(net, to); }); })
      .def("prototxt", [](const Net& net) { return WithoutGil([=] { return ToPrototxt(net); }); })
      .def("dot", [](const Net& net) { return WithoutGil([=] { return ToDot(net); }); });
  BindDevice(type);
  BindFiles(module);
}

}  // namespace doppio::python
