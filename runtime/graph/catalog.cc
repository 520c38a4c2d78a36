#include "doppio/runtime/catalog.h"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <sstream>
#include <tuple>
#include <utility>

#include "doppio/core/backend/backend.h"
#include "doppio/core/base/text.h"
#include "doppio/core/function/function.h"
#include "doppio/operators/builtin.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/graph/bindings.h"
#include "doppio/runtime/graph/foreign_names.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio {
namespace {

using RegisterFunction = void (*)(Registry&);

void CheckPorts(const std::string& type, const std::vector<SchemaInfo::Port>& ports) {
  for (size_t i = 1; i < ports.size(); ++i) {
    const SchemaInfo::Count before = ports[i - 1].count;
    Require(before == SchemaInfo::Count::kOne || (before == SchemaInfo::Count::kOptional &&
                                                  ports[i].count != SchemaInfo::Count::kOne),
            "the schema of ", type, " puts ", ports[i].name, " after ", ports[i - 1].name,
            "; required ones come first, and a list last");
  }
}

void CheckSchema(const SchemaInfo& schema) {
  const auto is_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  Require(!schema.type.empty() && std::ranges::all_of(schema.type, is_word), "the operator name ",
          Quoted(schema.type), " must be made of letters, digits and underscores");
  const int definitions =
      static_cast<int>(schema.expression != nullptr) + static_cast<int>(schema.views != nullptr) +
      static_cast<int>(schema.composite != nullptr) + static_cast<int>(schema.shapes != nullptr) +
      static_cast<int>(schema.dynamic);
  Require(definitions == 1, "the schema of ", schema.type,
          " needs exactly one of Pointwise, Expression, Views, Composite, Shapes and Dynamic");
  Require(!schema.random || schema.expression, "the schema of ", schema.type,
          " is Random, which is for expressions");
  CheckPorts(schema.type, schema.inputs);
  CheckPorts(schema.type, schema.outputs);
}

class Catalog {
 public:
  // Never destroyed: its functions may belong to plug-ins that are gone by then.
  static Catalog& Get() {
    static auto* const catalog = new Catalog;
    return *catalog;
  }

  void Add(RegisterFunction function, bool is_plugin = false) {
    const std::lock_guard lock(mutex_);
    if (added_.contains(function)) return;
    Registry registry;
    function(registry);
    Check(registry);
    for (const Schema& schema : registry.schemas()) {
      entries_.emplace(schema.info().type, Entry{schema, {}});
    }
    for (const KernelEntry& kernel : registry.kernels()) {
      const KernelEntry& added = entries_.at(kernel.type).kernels.emplace_back(kernel);
      if (is_plugin) from_plugins_.insert(&added);
    }
    added_.insert(function);
  }

  void Define(const std::vector<FunctionPointer>& functions) {
    const std::lock_guard lock(mutex_);
    Registry fresh;
    for (const FunctionPointer& function : functions) {
      if (!FindPublishedFunction(function->name)) fresh.Add(function->schema);
    }
    Check(fresh);
    for (const FunctionPointer& function : functions) {
      Schema& schema =
          entries_.emplace(function->name, Entry{function->schema, {}}).first->second.schema;
      replaced_.push_back(std::exchange(schema, function->schema));
      PublishFunction(function);
    }
  }

  const SchemaInfo* Find(std::string_view type) const {
    const std::lock_guard lock(mutex_);
    const auto entry = entries_.find(type);
    return entry != entries_.end() ? &entry->second.schema.info() : nullptr;
  }

  std::vector<const KernelEntry*> Kernels(std::string_view type) const {
    const std::lock_guard lock(mutex_);
    std::vector<const KernelEntry*> kernels;
    if (const auto entry = entries_.find(type); entry != entries_.end()) {
      for (const KernelEntry& kernel : entry->second.kernels) kernels.push_back(&kernel);
    }
    return kernels;
  }

  bool IsFromPlugin(const KernelEntry& kernel) const {
    const std::lock_guard lock(mutex_);
    return from_plugins_.contains(&kernel);
  }

  std::vector<std::string> Types() const {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> types;
    types.reserve(entries_.size());
    for (const auto& [type, entry] : entries_) {
      if (!IsInternal(type)) types.push_back(type);
    }
    return types;
  }

 private:
  struct Entry {
    Schema schema;
    std::list<KernelEntry> kernels;
  };

  Catalog() {
    Add(RegisterBuiltinOperators);
    Add(RegisterRuntimeOperators);
  }

  void Check(const Registry& registry) const {
    std::map<std::string, const SchemaInfo*> schemas;
    for (const Schema& schema : registry.schemas()) {
      const SchemaInfo& info = schema.info();
      CheckSchema(info);
      Require(Find(info.type) == nullptr && schemas.emplace(info.type, &info).second,
              "an operator named ", info.type,
              " is already registered; choose another name, or add a kernel with an engine to it");
    }
    std::set<std::tuple<std::string, DeviceType, std::string>> seen;
    for (const KernelEntry& kernel : registry.kernels()) {
      const auto& [type, device, engine, prepare, dynamic] = kernel;
      const SchemaInfo* schema = schemas.contains(type) ? schemas[type] : Find(type);
      if (schema == nullptr) {
        Fail("there is a kernel for ", type, " but no schema", DidYouMean(type, Types()));
      }
      Require(dynamic || (prepare && !schema->dynamic), "a kernel of ", type,
              " is empty, or is not dynamic though its schema is");
      for (const KernelEntry* old : Kernels(type)) seen.emplace(type, old->device, old->engine);
      const bool is_taken = engine.empty() && schema->RunsWithoutKernelOn(device);
      Require(!is_taken && seen.emplace(type, device, engine).second, type, " already has a ",
              device == DeviceType::kCpu ? "CPU" : "CUDA", " kernel for the engine ",
              Quoted(engine), "; give the new one another engine");
    }
  }

