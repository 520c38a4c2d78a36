#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/net.h"

namespace doppio {

// What is left of an If or a While once its nets stand in line with the others' operators.
struct Jump {
  enum class When : uint8_t {
    kAlways,
    kInputIsFalse,
    kInputExists,
  };

  When when = When::kAlways;
  int target = 0;  // An operator that follows a jump, or the end of the net.
};

// A net with no nets inside it, so that one checker, one compiler and one table of blobs serve all.
struct FlatNet {
  struct Origin {
    std::string label{};  // "4", or "4.then_net.1", or "4.Block.1".
    std::optional<Jump> jump{};
  };

  Net net{};
  std::vector<Origin> origins{};  // By operator.
  // Blobs that an operator makes when they are absent, and that are then kept.
  std::vector<std::string> made_once{};
  // The scopes of Do, and the blobs inside them and inside calls.
  std::vector<std::string> private_blobs{};
};

inline bool HoldsNets(const Operator& op) {
  return op.type == "If" || op.type == "While" || op.type == "Do";
}

// Writes out If, While, Do and the bodies of functions. One that breaks its schema stays, for the
// checker to report.
FlatNet Flatten(Net net);

}  // namespace doppio
