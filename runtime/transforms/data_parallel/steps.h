#pragma once

// Collectives in the steps of a plan.

#include <set>
#include <string>
#include <vector>

#include "doppio/runtime/plan.h"

namespace doppio::distributed {

bool IsCollective(const Operator& op);
// Nets inside its operators count too.
bool HasCollective(const Net& net);

// Fails if ranks could reach the plan's collectives in different orders.
void RequireOneOrder(const ExecutionPlan& plan);

// Has `net` run before `target` first does, as seldom as can be, but after any of `makers`.
void InsertBefore(std::vector<PlanStep>& steps, const std::string& net, const std::string& target,
                  const std::set<std::string>& makers);

}  // namespace doppio::distributed
