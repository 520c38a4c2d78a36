#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/base/text.h"
#include "doppio/core/net.h"

namespace doppio::tools {

// The descriptions of flags that may be repeated. Any other may be so only with the same value.
inline constexpr const char* kList = "list";
inline constexpr const char* kFileList = "list of files";
inline constexpr const char* kLastCounts = "the last value counts";

// Sets the gflags that the source file `defined_in` defines. It takes the syntax that gflags does,
// but fails with an Error that has the likely fix, where gflags would exit.
void SetFlags(std::span<char* const> arguments, std::string_view defined_in);

bool IsGiven(const char* flag);

// What a flag was set to each time.
const std::vector<std::string>& ValuesOf(std::string_view flag);
// The items of all of those, with commas between them. In a kFileList, a file whose path has a
// comma stays whole.
std::vector<std::string> ListOf(const std::string& flag);

// The parts of `text`, empty ones too, without the spaces around them.
std::vector<std::string> Split(std::string_view text, char separator);
// The items of a list with commas between them.
std::vector<std::string> Items(std::string_view list);

// Fails if a flag's number would become 0 as a float32.
void RequireNoUnderflow(double number);

// Unlike LoadNet, it refuses a file that holds nothing.
Net LoadFilledNet(const std::string& file);

// Fails unless each output can be written, and is neither an input nor another output.
void CheckDestinations(const std::vector<std::string>& outputs, std::vector<std::string> inputs);

// The same for files of nets or plans, whose names must also suit that format.
void CheckNetDestinations(const std::vector<std::string>& outputs, std::vector<std::string> inputs);

// Fails if anything that was printed was lost.
void FlushStandardOutput();

// Runs a command's work, reports its warnings and its failure, and returns the exit status.
int RunCommand(const std::function<void()>& work);
// The same, once it has set the flags; --help and --version it answers itself.
int RunTool(std::span<char* const> command, std::string_view flags_defined_in,
            std::string_view help, const std::function<void()>& work);

}  // namespace doppio::tools
