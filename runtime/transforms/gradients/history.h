#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "doppio/core/net.h"

namespace doppio {

// The values that the blobs of a net hold in turn. Each write makes a new version.
struct History {
  struct Version {
    std::string blob{};
    int writer = -1;      // -1 if the net is given it.
    int overwriter = -1;  // -1 if it lasts to the end.
  };
  struct Access {
    std::vector<int> inputs{};
    std::vector<int> outputs{};
  };

  explicit History(const Net& net);

  std::vector<Version> versions;
  std::vector<Access> operators;
  std::unordered_map<std::string, std::vector<int>> of_blob;  // Oldest first.
};

}  // namespace doppio
