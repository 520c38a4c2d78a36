// Workspaces, and what runs on them.

#include "dlpack.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/predictor.h"
#include "doppio/runtime/quantize.h"
#include "doppio/runtime/runner.h"
#include "gil.h"
#include "workspace.h"

namespace doppio::python {
namespace {

using namespace nb::literals;

void BindOptions(nb::module_& module) {
  nb::enum_<Precision>(module, "Precision")
      .value("fp32", Precision::kFp32)
      .value("tf32", Precision::kTf32)
      .value("fp16", Precision::kFp16)
      .value("bf16", Precision::kBf16);
  const auto construct = [](Options* self, std::optional<std::string_view> device, Strings outputs,
                            int threads, uint64_t seed, Precision precision, bool optimize,
                            Strings state) {
    new (self) Options{.device = device ? std::optional(ParseDevice(*device)) : std::nullopt,
                       .outputs = std::move(outputs),
                       .threads = threads,
                       .seed = seed,
                       .precision = precision,
                       .optimize = optimize,
                       .poll = Poll,
                       .state = std::move(state)};
  };
  nb::class_<Options>(module, "Options")
      .def("__init__", construct, "device"_a.none(), "outputs"_a, "threads"_a, "seed"_a,
           "precision"_a, "optimize"_a, "state"_a)
      .def_rw("keep_all", &Options::keep_all);
}

bool HasTensor(const Workspace& workspace, std::string_view name) {
  return workspace.Has(name) && workspace.Get(name).is_tensor();
}

void BindWorkspace(nb::module_& module) {
  using Self = SharedWorkspace;
  nb::class_<Self> type(module, "Workspace");
  type.def(nb::init<>());
  type.def("child", [](const Self& self) {
    return Self{self.workspace.Child(), std::make_shared<Users>(Users{.parent = self.users})};
  });
  type.def("snapshot", [](const Self& self) { return Self{self.Snapshot()}; });
  type.def("feed", [](Self& self, const nb::dict& arrays) {
    const NamedTensors tensors = ImportAll(arrays);
    const Use use(*self.users, Use::kWrite);
    self.workspace.Feed(tensors);
  });
  type.def("remove", [](Self& self, std::string_view name) {
    const Use use(*self.users, Use::kWrite);
    self.workspace.Remove(name);
  });
  type.def("get", [](const Self& self, std::string_view name) {
    const Use use(*self.users, Use::kRead);
    return Array{self.workspace.Get(name).tensor()};
  });
  type.def("has", [](const Self& self, std::string_view name) {
    const Use use(*self.users, Use::kRead);
    return HasTensor(self.workspace, name);
  });
  type.def("names", [](const Self& self) {
    const Use use(*self.users, Use::kRead);
    Strings names = self.workspace.Names();
    std::erase_if(names, [&](const std::string& name) { return !HasTensor(self.workspace, name); });
    return names;
  });
  type.def("initialize", [](Self& self, Net net, const Options& options) {
    const Use use(*self.users, Use::kWrite);
    WithoutGil([&] { RunInitNet(std::move(net), self.workspace, options); });
  });
}

struct SharedRunner {
  SharedRunner(Net net, const Options& options)
      : runner(WithoutGil([&] { return Runner(std::move(net), options); })) {}

  template <auto kMethod>
  auto Call(SharedWorkspace& on) {
    const Use use(users, Use::kWrite);
    const Use use_of_workspace(*on.users, Use::kWrite);
    ReleaseReached();
    return WithoutGil([&] { return (runner.*kMethod)(on.workspace); });
  }

