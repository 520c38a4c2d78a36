#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "doppio/core/arguments.h"

namespace doppio::io {

// A data set: numbered rows of a few tensors each. Threads may share it. Its errors leave out the
// path.
class Rows {
 public:
  virtual ~Rows() = default;

  // At least one. An npz finds its columns by name; a minidb has them in order.
  virtual int64_t CountRows(const Strings& columns) const = 0;
  // For each column, those rows stacked along a new first dimension.
  virtual std::vector<Tensor> Stack(std::span<const int64_t> rows,
                                    const Strings& columns) const = 0;
};

// A view of one row of a contiguous tensor.
Tensor RowOf(const Tensor& tensor, int64_t row);

// By its name: "csv" for a table, "npz" for any file of arrays, else "minidb".
std::string RowFormatOf(const std::filesystem::path& path);

// A file that is already open is not read again.
std::shared_ptr<const Rows> OpenRows(const std::filesystem::path& path, const std::string& format);

}  // namespace doppio::io
