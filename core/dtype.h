#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iosfwd>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "doppio/core/api.h"

// CUDA's halves, without its headers.
struct __half;
struct __nv_bfloat16;

namespace doppio {

enum class DType : uint8_t {
  kBool,
  kUInt8,
  kInt8,
  kUInt16,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kQUInt8,
  kQInt8,
  kQInt32,
  kUInt32,
  kUInt64,
};

// NumPy's name where it has one ("float32"), else PyTorch's ("bfloat16", "quint8").
DOPPIO_API std::string_view Name(DType dtype);
DOPPIO_API size_t SizeOf(DType dtype);
// The integers as which kernels and engines see a quantized dtype, uint32 or uint64. Any other
// dtype is its own.
DOPPIO_API DType StorageOf(DType dtype);
// Takes our names and Caffe2's ("float", "DOUBLE"), in either case.
DOPPIO_API std::optional<DType> ParseDType(std::string_view name);
// Takes a number of TensorProto.DataType.
DOPPIO_API std::optional<DType> DTypeFromNumber(int64_t data_type);
DOPPIO_API std::ostream& operator<<(std::ostream& out, DType dtype);

class DOPPIO_API DTypeSet {
 public:
  constexpr DTypeSet(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) bits_ |= Bit(dtype);
  }

  constexpr bool contains(DType dtype) const { return (bits_ & Bit(dtype)) != 0; }
  std::vector<DType> members() const;

  constexpr DTypeSet operator|(DTypeSet other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool operator==(const DTypeSet&) const = default;

 private:
  static constexpr uint32_t Bit(DType dtype) { return 1U << static_cast<unsigned>(dtype); }

  uint32_t bits_ = 0;
};

DOPPIO_API std::ostream& operator<<(std::ostream& out, DTypeSet dtypes);

inline constexpr DTypeSet kBoolType = {DType::kBool};
inline constexpr DTypeSet kIntegerTypes = {DType::kUInt8, DType::kInt8,  DType::kUInt16,
                                           DType::kInt16, DType::kInt32, DType::kInt64};
inline constexpr DTypeSet kHalfTypes = {DType::kFloat16, DType::kBFloat16};
inline constexpr DTypeSet kFloatTypes = kHalfTypes | DTypeSet{DType::kFloat32, DType::kFloat64};
inline constexpr DTypeSet kNumberTypes = kIntegerTypes | kFloatTypes;
inline constexpr DTypeSet kPlainTypes = kBoolType | kNumberTypes;
inline constexpr DTypeSet kQuantizedTypes = {DType::kQUInt8, DType::kQInt8, DType::kQInt32};
// Expressions take these, but they are in none of the sets above: few kernels do.
inline constexpr DTypeSet kWideUnsignedTypes = {DType::kUInt32, DType::kUInt64};
inline constexpr DTypeSet kUnquantizedTypes = kPlainTypes | kWideUnsignedTypes;
inline constexpr DTypeSet kAllTypes = kUnquantizedTypes | kQuantizedTypes;

// The integers of a quantized dtype; any other dtype is its own.
inline DType Unquantized(DType dtype) {
  return kQuantizedTypes.contains(dtype) ? StorageOf(dtype) : dtype;
}

// The bits of a half-precision element. Tensor::Cast converts them.
struct Float16 {
  uint16_t bits;
  bool operator==(const Float16&) const = default;
};
struct BFloat16 {
  uint16_t bits;
  bool operator==(const BFloat16&) const = default;
};

namespace detail {
template <class T>
constexpr std::optional<DType> StoredBy() {
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_same_v<T, uint8_t>) return DType::kUInt8;
  if (std::is_same_v<T, int8_t>) return DType::kInt8;
  if (std::is_same_v<T, uint16_t>) return DType::kUInt16;
  if (std::is_same_v<T, int16_t>) return DType::kInt16;
  if (std::is_same_v<T, int32_t>) return DType::kInt32;
  if (std::is_same_v<T, uint32_t>) return DType::kUInt32;
  if (std::is_same_v<T, uint64_t>) return DType::kUInt64;
  if (std::is_same_v<T, int64_t> || std::is_same_v<T, long long>) return DType::kInt64;
  if (std::is_same_v<T, Float16> || std::is_same_v<T, __half>) return DType::kFloat16;
  if (std::is_same_v<T, BFloat16> || std::is_same_v<T, __nv_bfloat16>) return DType::kBFloat16;
  if (std::is_same_v<T, float>) return DType::kFloat32;
  if (std::is_same_v<T, double>) return DType::kFloat64;
  return std::nullopt;
}
}  // namespace detail

template <class T>
constexpr DType DTypeOf() {
  static_assert(detail::StoredBy<T>().has_value(), "no dtype holds this C++ type");
  return *detail::StoredBy<T>();
}

// Calls `function(T{})`, where T is the C++ type that stores `dtype`.
template <class Function>
decltype(auto) VisitDType(DType dtype, Function&& function) {
  switch (Unquantized(dtype)) {
    case DType::kUInt32: return function(uint32_t{});
    case DType::kUInt64: return function(uint64_t{});
    case DType::kBool: return function(bool{});
    case DType::kUInt8: return function(uint8_t{});
    case DType::kInt8: return function(int8_t{});
    case DType::kUInt16: return function(uint16_t{});
    case DType::kInt16: return function(int16_t{});
    case DType::kInt32: return function(int32_t{});
    case DType::kInt64: return function(int64_t{});
    case DType::kFloat16: return function(Float16{});
    case DType::kBFloat16: return function(BFloat16{});
    case DType::kFloat32: return function(float{});
    default: return function(double{});
  }
}

}  // namespace doppio
