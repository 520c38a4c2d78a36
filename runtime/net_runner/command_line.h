#pragma once

#include <span>
#include <string_view>

namespace doppio::net_runner {

// Sets the gflags that the source file `defined_in` defines. It takes the syntax that gflags does,
// but fails with an Error that has the likely fix, where gflags would exit.
void SetFlags(std::span<char* const> arguments, std::string_view defined_in);

bool IsGiven(const char* flag);

}  // namespace doppio::net_runner
