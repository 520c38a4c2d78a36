// How a command stops a plan, and goes on with it.
#pragma once

#include "doppio/runtime/plan_runner.h"

namespace doppio::tools {

// From then on, a first signal only makes IsStopAsked true.
void StopOnSignals();
bool IsStopAsked();

void AnnounceResumption(bool was_asked, const PlanResult& result);
void RequireFinished(const PlanResult& result);

}  // namespace doppio::tools