  mutable std::recursive_mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
  std::set<RegisterFunction> added_;
  std::set<const KernelEntry*> from_plugins_;
  std::vector<Schema> replaced_;  // Loaded nets point into them.
};

// The CUDA module is loaded when the first question about CUDA is asked.
void AddCudaKernels() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (void* function = FindInCudaModule(kRegisterCudaKernelsSymbol)) {
      Catalog::Get().Add(reinterpret_cast<RegisterFunction>(function));
    }
  });
}

void LoadFunctions(const std::filesystem::path& file) {
  const Net net = LoadNet(file);
  Require(!net.functions.empty(), "plug-in ", file.string(), ": it defines no function");
  for (const FunctionPointer& function : net.functions) {
    const FunctionPointer earlier = FindPublishedFunction(function->name);
    std::error_code ignored;
    if (!earlier || std::filesystem::equivalent(earlier->file, function->file, ignored)) continue;
    Fail(function->PlaceOf(function->line), ": ", function->name, " is already defined at ",
         earlier->PlaceOf(earlier->line));
  }
  RegisterFunctions(net);
}

RegisterFunction OpenPlugin(const std::filesystem::path& library) {
  Require(std::filesystem::exists(library), "no such file");
  // It stays loaded whatever follows: even an exception that it throws needs its code.
  // Bound lazily, a missing function would end the process at its first call.
  void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    Fail("not a library that can be loaded: ", dlerror(),
         "; if it is a plug-in, rebuild it against this Doppio");
  }
  auto* const entry = reinterpret_cast<const Plugin* (*)()>(dlsym(handle, "doppio_plugin"));
  Require(entry != nullptr, "no entry point; add DOPPIO_PLUGIN(your_function) to its source");
  const Plugin* plugin = entry();
  Require(plugin->interface_version == kPluginInterfaceVersion, "built for interface version ",
          plugin->interface_version, ", but this Doppio has version ", kPluginInterfaceVersion,
          "; rebuild it against this Doppio");
  return plugin->register_operators;
}

}  // namespace

void LoadPlugin(const std::filesystem::path& file) {
  const std::string extension = io::ExtensionOf(file);
  if (extension == ".pbtxt" || extension == ".prototxt" || extension == ".pb")
    return LoadFunctions(file);
  try {
    RegisterOperators(OpenPlugin(file));
  } catch (const std::exception& error) {
    Fail("plug-in ", file.string(), ": ", error.what());
  } catch (...) {
    Fail("plug-in ", file.string(), ": it threw something that is not a std::exception");
  }
}

void RegisterOperators(RegisterFunction register_operators) {
  Catalog::Get().Add(register_operators, /*is_plugin=*/true);
}

void RegisterFunctions(const Net& net) { Catalog::Get().Define(net.functions); }

std::vector<std::string> OperatorTypes() { return Catalog::Get().Types(); }

std::vector<DeviceType> OperatorDevices(std::string_view type) {
  const SchemaInfo& schema = GetSchema(type);
  if (!schema.RunsWithoutKernelOn(DeviceType::kCuda)) AddCudaKernels();
  std::vector<DeviceType> devices;
  for (const DeviceType device : {DeviceType::kCpu, DeviceType::kCuda}) {
    const auto is_there = [&](const KernelEntry* kernel) { return kernel->device == device; };
    if (schema.RunsWithoutKernelOn(device) || schema.runs_on ||
        std::ranges::any_of(KernelsOf(type), is_there)) {
      devices.push_back(device);
    }
  }
  return devices;
}

const SchemaInfo* FindSchema(std::string_view type) { return Catalog::Get().Find(type); }

bool IsFromPlugin(const KernelEntry& kernel) { return Catalog::Get().IsFromPlugin(kernel); }

bool WritesAnyBlob(const Operator& op) {
  const SchemaInfo* schema = FindSchema(op);
  return schema != nullptr && schema->writes_any_blob != nullptr && schema->writes_any_blob(op);
}

const SchemaInfo& GetSchema(std::string_view type) {
  const SchemaInfo* schema = FindSchema(type);
  if (schema == nullptr) Fail(UnknownOperator(type));
  return *schema;
}

const SchemaInfo* FindSchema(const Operator& op) {
  return op.function ? &op.function->schema.info() : FindSchema(op.type);
}

const SchemaInfo& GetSchema(const Operator& op) {
  return op.function ? op.function->schema.info() : GetSchema(op.type);
}

std::string UnknownOperator(std::string_view type) {
  const std::string ours = OwnNameFor(type, OperatorTypes());
  return StrCat("unknown operator ", Quoted(type),
                ours.empty() ? DidYouMean(type, OperatorTypes())
                             : StrCat(" (did you mean ", Quoted(ours), "?)"));
}

std::vector<const KernelEntry*> KernelsOf(std::string_view type) {
  return Catalog::Get().Kernels(type);
}

const KernelEntry* FindKernel(std::string_view type, DeviceType device,
                              const std::string& engines) {
  if (device == DeviceType::kCuda) AddCudaKernels();
  const std::vector<const KernelEntry*> kernels = KernelsOf(type);
  if (kernels.empty()) return nullptr;
  const auto find = [&](const std::string& engine) {
    const auto found = std::ranges::find_if(kernels, [&](const KernelEntry* kernel) {
      return kernel->device == device && kernel->engine == engine;
    });
    return found != kernels.end() ? *found : nullptr;
  };
  std::istringstream names(engines);
  for (std::string engine; std::getline(names >> std::ws, engine, ',');) {
    if (const KernelEntry* kernel = find(engine)) return kernel;
  }
  return find("");
}

}  // namespace doppio
