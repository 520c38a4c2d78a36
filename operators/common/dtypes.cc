#include "doppio/operators/common/dtypes.h"

#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace doppio {

DType DTypeArg(const OpContext& op, std::string_view name, DTypeSet allowed) {
  const ArgumentValue& value = op.argument(name);
  const std::optional<DType> dtype = value.kind() == ArgumentKind::kString
                                         ? ParseDType(value.as<std::string>())
                                         : DTypeFromNumber(value.as<int64_t>());
  Require(dtype && allowed.contains(*dtype), "`", name, "` is ", value, ", and must name one of ",
          allowed);
  return *dtype;
}

DType DTypeArgOr(const OpContext& op, DType fallback, DTypeSet allowed) {
  return op.has_arg("dtype") ? DTypeArg(op, "dtype", allowed) : fallback;
}

std::pair<int64_t, int64_t> IntegerRange(DType dtype) {
  return VisitDType(dtype, [dtype]<class T>(T) -> std::pair<int64_t, int64_t> {
    if constexpr (std::is_integral_v<T>) {
      return {std::numeric_limits<T>::min(),
              std::min<uint64_t>(std::numeric_limits<T>::max(), INT64_MAX)};
    } else {
      Fail(dtype, " is not an integer dtype");
    }
  });
}

void RequireInRange(float value, DType dtype, std::string_view name) {
  constexpr float kRoundsToInfinity = 65520;
  Require(dtype != DType::kFloat16 || !(std::abs(value) >= kRoundsToInfinity) || std::isinf(value),
          "`", name, "` has ", value, ", and float16 holds at most ", kHighestFloat16);
}

void RequireInRange(int64_t value, DType dtype, std::string_view name) {
  if (kFloatTypes.contains(dtype)) return RequireInRange(static_cast<float>(value), dtype, name);
  const auto [low, high] = IntegerRange(dtype);
  Require(low <= value && value <= high, "`", name, "` has ", value, ", and ", dtype, " holds ",
          low, " to ", high);
}

DType Widened(DType dtype) { return kHalfTypes.contains(dtype) ? DType::kFloat32 : dtype; }

Part CastPart(Composer& op, const Part& part, DType dtype) {
  if (part.dtype() == dtype) return part;
  return op.Compute({part}, [&](const Exprs& in) { return Cast(in[0], dtype); });
}

}  // namespace doppio
