#pragma once

#include <string>
#include <vector>

#include "doppio/runtime/training/step_tree.h"

namespace doppio {

struct Rehearsal {
  bool is_whole = true;  // Whether every shape could be checked.
  std::string explanation{};
  std::vector<Blob> readers{};  // While they are held, their files are not read again.
};

// Goes through the plan once with shapes in place of values, and fails as a run would on a missing
// blob, a wrong shape, or a file that cannot be read or written. It changes nothing.
Rehearsal Rehearse(StepTree& tree, const Strings& watched, bool explain);

}  // namespace doppio
