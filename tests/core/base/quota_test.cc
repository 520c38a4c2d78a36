#include "doppio/core/base/quota.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <map>
#include <string>

namespace doppio::test {
namespace {

// The quota of a machine that has only these files.
Quota QuotaOf(const std::map<std::string, std::string>& files) {
  const std::filesystem::path root = testing::TempDir() + "quota" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }
  const Quota quota = Quota::Read(root);
  std::filesystem::remove_all(root);
  return quota;
}

TEST(Quota, Version2TakesTheTightestOfTheGroupsAbove) {
  const Quota quota = QuotaOf({{"proc/self/mountinfo", "9 1 0:2 / /cg rw - cgroup2 none rw"},
                               {"proc/self/cgroup", "0::/pod/box"},
                               {"cg/pod/cpu.max", "150000 100000"},
                               {"cg/pod/memory.max", "max"},
                               {"cg/pod/box/cpu.max", "max 100000"},
                               {"cg/pod/box/memory.max", "4096"},
                               {"cg/pod/other/memory.max", "1"}});
  EXPECT_EQ(quota.cores, 1.5);
  EXPECT_EQ(quota.bytes, 4096);
}

TEST(Quota, Version1IsReadWhereAContainerMountsIt) {
  const Quota quota = QuotaOf({{"proc/self/mountinfo",
                                "8 1 0:2 /box /cpu rw shared:5 - cgroup cgroup rw,cpu,cpuacct\n"
                                "9 1 0:3 /box /memory rw - cgroup cgroup rw,memory"},
                               {"proc/self/cgroup", "3:memory:/box\n2:cpu,cpuacct:/box/job"},
                               {"cpu/cpu.cfs_quota_us", "-1"},
                               {"cpu/cpu.cfs_period_us", "100000"},
                               {"cpu/job/cpu.cfs_quota_us", "200000"},
                               {"cpu/job/cpu.cfs_period_us", "50000"},
                               {"memory/memory.limit_in_bytes", "8192"}});
  EXPECT_EQ(quota.cores, 4);
  EXPECT_EQ(quota.bytes, 8192);
}

TEST(Quota, NoGroupsSetNoLimit) { EXPECT_TRUE(std::isinf(QuotaOf({}).cores)); }

}  // namespace
}  // namespace doppio::test
