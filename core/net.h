#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "doppio/core/arguments.h"
#include "doppio/core/device.h"

namespace doppio {

// An operator that a net's file defines; see docs/functions.md.
struct NetFunction;

// Caffe2's OperatorDef, as plain data.
struct Operator {
  std::string type{};
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
  Arguments arguments{};
  std::optional<Device> device{};
  std::string engine{};  // Names in order of preference, with commas between them.
  std::string name{};
  std::optional<uint32_t> random_seed{};
  bool is_gradient = false;
  int line = 0;  // In Net::file, from 1; 0 if not known.

  std::shared_ptr<const NetFunction> function{};  // What `type` names, if a file defines it.
  std::string within{};  // For messages: the calls from which it was written out.

  template <class T>
  T ArgumentOr(std::string_view argument, const T& absent = {}) const {
    const auto found = arguments.find(argument);
    return found != arguments.end() ? found->second.as<T>() : absent;
  }
};

// Caffe2's NetDef, as plain data. A Runner or a Predictor checks and runs it.
struct Net {
  std::string name{};
  std::vector<Operator> operators{};
  std::vector<std::string> external_inputs{};
  std::vector<std::string> external_outputs{};
  Arguments arguments{};
  std::optional<Device> device{};
  std::optional<uint32_t> random_seed{};
  std::string file{};  // Where it was read from, for messages.

  // Those that its file defines or imports, whether or not it calls them.
  std::vector<std::shared_ptr<const NetFunction>> functions{};

  Operator& Add(std::string type, std::vector<std::string> inputs, std::vector<std::string> outputs,
                Arguments operator_arguments = {}) {
    return operators.emplace_back(Operator{std::move(type), std::move(inputs), std::move(outputs),
                                           std::move(operator_arguments)});
  }
};

}  // namespace doppio
