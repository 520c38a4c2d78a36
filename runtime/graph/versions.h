#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "doppio/core/net.h"

namespace doppio {

// What a blob holds from one write to the next.
struct BlobVersion {
  std::string blob{};
  int writer = -1;      // -1 for what it held before the run.
  int overwriter = -1;  // -1 if it lasts to the end.
  std::vector<int> readers{};
};

// Hands out names that no blob of some nets has.
class FreshNames {
 public:
  void Avoid(const std::string& name) { taken_.insert(name); }
  void Avoid(const Net& net);
  // `wish`, else with "_2", "_3"... after it.
  std::string Take(const std::string& wish);

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int> tries_;
};

// Who reads what in a net whose blobs may be written many times.
struct BlobVersions {
  explicit BlobVersions(const Net& traced);

  const Net& net;
  std::vector<BlobVersion> versions;
  // For each operator: its inputs or outputs, then the blobs of the nets inside it. Those nets may
  // skip a write, so it also reads what they write.
  std::vector<std::vector<int>> reads;
  std::vector<std::vector<int>> writes;
  std::unordered_map<std::string, std::vector<int>> of_blob;  // Oldest first.
  FreshNames names;
};

}  // namespace doppio
