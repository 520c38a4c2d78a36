#include "doppio/tools/net_runner/literals.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "doppio/core/base/text.h"

namespace doppio::tools {

Tensor ParseLiteral(std::string_view text) {
  using Json = nlohmann::json;
  const auto limit = [](int depth, auto, const auto&) {
    Require(depth <= kMaxRank, "its lists nest past the limit of ", kMaxRank);
    return true;
  };
  const Json literal = Json::parse(Lowercase(text), limit, /*allow_exceptions=*/false);
  Shape shape;
  std::vector<const Json*> items = {&literal};
  while (!items.empty() && items[0]->is_array()) {
    shape.push_back(std::ssize(*items[0]));
    for (const Json* list : std::exchange(items, {})) {
      Require(list->is_array() && std::ssize(*list) == shape.back(), "its lists differ in length");
      for (const Json& item : *list) items.push_back(&item);
    }
  }
  const auto all = [&](bool (Json::*is_such)() const noexcept) {
    return std::ranges::all_of(items, [&](const Json* item) { return (item->*is_such)(); });
  };
  const auto as = [&]<class T>(T) {
    std::vector<T> values(items.size());
    for (size_t i = 0; i < items.size(); ++i) values[i] = items[i]->get<T>();
    return Tensor::From(shape, values);
  };
  if (!items.empty() && all(&Json::is_boolean)) return as(false);
  Require(
      all(&Json::is_number),
      "write a number such as 0.5, true or false, or lists in brackets such as [[1, 2], [3, 4]]");
  for (const Json* item : items)
    Require(!item->is_number_unsigned() || item->get<int64_t>() >= 0, "int64 cannot hold ",
            item->dump());
  return all(&Json::is_number_integer) ? as(int64_t{}) : as(0.0);
}

}  // namespace doppio::tools
