#include "doppio/runtime/c_api.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/executor/weight_names.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/predictor.h"
#include "doppio/runtime/runner.h"

// NOLINTBEGIN(readability-identifier-naming)
struct doppio_error {
  std::string message;
};
struct doppio_model {
  doppio::Predictor predictor;
  std::string description;
};
struct doppio_state {
  doppio::State state;
};
struct doppio_results {
  doppio::NamedTensors tensors;
};
// NOLINTEND(readability-identifier-naming)

namespace doppio::c_api {
namespace {

// For when not even an error can be allocated.
doppio_error out_of_memory = {"out of memory"};

template <class Work>
doppio_error* Guarded(const Work& work) noexcept {
  try {
    try {
      work();
      return nullptr;
    } catch (const std::bad_alloc&) {
      return &out_of_memory;
    } catch (const std::exception& error) {
      return new doppio_error{error.what()};
    } catch (...) {
      return new doppio_error{"a plug-in threw something that is not a std::exception"};
    }
  } catch (...) {
    return &out_of_memory;
  }
}

template <class T>
T* NotNull(T* pointer, const char* name) {
  Require(pointer != nullptr, '`', name, "` is NULL");
  return pointer;
}

template <class T>
std::span<T> ListAt(T* first, size_t count, const char* name) {
  return {count > 0 ? NotNull(first, name) : first, count};
}

uint8_t KindOf(DType dtype) {
  using enum DType;
  if (dtype == kBool) return DOPPIO_BOOL;
  if (dtype == kBFloat16) return DOPPIO_BFLOAT;
  if (kFloatTypes.contains(dtype)) return DOPPIO_FLOAT;
  return (kWideUnsignedTypes | DTypeSet{kUInt8, kUInt16, kQUInt8}).contains(dtype) ? DOPPIO_UINT
                                                                                   : DOPPIO_INT;
}

DType DTypeIn(const doppio_tensor& view) {
  for (const DType dtype : kUnquantizedTypes.members()) {
    if (KindOf(dtype) == view.kind && SizeOf(dtype) * 8 == view.bits && view.lanes == 1)
      return dtype;
  }
  Fail("no dtype has the kind ", int{view.kind}, ", ", int{view.bits}, " bits and ", view.lanes,
       " lanes");
}

Tensor Borrowed(const doppio_tensor& view) {
  Require(view.device_type == DOPPIO_CPU || view.device_type == DOPPIO_CUDA, "the device type ",
          view.device_type, " is neither DOPPIO_CPU nor DOPPIO_CUDA");
  Require(view.rank >= 0 && view.rank <= kMaxRank, "the rank is ", view.rank,
          ", and must be from 0 to ", kMaxRank);
  const Device device =
      view.device_type == DOPPIO_CPU ? kCpu : Device{DeviceType::kCuda, view.device_id};
  const std::span shape = ListAt(view.shape, view.rank, "shape");
  const TensorSpec spec = {DTypeIn(view), {shape.begin(), shape.end()}};
  if (spec.size() == 0) return Tensor(spec, device);
  const char* data = static_cast<char*>(NotNull(view.data, "data")) + view.byte_offset;
  Require(reinterpret_cast<uintptr_t>(data) % SizeOf(spec.dtype) == 0,
          "its data are not aligned for ", spec.dtype);
  Strides strides;
  if (view.strides != nullptr) strides.assign(view.strides, view.strides + view.rank);
  if (!strides.empty() && IsContiguous(spec.shape, strides)) strides.clear();
  return Tensor::Borrow(data, spec, device, strides);
}

NamedTensors Borrowed(std::span<const doppio_named_tensor> list) {
  NamedTensors tensors;
  for (const doppio_named_tensor& item : list) {
    io::At(Quoted(NotNull(item.name, "name")), [&] {
      Require(tensors.emplace(item.name, Borrowed(*NotNull(item.tensor, "tensor"))).second,
              "it is given twice");
    });
  }
  return tensors;
}

struct Loading {
  Options options{};
  std::string init_net{};
  Strings weights{};
};

void SetOption(Loading& loading, std::string_view option) {
  const size_t equals = option.find('=');
  const std::string_view name = equals != std::string_view::npos ? option.substr(0, equals) : "";
  const std::string value(option.substr(equals + 1));
  Options& options = loading.options;
  if (name == "device" && !options.device) {
    options.device = ParseDevice(value);
  } else if (name == "threads" && options.threads == 0) {
    const auto [end, error] =
        std::from_chars(option.begin() + equals + 1, option.end(), options.threads);
    Require(error == std::errc() && end == option.end(), "`threads` takes a whole number");
  } else if (name == "init_net" && loading.init_net.empty()) {
    loading.init_net = value;
  } else if (name == "plugins") {
    LoadPlugin(value);
  } else {
    Require(name == "weights" || name == "output" || name == "state", "the option ", Quoted(option),
            " is repeated, or sets none of init_net, device, threads, weights, plugins, output and "
            "state");
    (name == "weights"  ? loading.weights
     : name == "output" ? options.outputs
                        : options.state)
        .push_back(value);
  }
}

Predictor LoadPredictor(const char* file, const Loading& loading) {
  Model model = LoadModel(file);
  WeightNames names;
  names.AddReader(model.net);
  NamedTensors arrays;
  for (const std::string& path : loading.weights) {
    for (const auto& array : LoadTensors(path, names.used()))
      Require(arrays.insert(array).second, "two files of weights hold ", Quoted(array.first));
  }
  Workspace weights;
  weights.Feed(arrays);
  names.AddGiven(weights);
  if (!loading.init_net.empty()) RunInitNet(LoadNet(loading.init_net), weights, loading.options);
  RunInitNet(std::move(model.init_net), weights, loading.options);
  names.Check(arrays, Join(loading.weights, ", "), true, weights);
  return {std::move(weights), std::move(model.net), loading.options};
}

nlohmann::json JsonOf(const std::vector<ModelDescription::Port>& ports) {
  nlohmann::json list = nlohmann::json::array();
  for (const ModelDescription::Port& port : ports) {
    nlohmann::json& item = list.emplace_back(nlohmann::json::object({{"name", port.name}}));
    if (port.dtype) item["dtype"] = Name(*port.dtype);
    if (!port.labels.empty()) item["labels"] = port.labels;
    if (!port.shape) continue;
    item["shape"] = nlohmann::json::array();
    for (const auto& [value, name] : *port.shape)
      item["shape"].push_back(value >= 0 ? nlohmann::json(value) : nlohmann::json(name));
  }
  return list;
}

std::string JsonOf(const ModelDescription& description) {
  const nlohmann::json json = {{"inputs", JsonOf(description.inputs)},
                               {"outputs", JsonOf(description.outputs)},
                               {"metadata", description.metadata}};
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

}  // namespace
}  // namespace doppio::c_api

using namespace doppio;
using namespace doppio::c_api;

// NOLINTBEGIN(readability-identifier-naming)

int32_t doppio_c_version() { return DOPPIO_C_VERSION; }

const char* doppio_error_message(const doppio_error* error) {
  return error != nullptr ? error->message.c_str() : "";
}

void doppio_error_free(doppio_error* error) {
  if (error != &out_of_memory) delete error;
}

doppio_error* doppio_model_load(const char* file, const char* const* options, size_t num_options,
                                doppio_model** model) {
  return Guarded([&] {
    NotNull(model, "model");
    Loading loading;
    for (const char* option : ListAt(options, num_options, "options"))
      SetOption(loading, NotNull(option, "option"));
    Predictor predictor = LoadPredictor(NotNull(file, "file"), loading);
    std::string description = JsonOf(predictor.description());
    *model = new doppio_model{std::move(predictor), std::move(description)};
  });
}

const char* doppio_model_description(const doppio_model* model) {
  return model != nullptr ? model->description.c_str() : "";
}

void doppio_model_free(doppio_model* model) { delete model; }

doppio_error* doppio_state_new(const doppio_model* model, doppio_state** state) {
  return Guarded([&] {
    NotNull(state, "state");
    *state = new doppio_state{NotNull(model, "model")->predictor.NewState()};
  });
}

doppio_error* doppio_state_copy(const doppio_state* state, doppio_state** copy) {
  return Guarded([&] {
    NotNull(copy, "copy");
    *copy = new doppio_state(*NotNull(state, "state"));
  });
}

doppio_error* doppio_state_reset(doppio_state* state) {
  return Guarded([&] { NotNull(state, "state")->state.Reset(); });
}

void doppio_state_free(doppio_state* state) { delete state; }

doppio_error* doppio_run(const doppio_model* model, doppio_state* state,
                         const doppio_named_tensor* inputs, size_t num_inputs,
                         const doppio_named_tensor* buffers, size_t num_buffers,
                         doppio_results** results) {
  return Guarded([&] {
    const Predictor& predictor = NotNull(model, "model")->predictor;
    const NamedTensors given = Borrowed(ListAt(inputs, num_inputs, "inputs"));
    auto outputs = std::make_unique<doppio_results>(
        doppio_results{Borrowed(ListAt(buffers, num_buffers, "buffers"))});
    state != nullptr ? predictor.Run(given, outputs->tensors, state->state)
                     : predictor.Run(given, outputs->tensors);
    if (results != nullptr) *results = outputs.release();
  });
}

doppio_error* doppio_results_get(const doppio_results* results, const char* name,
                                 doppio_tensor* tensor) {
  return Guarded([&] {
    const auto found = NotNull(results, "results")->tensors.find(NotNull(name, "name"));
    Require(found != results->tensors.end(), "there is no output ", Quoted(name));
    const Tensor& output = found->second;
    Require(!kQuantizedTypes.contains(output.dtype()), Quoted(name),
            " would lose its scale and zero point; Dequantize it in the net");
    *NotNull(tensor, "tensor") = {
        .data = output.raw_data(),
        .device_type = output.device().is_cpu() ? DOPPIO_CPU : DOPPIO_CUDA,
        .device_id = output.device().index,
        .rank = output.rank(),
        .kind = KindOf(output.dtype()),
        .bits = static_cast<uint8_t>(8 * SizeOf(output.dtype())),
        .lanes = 1,
        .shape = output.shape().data(),
        .strides = output.strides().data(),
        .byte_offset = 0};
  });
}

void doppio_results_free(doppio_results* results) { delete results; }

// NOLINTEND(readability-identifier-naming)
