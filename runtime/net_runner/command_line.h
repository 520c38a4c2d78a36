#pragma once

#include <functional>
#include <span>
#include <string_view>

namespace doppio::net_runner {

// Sets the gflags that the source file `defined_in` defines. It takes the syntax that gflags does,
// but fails with an Error that has the likely fix, where gflags would exit.
void SetFlags(std::span<char* const> arguments, std::string_view defined_in);

bool IsGiven(const char* flag);

// Fails if anything that was printed was lost.
void FlushStandardOutput();

// Runs a command's work, reports its warnings and its failure, and returns the exit status.
int RunCommand(const std::function<void()>& work);

}  // namespace doppio::net_runner
