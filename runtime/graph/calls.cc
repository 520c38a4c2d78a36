#include "doppio/runtime/graph/calls.h"

#include <utility>

#include "doppio/core/function/function.h"
#include "doppio/runtime/graph/check_operator.h"
#include "doppio/runtime/graph/operator_table.h"

namespace doppio {
namespace {

void AppendWrittenOut(Operator op, Net& net) {
  ResolveCall(op);
  if (!HasBody(op)) return net.operators.push_back(std::move(op));
  try {
    CheckAgainstSchema(op, GetSchema(op));
  } catch (const Error& error) {
    Fail(PlaceOf(net, op), op.type, ": ", error.what());
  }
  for (Operator& inner : BodyOf(op)) AppendWrittenOut(std::move(inner), net);
}

}  // namespace

void ResolveCall(Operator& op) {
  const FunctionPointer registered = FindPublishedFunction(op.type);
  if (!op.function) {
    if (registered) Bind(op, registered);
  } else if (!registered && FindSchema(op.type) != nullptr) {
    Fail(op.function->PlaceOf(op.function->line), ": an operator named ", op.type,
         " is already registered; give the function another name");
  }
}

bool HasBody(const Operator& op) { return op.function && op.function->formula.empty(); }

Net WithBodiesWrittenOut(Net net) {
  for (Operator& op : std::exchange(net.operators, {})) AppendWrittenOut(std::move(op), net);
  return net;
}

}  // namespace doppio
