#pragma once

#include <algorithm>
#include <string_view>

#include "doppio/core/backward.h"
#include "doppio/core/schema/schema_info.h"
#include "doppio/runtime/graph/check_operator.h"

namespace doppio {

inline const SchemaInfo::Port& InputPort(const SchemaInfo& schema, size_t index) {
  return schema.inputs[std::min(index, schema.inputs.size() - 1)];
}

// What each implementation of Backward knows of the forward operator.
class SchemaBackward : public Backward {
 public:
  SchemaBackward(const Operator& op, const SchemaInfo& schema) : op_(op), schema_(schema) {}

  const Operator& forward() const override { return op_; }
  const ArgumentValue& argument(std::string_view name) const override {
    return ArgumentOf(schema_, op_, name);
  }

 protected:
  // An operator is given the optional outputs that its gradient reads.
  void RequireDeclaredOutput(int index) const {
    Require(index >= 0 && index < std::max<int64_t>(num_outputs(), std::ssize(schema_.outputs)),
            "there is no output ", index);
  }

 private:
  const Operator& op_;
  const SchemaInfo& schema_;
};

}  // namespace doppio
