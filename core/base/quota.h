#pragma once

// How much of the machine this process may use.

#include <sched.h>

#include <cstdint>
#include <filesystem>
#include <limits>

namespace doppio {

// The tightest limits of the process's control groups, of either version, and of those above them.
struct Quota {
  double cores = std::numeric_limits<double>::infinity();
  uint64_t bytes = std::numeric_limits<uint64_t>::max();

  // `root` holds proc/ and the mounts that it names.
  static Quota Read(const std::filesystem::path& root);
  static const Quota& OfProcess();
};

// The least of the machine's memory, the quota and the process's own limit.
uint64_t UsableMemory();

// The cores on which OpenMP may run this thread's team.
cpu_set_t AllowedCores();
// `cores`, or fewer if the quota is less, divided among `sharers`; at least 1.
int ThreadsWithinQuota(int cores, int sharers = 1);

}  // namespace doppio