  Runner runner;
  Users users = {.noun = "Runner"};
};

void BindRunner(nb::module_& module) {
  nb::class_<SharedRunner>(module, "Runner")
      .def(nb::init<Net, const Options&>())
      .def("run", &SharedRunner::Call<&Runner::Run>)
      .def("prepare", &SharedRunner::Call<&Runner::Prepare>)
      .def("explain", &SharedRunner::Call<&Runner::Explain>)
      .def("dot", &SharedRunner::Call<&Runner::Dot>)
      .def("profile", [](SharedRunner& self, SharedWorkspace& on) {
        std::vector<std::tuple<std::string, std::vector<int>, std::string, double, int64_t>> steps;
        for (const StepTime& step : self.Call<&Runner::Profile>(on)) {
          steps.emplace_back(step.name, step.operators, StrCat(step.device), step.duration_us,
                             step.bytes);
        }
        return steps;
      });
}

// The caller may drop what it lent as soon as the call returns, which is before the run ends.
std::shared_ptr<const Queued> Queue(const Stream& stream, const NamedTensors& inputs,
                                    const NamedTensors& outputs) {
  auto queued = std::make_shared<const Queued>(Queued{stream, {stream.gpu, stream.handle}});
  std::vector<Tensor> lent;
  for (const auto& [name, tensor] : inputs) lent.push_back(tensor);
  for (const auto& [name, tensor] : outputs) {
    if (tensor.is_borrowed()) lent.push_back(tensor);
  }
  HoldUntil(queued->end, std::move(lent));
  return queued;
}

struct SharedState {
  State state;
  Users users = {.noun = "State"};
};

void BindState(nb::module_& module) {
  nb::class_<SharedState>(module, "State")
      .def("reset",
           [](SharedState& self) {
             const Use use(self.users, Use::kWrite);
             self.state.Reset();
           })
      .def("copy",
           [](SharedState& self) {
             const Use use(self.users, Use::kRead);
             return SharedState{self.state};
           })
      .def("tensors", [](SharedState& self) {
        const Use use(self.users, Use::kRead);
        nb::typed<nb::dict, std::string, Array> tensors = nb::dict();
        // Borrowed, so that they are read-only.
        for (const auto& [name, tensor] : self.state.tensors()) {
          tensors[nb::cast(name)] =
              Array{Tensor::Borrow(tensor.raw_data(), tensor.spec(), tensor.device(),
                                   tensor.strides(), std::make_shared<Tensor>(tensor))};
        }
        return tensors;
      });
}

struct OrderedPredictor {
  OrderedPredictor(const SharedWorkspace& weights, Net net, const Options& options)
      : device(options.device.value_or(kCpu)),
        predictor(Make(weights.Snapshot(), std::move(net), options)) {}

  static Predictor Make(Workspace weights, Net net, const Options& options) {
    return WithoutGil([&] { return Predictor(std::move(weights), std::move(net), options); });
  }

  nb::typed<nb::dict, std::string, Array> Run(const nb::dict& given, const nb::dict& out,
                                              SharedState* state, const Stream* stream) const {
    std::optional<Use> use;
    if (state != nullptr) use.emplace(state->users, Use::kWrite);
    const NamedTensors inputs = ImportAll(given, stream);
    NamedTensors outputs = ImportAll(out, stream, ImportToWrite);
    ReleaseReached();
    WithoutGil([&] {
      const auto handle = stream ? std::optional(stream->handle) : std::nullopt;
      state != nullptr ? predictor.Run(inputs, outputs, state->state, handle)
                       : predictor.Run(inputs, outputs, handle);
    });
    const auto queued = stream != nullptr ? Queue(*stream, inputs, outputs) : nullptr;
    nb::dict results;
    for (const std::string& name : predictor.outputs()) {
      const Tensor& tensor = outputs.at(name);
      results[nb::cast(name)] = Array{tensor, tensor.device().is_cpu() ? nullptr : queued};
    }
    return results;
  }

