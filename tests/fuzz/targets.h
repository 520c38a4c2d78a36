#pragma once

// What the fuzzers feed, and what the tests replay.

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/runtime/workspace.h"

namespace doppio::fuzz {

struct Target {
  std::string_view name;
  // Reads the bytes and uses the result. It may throw an Error, and must do nothing worse.
  void (*use)(std::string_view bytes);
  std::vector<std::string> (*seeds)();
};

const std::vector<Target>& Targets();

// Whether the target takes the bytes without an Error, and without running out of memory.
bool Accepts(const Target& target, std::string_view bytes);

// A file that only this process has, with these contents.
std::filesystem::path FileOf(std::string_view bytes, const char* extension = "");
std::string ContentsOf(const std::filesystem::path& file);

// Runs the net, but not for long. One that may touch a file or another process is only checked.
void RunBriefly(const Net& net, Workspace& workspace, bool optimize);

void UseNet(std::string_view bytes);
std::vector<std::string> NetSeeds();
void UseOperators(std::string_view bytes);
std::vector<std::string> OperatorSeeds();
void UseOnnx(std::string_view bytes);
std::vector<std::string> OnnxSeeds();

}  // namespace doppio::fuzz
