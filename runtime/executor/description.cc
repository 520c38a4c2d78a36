#include "doppio/runtime/description.h"

#include <set>

#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/declared_inputs.h"
#include "doppio/runtime/runner.h"

namespace doppio {
namespace {

// By the first CheckTensor of that blob.
ModelDescription::Port PortOf(const std::string& name, const Net& declarations) {
  ModelDescription::Port port = {name};
  const auto found = std::ranges::find_if(declarations.operators, [&](const Operator& op) {
    return op.type == "CheckTensor" && op.inputs == Strings{name};
  });
  if (found == declarations.operators.end()) return port;
  if (const auto dtype = found->arguments.find("dtype"); dtype != found->arguments.end()) {
    const ArgumentValue& value = dtype->second;
    port.dtype = value.kind() == ArgumentKind::kString ? ParseDType(value.as<std::string>())
                                                       : DTypeFromNumber(value.as<int64_t>());
  }
  port.labels = found->ArgumentOr<Strings>("labels");
  if (!found->arguments.contains("shape")) return port;
  const auto names = found->ArgumentOr<Strings>("names");
  auto& shape = port.shape.emplace();
  for (const int64_t size : found->ArgumentOr<Ints>("shape"))
    shape.push_back({size, shape.size() < names.size() ? names[shape.size()] : ""});
  return port;
}

void Print(std::ostream& out, const char* side, const ModelDescription::Port& port) {
  out << side << ' ' << Quoted(port.name) << ": " << (port.dtype ? Name(*port.dtype) : "any dtype");
  if (port.shape) {
    Strings sizes;
    for (const auto& [value, name] : *port.shape)
      sizes.push_back(value >= 0 ? std::to_string(value) : name.empty() ? "?" : Escaped(name));
    out << '[' << Join(sizes, ",") << ']';
  }
  for (const std::string& label : port.labels)
    out << (&label == port.labels.data() ? ", for the classes " : ", ") << Quoted(label);
  out << '\n';
}

}  // namespace

ModelDescription DescribeModel(const Model& model) {
  const Net& net = model.net;
  std::set<std::string> known;
  for (const Operator& op : model.init_net.operators)
    known.insert(op.outputs.begin(), op.outputs.end());
  ModelDescription description;
  const auto read = [&](const std::string& name) {
    if (known.insert(name).second) description.inputs.push_back(PortOf(name, net));
  };
  std::ranges::for_each(net.external_inputs, read);
  for (const Operator& op : net.operators) {
    if (net.external_inputs.empty()) std::ranges::for_each(op.inputs, read);
    known.insert(op.outputs.begin(), op.outputs.end());
  }
  const auto declared = net.arguments.find(kDeclaredOutputs);
  for (const std::string& name : DefaultOutputs(net))
    description.outputs.push_back(PortOf(
        name,
        declared != net.arguments.end() ? *declared->second.as<ArgumentValue::NetPointer>() : net));
  if (const auto metadata = net.arguments.find(kMetadata); metadata != net.arguments.end()) {
    const Strings& texts = metadata->second.as<Strings>();
    for (size_t i = 0; i + 1 < texts.size(); i += 2) description.metadata[texts[i]] = texts[i + 1];
  }
  return description;
}

std::ostream& operator<<(std::ostream& out, const ModelDescription& description) {
  for (const auto& port : description.inputs) Print(out, "input", port);
  for (const auto& port : description.outputs) Print(out, "output", port);
  for (const auto& [key, text] : description.metadata)
    out << "metadata " << Quoted(key) << ": " << Quoted(text) << '\n';
  return out;
}

}  // namespace doppio