  Device device;
  Predictor predictor;
};

// The name, the dtype or "", the sizes with their names, and the labels.
auto PortsOf(const std::vector<ModelDescription::Port>& ports) {
  using Sizes = std::vector<std::pair<int64_t, std::string>>;
  std::vector<std::tuple<std::string, std::string, std::optional<Sizes>, Strings>> plain;
  for (const auto& [name, dtype, shape, labels] : ports) {
    std::optional<Sizes> sizes;
    if (shape)
      std::ranges::transform(*shape, std::back_inserter(sizes.emplace()),
                             [](const auto& size) { return std::pair(size.value, size.name); });
    plain.emplace_back(name, dtype ? Name(*dtype) : "", sizes, labels);
  }
  return plain;
}

void BindPredictor(nb::module_& module) {
  nb::class_<OrderedPredictor>(module, "Predictor")
      .def(nb::init<const SharedWorkspace&, Net, const Options&>())
      .def_prop_ro("outputs", [](const OrderedPredictor& self) { return self.predictor.outputs(); })
      .def("description",
           [](const OrderedPredictor& self) {
             const auto& [inputs, outputs, metadata] = self.predictor.description();
             return std::tuple(PortsOf(inputs), PortsOf(outputs),
                               std::vector<std::pair<std::string, std::string>>(metadata.begin(),
                                                                                metadata.end()));
           })
      .def("new_state",
           [](const OrderedPredictor& self) { return SharedState{self.predictor.NewState()}; })
      .def(
          "run",
          [](const OrderedPredictor& self, const nb::dict& inputs, const nb::dict& out,
             SharedState* state) { return self.Run(inputs, out, state, nullptr); },
          "inputs"_a, "out"_a, "state"_a.none())
      .def(
          "queue",
          [](const OrderedPredictor& self, const nb::dict& inputs, const nb::dict& out,
             SharedState* state, intptr_t number, nb::object owner) {
            Require(!self.device.is_cpu(), "a stream needs a Predictor that has device='cuda'");
            const Stream stream = {self.device, StreamFromNumber(number), std::move(owner)};
            return self.Run(inputs, out, state, &stream);
          },
          "inputs"_a, "out"_a, "state"_a.none(), "number"_a, "owner"_a);
}

void CheckWeightNames(const Net& net, const Net& init_net, const SharedWorkspace& given,
                      const SharedWorkspace& initialized, bool are_weights) {
  WeightNames names;
  names.AddReader(net);
  names.AddOther(init_net);
  names.AddGiven(given.workspace);
  names.Check(TensorsIn(given.workspace), "weights", are_weights, initialized.workspace);
}

auto Quantize(const Net& shared_net, const SharedWorkspace& shared_weights,
              const std::vector<nb::dict>& feeds, bool min_max, const Strings& exclude, int threads,
              uint8_t scheme, int block_size) {
  std::vector<CalibrationBatch> batches;
  batches.reserve(feeds.size());
  for (const nb::dict& feed : feeds) {
    batches.push_back({StrCat("batch ", batches.size()), [all = ImportAll(feed)] { return all; }});
  }
  const QuantizeOptions options = {min_max ? ObserverKind::kMinMax : ObserverKind::kHistogram,
                                   exclude,
                                   threads,
                                   [](size_t, size_t) { Poll(); },
                                   static_cast<QuantizationScheme>(scheme),
                                   block_size};
  QuantizedModel model = WithoutGil([&, net = shared_net, weights = shared_weights.Snapshot()] {
    return QuantizeNet(net, weights, batches, options);
  });
  std::vector<std::pair<std::string, double>> errors;
  errors.reserve(model.layers.size());
  for (const auto& layer : model.layers) errors.emplace_back(layer.blob, layer.error);
  std::vector<std::pair<int, std::string>> reasons;
  reasons.reserve(model.float_operators.size());
  for (const auto& [index, reason] : model.float_operators) reasons.emplace_back(index, reason);
  return std::tuple(std::move(model.net), std::move(model.init_net), errors, reasons);
}

}  // namespace

void BindRunning(nb::module_& module) {
  BindOptions(module);
  BindWorkspace(module);
  BindRunner(module);
  BindState(module);
  BindPredictor(module);
  module.def("check_weight_names", CheckWeightNames);
  module.def("quantize", Quantize);
}

}  // namespace doppio::python
