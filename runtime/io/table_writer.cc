#include <csv.h>

#include <array>
#include <charconv>
#include <functional>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/table.h"

namespace doppio::io {
namespace {

// An apostrophe keeps a spreadsheet from running it as a formula, and us from reading a number.
std::string TextCell(std::string text) {
  if (text.find_first_of("=+-@\t\r.0123456789") == 0 || text.empty()) text.insert(0, "'");
  std::string cell(csv_write(nullptr, 0, text.data(), text.size()), '\0');
  csv_write(cell.data(), cell.size(), text.data(), text.size());
  return cell;
}

using CellAt = std::function<std::string(int64_t)>;

// With the fewest digits that read back as the same number.
template <class T>
CellAt CellsAs(const Tensor& tensor) {
  return [numbers = tensor.To(kCpu).Cast(DTypeOf<T>()).template ToVector<T>()](int64_t i) {
    std::array<char, 32> digits{};
    return std::string(digits.begin(), std::to_chars(digits.begin(), digits.end(), numbers[i]).ptr);
  };
}

CellAt CellsOf(const Tensor& tensor) {
  Require(!kQuantizedTypes.contains(tensor.dtype()),
          "a table would lose the scale and zero point of ", tensor.spec());
  if (tensor.dtype() == DType::kFloat64) return CellsAs<double>(tensor);
  if (tensor.dtype() == DType::kUInt64) return CellsAs<uint64_t>(tensor);
  return kFloatTypes.contains(tensor.dtype()) ? CellsAs<float>(tensor) : CellsAs<int64_t>(tensor);
}

}  // namespace

void WriteTable(const NamedTensors& tensors, char separator, OutputFile& out) {
  Require(!tensors.empty(), "there are no tensors to save");
  const auto rows_of = [](const Tensor& tensor) {
    return tensor.rank() > 0 ? tensor.shape()[0] : 1;
  };
  const auto& [first_name, first] = *tensors.begin();
  std::vector<std::pair<int64_t, CellAt>> blocks;
  Strings cells;
  for (const auto& [name, tensor] : tensors) {
    Require(rows_of(tensor) == rows_of(first), Quoted(first_name), " is ", first.spec(), " and ",
            Quoted(name), " is ", tensor.spec(),
            ", but a table's columns have one length; save them apart");
    const int64_t width =
        tensor.rank() > 1 ? NumElements({tensor.shape().begin() + 1, tensor.shape().end()}) : 1;
    for (int64_t c = 0; c < width; ++c)
      cells.push_back(TextCell(tensor.rank() > 1 ? StrCat(name, '_', c) : name));
    blocks.emplace_back(width, CellsOf(tensor));
  }
  const std::string_view between(&separator, 1);
  out.Write(Join(cells, between) + '\n');
  for (int64_t row = 0; row < rows_of(first); ++row) {
    cells.clear();
    for (const auto& [width, cell_at] : blocks) {
      for (int64_t c = 0; c < width; ++c) cells.push_back(cell_at(row * width + c));
    }
    out.Write(Join(cells, between) + '\n');
  }
}

}  // namespace doppio::io
