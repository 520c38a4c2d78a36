#include "doppio/core/dtype.h"

#include <array>
#include <ostream>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

struct Facts {
  DType dtype;
  std::string_view name;
  size_t size;
  std::string_view caffe2_name;
  int64_t caffe2_number;
};

constexpr std::array<Facts, 16> kFacts = {{
    {DType::kBool, "bool", 1, "bool", 5},
    {DType::kUInt8, "uint8", 1, "byte", 6},
    {DType::kInt8, "int8", 1, "int8", 7},
    {DType::kUInt16, "uint16", 2, "uint16", 8},
    {DType::kInt16, "int16", 2, "int16", 9},
    {DType::kInt32, "int32", 4, "int", 2},
    {DType::kInt64, "int64", 8, "int64", 10},
    {DType::kFloat16, "float16", 2, "float16", 12},
    {DType::kBFloat16, "bfloat16", 2, "bfloat16", -1},
    {DType::kFloat32, "float32", 4, "float", 1},
    {DType::kFloat64, "float64", 8, "double", 13},
    {DType::kQUInt8, "quint8", 1, "quint8", -1},
    {DType::kQInt8, "qint8", 1, "qint8", -1},
    {DType::kQInt32, "qint32", 4, "qint32", -1},
    {DType::kUInt32, "uint32", 4, "uint32", -1},
    {DType::kUInt64, "uint64", 8, "uint64", -1},
}};

}  // namespace

std::string_view Name(DType dtype) { return kFacts[static_cast<size_t>(dtype)].name; }

size_t SizeOf(DType dtype) { return kFacts[static_cast<size_t>(dtype)].size; }

DType StorageOf(DType dtype) {
  switch (dtype) {
    case DType::kQUInt8: return DType::kUInt8;
    case DType::kQInt8: return DType::kInt8;
    case DType::kQInt32:
    case DType::kUInt32: return DType::kInt32;
    case DType::kUInt64: return DType::kInt64;
    default: return dtype;
  }
}

std::optional<DType> ParseDType(std::string_view name) {
  const std::string lower = Lowercase(name);
  for (const Facts& facts : kFacts) {
    if (lower == facts.name || lower == facts.caffe2_name) return facts.dtype;
  }
  return std::nullopt;
}

std::optional<DType> DTypeFromNumber(int64_t data_type) {
  constexpr int64_t kByte = 3;
  if (data_type == kByte) return DType::kUInt8;
  for (const Facts& facts : kFacts) {
    if (data_type > 0 && data_type == facts.caffe2_number) return facts.dtype;
  }
  return std::nullopt;
}

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << Name(dtype); }

std::vector<DType> DTypeSet::members() const {
  std::vector<DType> members;
  for (const Facts& facts : kFacts) {
    if (contains(facts.dtype)) members.push_back(facts.dtype);
  }
  return members;
}

std::ostream& operator<<(std::ostream& out, DTypeSet dtypes) {
  return out << Join(dtypes.members(), ", ");
}

}  // namespace doppio
