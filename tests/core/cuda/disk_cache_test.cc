#include "doppio/core/cuda/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "doppio/core/cuda/compiler.h"
#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

namespace fs = std::filesystem;

const std::string kSource = "extern \"C\" __global__ void f(float* x) { *x = *x * 3 + 1; }";

std::string Read(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void Write(const fs::path& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(root_); }

  std::vector<fs::path> Files() const { return {fs::directory_iterator(cache_.folder()), {}}; }

  const fs::path root_ = fs::path(testing::TempDir()) / StrCat("doppio_cache_", getpid());
  const DiskCache cache_{root_ / "not yet made"};
};

TEST_F(DiskCacheTest, StaysWithinItsBudgetAndKeepsWhatIsUsed) {
  const DiskCache small(cache_.folder(), 20'000);
  small.Store("used", "value");
  for (int i = 0; i < 100; ++i) {
    small.Store(StrCat(i), std::string(1000, 'x'));
    ASSERT_EQ(small.Find("used"), "value");
    ASSERT_LE(Files().size(), 21);
  }
  EXPECT_GT(Files().size(), 10);
}

TEST_F(DiskCacheTest, FindsWhatWasStored) {
  const std::string value("a\0\r\nb", 5);
  EXPECT_EQ(cache_.Find("key"), std::nullopt);
  cache_.Store("key", value);
  EXPECT_EQ(DiskCache(cache_.folder()).Find("key"), value);
  EXPECT_EQ(cache_.Find("other key"), std::nullopt);
  EXPECT_EQ(Files().size(), 1);
}

TEST_F(DiskCacheTest, AnyDamageIsAMiss) {
  cache_.Store("key", "a value of some length");
  const fs::path file = Files().front();
  const std::string sound = Read(file);
  for (size_t i = 0; i < sound.size(); ++i) {
    std::string flipped = sound;
    flipped[i] ^= 1;
    for (const std::string& damaged : {flipped, sound.substr(0, i), sound + sound[i]}) {
      Write(file, damaged);
      EXPECT_EQ(cache_.Find("key"), std::nullopt) << damaged;
    }
  }
}

TEST_F(DiskCacheTest, AnotherKeysEntryIsAMiss) {
  cache_.Store("one", "1");
  const fs::path file = Files().front();
  const std::string entry = Read(file);
  fs::remove(file);
  cache_.Store("two", "2");
  Write(Files().front(), entry);
  EXPECT_EQ(cache_.Find("two"), std::nullopt);
}

TEST_F(DiskCacheTest, CompilingFillsAndRepairsTheCache) {
  const std::string cubin = Compile(kSource, 90, DiskCache());
  EXPECT_EQ(Compile(kSource, 90, cache_), cubin);
  const fs::path file = Files().front();
  const std::string entry = Read(file);
  fs::create_hard_link(file, root_ / "first");
  EXPECT_EQ(Compile(kSource, 90, cache_), cubin);
  EXPECT_TRUE(fs::equivalent(file, root_ / "first"));

  Write(file, entry.substr(0, entry.size() - 100));
  EXPECT_EQ(Compile(kSource, 90, cache_), cubin);
  EXPECT_EQ(Read(file), entry);

  EXPECT_NE(Compile(kSource, 80, cache_), cubin);
  EXPECT_EQ(Files().size(), 2);
}

TEST_F(DiskCacheTest, CompilesWhereNothingCanBeWritten) {
  const std::string cubin = Compile(kSource, 90, cache_);
  // Permissions do not stop root, so the entry and a folder are blocked by other means too.
  const fs::path file = Files().front();
  fs::remove(file);
  fs::create_directories(file / "in the way");
  EXPECT_EQ(Compile(kSource, 90, cache_), cubin);
  EXPECT_EQ(Files().size(), 1);

  Write(root_ / "file", "");
  EXPECT_EQ(Compile(kSource, 90, DiskCache(root_ / "file" / "folder")), cubin);

  fs::create_directory(root_ / "read-only");
  fs::permissions(root_ / "read-only", fs::perms::owner_read | fs::perms::owner_exec);
  EXPECT_EQ(Compile(kSource, 90, DiskCache(root_ / "read-only")), cubin);
}

TEST_F(DiskCacheTest, ProcessesThatShareItAlwaysFindAWholeEntry) {
  const auto store_and_find = [&](char letter) {
    for (int i = 0; i < 50; ++i) {
      cache_.Store("key", std::string(100'000, letter));
      const std::optional<std::string> found = cache_.Find("key");
      if (!found || *found != std::string(100'000, found->front())) return false;
    }
    return true;
  };
  const pid_t child = fork();
  if (child == 0) _exit(store_and_find('a') ? 0 : 1);
  EXPECT_TRUE(store_and_find('b'));
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(Files().size(), 1);
}

TEST(DiskCacheDeathTest, TheEnvironmentChoosesTheFolder) {
  const auto print_folders = [] {
    clearenv();
    std::string folders = DiskCache::FromEnvironment().folder();
    for (const char* name : {"HOME", "XDG_CACHE_HOME", "DOPPIO_CACHE_DIR"}) {
      setenv(name, name, 1);
      folders += StrCat("|", DiskCache::FromEnvironment().folder().native());
    }
    fputs(folders.c_str(), stderr);
    _exit(0);
  };
  EXPECT_EXIT(print_folders(), testing::ExitedWithCode(0),
              "^\\|HOME/.cache/doppio\\|XDG_CACHE_HOME/doppio\\|DOPPIO_CACHE_DIR$");
}

TEST(CompileTest, AnUnknownArchitectureIsNamed) {
  try {
    Compile(kSource, 11, DiskCache());
    FAIL();
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find("sm_11"), std::string::npos) << error.what();
  }
}

}  // namespace
}  // namespace doppio::cuda
