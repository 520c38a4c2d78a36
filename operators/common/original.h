#pragma once

#include <string>

#include "doppio/core/schema/schema_info.h"
#include "doppio/operators/builtin.h"

namespace doppio {

// An operator whose arguments another one takes, and passes on to it.
class Original {
 public:
  // It must be registered already. `defaults` replace its own.
  Original(const Registry& registry, const std::string& type, Arguments defaults = {});

  const SchemaInfo& info() const { return schema_.info(); }
  Schema WithArgs(Schema schema) const;
  // The original's arguments, for an operator of such a schema.
  Arguments Forwarded(const OpContext& op) const;

 private:
  Schema schema_;
  Arguments defaults_;
};

}  // namespace doppio
