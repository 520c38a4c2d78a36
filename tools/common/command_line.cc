#include "doppio/tools/common/command_line.h"

#include <gflags/gflags.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <exception>
#include <filesystem>
#include <iostream>
#include <map>
#include <new>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"

DECLARE_bool(help);
DECLARE_bool(version);

namespace doppio::tools {
namespace {

namespace fs = std::filesystem;

using FlagTypes = std::map<std::string, std::string>;

std::map<std::string, std::vector<std::string>> given_values;

FlagTypes FlagsOf(std::string_view source_file) {
  std::vector<gflags::CommandLineFlagInfo> all;
  gflags::GetAllFlags(&all);
  FlagTypes flags;
  for (const auto& flag : all) {
    // gflags itself defines these two.
    if (flag.filename == source_file || flag.name == "help" || flag.name == "version") {
      flags[flag.name] = flag.type;
    }
  }
  return flags;
}

std::string NearestFlag(const std::string& name, const FlagTypes& flags) {
  if (flags.contains(name)) return StrCat(" (did you mean \"--", name, "\"?)");
  std::vector<std::string> names;
  for (const auto& flag : flags) names.push_back("--" + flag.first);
  return DidYouMean("--" + name, names);
}

[[noreturn]] void RefuseStray(const std::string& word, const FlagTypes& flags) {
  std::string hint = NearestFlag(word.substr(0, word.find('=')), flags);
  if (word == "true" || word == "false") {
    hint = StrCat(" (a switch takes its value after '=': --optimize=", word, ")");
  } else if (word.find('=') == std::string::npos) {
    if (word.ends_with(".npz")) hint = StrCat(" (did you mean --input_file=", word, "?)");
    if (word.ends_with("txt") || word.ends_with(".pb")) {
      hint = StrCat(" (did you mean --net=", word, "?)");
    }
  }
  Fail("unexpected argument '", Escaped(word), "'", hint, "; see --help");
}

struct Assignment {
  std::string name{};
  std::optional<std::string> value{};
};

Assignment ParseAssignment(const std::string& word, const FlagTypes& flags) {
  const size_t start = word.find_first_not_of('-');
  if (start != 1 && start != 2) RefuseStray(word, flags);
  const size_t equals = word.find('=');
  Assignment flag = {word.substr(start, equals - start)};
  if (equals != std::string::npos) flag.value = word.substr(equals + 1);
  std::ranges::replace(flag.name, '-', '_');
  if (flag.name == "h") flag.name = "help";

  if (flag.name.starts_with("no") && !flag.value) {
    const auto negated = flags.find(flag.name.substr(2));
    if (negated != flags.end() && negated->second == "bool") return {negated->first, "false"};
  }
  if (!flags.contains(flag.name)) {
    Fail("unknown flag ", word.substr(0, equals), NearestFlag(flag.name, flags), "; see --help");
  }
  if (!flag.value && flags.at(flag.name) == "bool") flag.value = "true";
  return flag;
}

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

// Where a file is or will be. It is empty for a stream, of which a write replaces nothing.
fs::path PlaceOf(const std::string& file) {
  std::error_code error;
  if (file.empty() || file == "/dev/stdout" || fs::is_other(file, error)) return {};
  return fs::weakly_canonical(fs::absolute(file), error);
}

}  // namespace

void SetFlags(std::span<char* const> arguments, std::string_view defined_in) {
  const FlagTypes flags = FlagsOf(defined_in);
  for (size_t i = 0; i < arguments.size(); ++i) {
    auto [name, value] = ParseAssignment(arguments[i], flags);
    if (!value) {
      Require(++i < arguments.size() && !std::string_view(arguments[i]).starts_with("--"), "--",
              name, " needs a value: --", name, "=VALUE");
      value = arguments[i];
    }
    const gflags::CommandLineFlagInfo before = gflags::GetCommandLineFlagInfoOrDie(name.c_str());
    if (gflags::SetCommandLineOption(name.c_str(), value->c_str()).empty()) {
      Fail("--", name, " takes ",
           flags.at(name) == "bool"     ? "true or false"
           : flags.at(name) == "double" ? "a number"
                                        : "a whole number (" + flags.at(name) + ")",
           ", not '", Escaped(*value), "'");
    }
    const std::string after = gflags::GetCommandLineFlagInfoOrDie(name.c_str()).current_value;
    Require(before.is_default || before.description == kList || before.description == kFileList ||
                before.description == kLastCounts || before.current_value == after,
            "--", name, " is given twice, as '", Escaped(before.current_value), "' and '",
            Escaped(*value), "'; keep one");
    given_values[name].push_back(*value);
  }
}

bool IsGiven(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

const std::vector<std::string>& ValuesOf(std::string_view flag) {
  return given_values[std::string(flag)];
}

std::vector<std::string> ListOf(const std::string& flag) {
  const bool names_files =
      gflags::GetCommandLineFlagInfoOrDie(flag.c_str()).description == kFileList;
  std::vector<std::string> items;
  for (const std::string& value : ValuesOf(flag)) {
    std::error_code absent;
    for (std::string& item :
         names_files&& fs::exists(value, absent) ? std::vector{value} : Items(value))
      items.push_back(std::move(item));
  }
  return items;
}

void RequireNoUnderflow(double number) {
  Require(number == 0 || static_cast<float>(number) != 0, "float32 cannot hold ", number);
}

Net LoadFilledNet(const std::string& file) {
  Net net = LoadNet(file);
  Require(!net.operators.empty() || !net.name.empty(), file,
          " has no operators; it may be empty, or cut short");
  return net;
}

std::vector<std::string> Split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(Trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return parts;
}

std::vector<std::string> Items(std::string_view list) {
  std::vector<std::string> items = Split(list, ',');
  std::erase(items, "");
  return items;
}

void CheckDestinations(const std::vector<std::string>& outputs, std::vector<std::string> inputs) {
  for (const std::string& output : outputs) {
    RequireWritable(output);
    const fs::path place = PlaceOf(output);
    for (const std::string& other : inputs) {
      Require(place.empty() || PlaceOf(other) != place, "writing ", output, " would overwrite ",
              other, "; give each output a new name");
    }
    inputs.push_back(output);
  }
}

void CheckNetDestinations(const std::vector<std::string>& outputs,
                          std::vector<std::string> inputs) {
  for (const std::string& file : outputs)
    io::At(file, [&] { io::RefuseOtherExtensions(file, io::kNetExtensions); });
  CheckDestinations(outputs, std::move(inputs));
}

void FlushStandardOutput() {
  if (!std::cout.flush()) Fail("cannot write to standard output: ", std::strerror(errno));
}

int RunCommand(const std::function<void()>& work) {
  // A closed pipe or a limit on file size then fails the write, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    SetWarningHandler(
        [](const std::string& message) { std::cerr << "warning: " + message + '\n'; });
    work();
    FlushStandardOutput();
    return 0;
  } catch (const std::bad_alloc&) {
    std::cerr << "error: out of memory\n";
  } catch (const std::exception& error) {
    std::cerr << "error: " << Escaped(error.what(), "\n") << '\n';
  } catch (...) {
    std::cerr << "error: a plug-in threw something that is not a std::exception\n";
  }
  return 1;
}

int RunTool(std::span<char* const> command, std::string_view flags_defined_in,
            std::string_view help, const std::function<void()>& work) {
  return RunCommand([&] {
    SetFlags(command.subspan(1), flags_defined_in);
    if (FLAGS_help) {
      std::cout << help;
    } else if (FLAGS_version) {
      std::cout << fs::path(command[0]).filename().string() << " " DOPPIO_VERSION "\n";
    } else {
      work();
    }
  });
}

}  // namespace doppio::tools
