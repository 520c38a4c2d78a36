#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <iosfwd>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/tensor.h"

namespace doppio {

struct Net;

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Strings = std::vector<std::string>;

// The field of Caffe2's Argument that holds a value, in the order of ArgumentValue::Variant.
enum class ArgumentKind : uint8_t {
  kEmptyList,  // No field is set, which is how a file holds an empty list of any kind.
  kInt,
  kFloat,
  kString,
  kInts,
  kFloats,
  kStrings,
  kTensor,
  kTensors,
  kNet,
  kNets,
};

// Prints the field's name in a prototxt: "i", "floats".
DOPPIO_API std::ostream& operator<<(std::ostream& out, ArgumentKind kind);

// One argument's value. Copies share it, so a large list is held once.
class DOPPIO_API ArgumentValue {
 public:
  using NetPointer = std::shared_ptr<const Net>;
  using Variant = std::variant<std::monostate, int64_t, float, std::string, Ints, Floats, Strings,
                               Tensor, std::vector<Tensor>, NetPointer, std::vector<NetPointer>>;

  ArgumentValue() : ArgumentValue(std::monostate{}) {}
  template <class T>
    requires(!std::is_arithmetic_v<T> && std::constructible_from<Variant, T>)
  ArgumentValue(T value) : value_(std::make_shared<const Variant>(std::move(value))) {}
  ArgumentValue(std::integral auto value)
      : value_(std::make_shared<const Variant>(static_cast<int64_t>(value))) {}
  ArgumentValue(std::floating_point auto value)
      : value_(std::make_shared<const Variant>(static_cast<float>(value))) {}

  ArgumentKind kind() const { return static_cast<ArgumentKind>(value_->index()); }
  const Variant& variant() const { return *value_; }

  // T is bool, int, or a type of Variant. Values are not converted between kinds.
  template <class T>
  std::conditional_t<std::is_arithmetic_v<T>, T, const T&> as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return as<int64_t>() != 0;
    } else if constexpr (std::is_same_v<T, int>) {
      Require(std::in_range<int>(as<int64_t>()), as<int64_t>(), " is out of range");
      return static_cast<int>(as<int64_t>());
    } else {
      static const T kEmpty{};
      const T* value = std::get_if<T>(value_.get());
      Require(value != nullptr || (kind() == ArgumentKind::kEmptyList && !std::is_scalar_v<T>),
              "an argument is given in the field ", kind(), ", and read from another");
      return value != nullptr ? *value : kEmpty;
    }
  }

  // Floats compare by their bits; tensors and nets by identity.
  bool operator==(const ArgumentValue& other) const;

 private:
  std::shared_ptr<const Variant> value_;
};

DOPPIO_API std::ostream& operator<<(std::ostream& out, const ArgumentValue& value);

using Arguments = std::map<std::string, ArgumentValue, std::less<>>;

}  // namespace doppio
