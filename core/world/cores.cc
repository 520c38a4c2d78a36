#include "doppio/core/world/cores.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "doppio/core/base/quota.h"

namespace doppio {
namespace {

bool IsBoundByDefault() {
  constexpr std::array kChoices = {"OMPI_MCA_hwloc_base_binding_policy",
                                   "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_hwloc_base_cpu_set",
                                   "OMPI_MCA_orte_rankfile", "OMPI_MCA_rmaps_base_mapping_policy"};
  const auto is_set = [](const char* name) { return std::getenv(name) != nullptr; };
  return is_set("OMPI_MCA_orte_bound_at_launch") && std::ranges::none_of(kChoices, is_set);
}

cpu_set_t CoresOf(pid_t process) {
  cpu_set_t cores{};
  sched_getaffinity(process, sizeof(cores), &cores);
  return cores;
}

}  // namespace

void LiftDefaultBinding(std::span<const cpu_set_t> neighbours) {
  cpu_set_t used{};
  for (const cpu_set_t& cores : neighbours) CPU_OR(&used, &used, &cores);
  const cpu_set_t offered = CoresOf(getppid());
  if (IsBoundByDefault() && CPU_COUNT(&used) < CPU_COUNT(&offered)) {
    sched_setaffinity(0, sizeof(offered), &offered);
  }
}

int ShareOfCores(std::span<const cpu_set_t> neighbours) {
  const cpu_set_t own = AllowedCores();
  double share = 1e-6;  // Thirds must add up to a whole.
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &own)) continue;
    const auto may_use = [core](const cpu_set_t& cores) { return CPU_ISSET(core, &cores); };
    share += 1.0 / static_cast<double>(std::ranges::count_if(neighbours, may_use));
  }
  return ThreadsWithinQuota(static_cast<int>(share), static_cast<int>(neighbours.size()));
}

}  // namespace doppio
