#include "doppio/core/base/quota.h"

#include <omp.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace doppio {
namespace {

namespace fs = std::filesystem;

// A file that is absent, or says "max" or -1, sets no limit.
void Tighten(Quota& quota, const fs::path& group) {
  double time = 0;
  double period = 0;
  std::ifstream(group / "cpu.max") >> time >> period;
  std::ifstream(group / "cpu.cfs_quota_us") >> time;
  std::ifstream(group / "cpu.cfs_period_us") >> period;
  if (time > 0 && period > 0) quota.cores = std::min(quota.cores, time / period);
  for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
    if (uint64_t bytes = 0; std::ifstream(group / file) >> bytes)
      quota.bytes = std::min(quota.bytes, bytes);
  }
}

// The process's group in the hierarchy with these mount options. Version 2 names no controllers.
fs::path GroupIn(const fs::path& root, bool is_version_2, const std::string& options) {
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    if (is_version_2 ? controllers.empty()
                     : (options + ',').find(',' + controllers + ',') != std::string::npos)
      return path;
  }
  return {};
}

}  // namespace

Quota Quota::Read(const fs::path& root) {
  Quota quota;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream stream(line);
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    if (words.size() < 10 || !words.end()[-3].starts_with("cgroup")) continue;
    // A container sees a part of the hierarchy: word 3 says which, and word 4 where.
    fs::path group = root / fs::path(words[4]).relative_path();
    Tighten(quota, group);
    const fs::path own = GroupIn(root, words.end()[-3] == "cgroup2", words.back());
    for (const fs::path& name : own.lexically_relative(words[3])) {
      if (name == "..") break;
      Tighten(quota, group /= name);
    }
  }
  return quota;
}

const Quota& Quota::OfProcess() {
  static const Quota kQuota = Read("/");
  return kQuota;
}

uint64_t UsableMemory() {
  rlimit own = {RLIM_INFINITY, RLIM_INFINITY};
  getrlimit(RLIMIT_AS, &own);
  return std::min<uint64_t>({static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
                             own.rlim_cur, Quota::OfProcess().bytes});
}

cpu_set_t AllowedCores() {
  cpu_set_t cores{};
  sched_getaffinity(0, sizeof(cores), &cores);
  // With a binding, OpenMP has pinned this thread to the first of its places.
  const omp_proc_bind_t binding = omp_get_proc_bind();
  if (binding == omp_proc_bind_false || binding == omp_proc_bind_master) return cores;
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> ids(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, ids.data());
    for (const int id : ids) CPU_SET(id, &cores);
  }
  return cores;
}

int ThreadsWithinQuota(int cores, int sharers) {
  return std::max(
      1, static_cast<int>(std::min<double>(cores, std::ceil(Quota::OfProcess().cores / sharers))));
}

}  // namespace doppio
