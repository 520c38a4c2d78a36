#include <set>

#include "doppio/core/base/text.h"
#include "doppio/core/schema/differentiate.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/graph/bindings.h"
#include "doppio/runtime/graph/operator_table.h"

namespace doppio {
namespace {

// The shortest way to say a set of dtypes.
std::string Describe(DTypeSet dtypes) {
  if (dtypes == kAllTypes) return "any dtype";
  Strings parts;
  DTypeSet said = {};
  for (const auto& [family, name] : {std::pair{kIntegerTypes, "integers"},
                                     {kFloatTypes, "floats"},
                                     {kQuantizedTypes, "quantized"}}) {
    if ((dtypes | family) != dtypes) continue;
    parts.emplace_back(name);
    said = said | family;
  }
  for (const DType dtype : dtypes.members()) {
    if (!said.contains(dtype)) parts.emplace_back(Name(dtype));
  }
  return Join(parts, ", ");
}

void Item(std::ostream& out, const char* role, const std::string& name, const Strings& notes,
          const std::string& doc) {
  out << "- " << role << " `" << name << '`';
  if (!notes.empty()) out << " (" << Join(notes, "; ") << ')';
  out << (doc.empty() ? "" : ": ") << doc << '\n';
}

Strings CountNotes(const SchemaInfo::Port& port) {
  if (port.count == SchemaInfo::Count::kOne) return {};
  return {port.count == SchemaInfo::Count::kList ? "one or more" : "optional"};
}

std::string WhereItRuns(const SchemaInfo& schema) {
  const std::vector<DeviceType> devices = OperatorDevices(schema.type);
  std::string text = "Has no kernel.";
  if (devices.size() == 2) {
    text = "Runs on cpu and cuda.";
  } else if (devices.size() == 1) {
    text = devices[0] == DeviceType::kCpu ? "Runs on cpu, to which a net on cuda falls back."
                                          : "Runs on cuda.";
  }
  std::set<std::string> engines;
  for (const KernelEntry* kernel : KernelsOf(schema.type)) {
    if (!kernel->engine.empty()) engines.insert(kernel->engine);
  }
  if (!engines.empty()) text += " Engines: " + Join(engines, ", ") + '.';
  if (schema.expression) text += " Fuses.";
  if (schema.views) text += " Copies nothing.";
  if (GradientRule(schema)) text += " Has a gradient.";
  if (schema.dynamic) text += " The net is compiled in parts around it.";
  return text;
}

std::vector<OperatorSignature::Port> PortsOf(const std::vector<SchemaInfo::Port>& ports) {
  std::vector<OperatorSignature::Port> shown;
  shown.reserve(ports.size());
  for (const SchemaInfo::Port& port : ports) {
    shown.push_back({port.name, static_cast<OperatorSignature::Count>(port.count)});
  }
  return shown;
}

}  // namespace

OperatorSignature SignatureOf(std::string_view type) {
  const SchemaInfo& schema = GetSchema(type);
  OperatorSignature signature = {PortsOf(schema.inputs), PortsOf(schema.outputs)};
  for (const SchemaInfo::Arg& arg : schema.args) {
    signature.args.push_back({arg.name, arg.kinds, arg.default_value, arg.required});
  }
  return signature;
}

std::string DescribeOperator(std::string_view type) {
  const SchemaInfo& schema = GetSchema(type);
  detail::TextStream out;
  out << "## " << schema.type << "\n\n";
  if (!schema.doc.empty()) out << schema.doc << "\n\n";
  for (const SchemaInfo::Port& port : schema.inputs) {
    Strings notes = CountNotes(port);
    notes.push_back(Describe(port.dtypes));
    Item(out, "Input", port.name, notes, port.doc);
  }
  for (const SchemaInfo::Port& port : schema.outputs) {
    Item(out, "Output", port.name, CountNotes(port), port.doc);
  }
  for (const SchemaInfo::Arg& arg : schema.args) {
    Strings notes = {"`" + Join(arg.kinds, "` or `") + "`"};
    if (arg.default_value) notes.push_back(StrCat("default ", *arg.default_value));
    if (arg.required) notes.emplace_back("required");
    Item(out, "Argument", arg.name, notes, arg.doc);
  }
  out << '\n' << WhereItRuns(schema) << '\n';
  return std::move(out).str();
}

}  // namespace doppio
