#include "doppio/operators/common/original.h"

#include <utility>

namespace doppio {
namespace {

Schema Find(const Registry& registry, const std::string& type) {
  for (const Schema& schema : registry.schemas()) {
    if (schema.info().type == type) return schema;
  }
  Fail(type, " must be registered before the operators that are made of it");
}

}  // namespace

Original::Original(const Registry& registry, const std::string& type, Arguments defaults)
    : schema_(Find(registry, type)), defaults_(std::move(defaults)) {}

Schema Original::WithArgs(Schema schema) const {
  const std::string doc = "As in " + info().type + ".";
  for (const SchemaInfo::Arg& arg : info().args) {
    if (defaults_.contains(arg.name)) {
      schema.Arg(arg.name, defaults_.at(arg.name), doc);
    } else if (arg.default_value) {
      schema.Arg(arg.name, *arg.default_value, doc);
    } else if (arg.required) {
      schema.RequiredArg(arg.name, arg.kinds, doc);
    } else {
      schema.OptionalArg(arg.name, arg.kinds, doc);
    }
    if (arg.range) schema.Within(arg.range->first, arg.range->second);
  }
  return schema.IgnoredArgs(info().ignored_args);
}

Arguments Original::Forwarded(const OpContext& op) const {
  Arguments arguments = defaults_;
  for (const SchemaInfo::Arg& arg : info().args) {
    if (op.has_arg(arg.name)) arguments[arg.name] = op.argument(arg.name);
  }
  return arguments;
}

}  // namespace doppio
