// CSV and TSV files, as spreadsheets save them. Errors leave out the path; see At.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "doppio/core/arguments.h"
#include "doppio/core/tensor.h"
#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio::io {

// By its name.
DOPPIO_API bool IsTable(const std::filesystem::path& path);

class DOPPIO_API Table {
 public:
  explicit Table(const std::filesystem::path& path);

  // These two give int64 where every number is whole, and else float64.
  Tensor Matrix() const;
  // Vectors, under the names of the header.
  NamedTensors Columns(const IsNeeded& is_needed) const;

  // For each choice: a column, by name or by number from 0, as a vector; or "first:last" as a
  // float32 matrix. If the first of several names no column, it stands for all that the others
  // leave. A vector is int64 if it is whole, or is text, which is numbered in sorted order; else
  // float32.
  NamedTensors ForTraining(const Strings& choices) const;
  // The sorted texts of a column that holds no number.
  Strings Classes(const std::string& column) const;

 private:
  struct Row {
    int64_t number;  // From 1, as a spreadsheet counts.
    Strings cells;
  };
  using Selection = std::vector<size_t>;

  void Split(std::string_view text);
  void Square();
  void SettleDecimals();
  void TakeHeader();

  std::optional<long double> NumberIn(std::string cell) const;
  std::string NameOf(size_t column) const;
  std::optional<size_t> Find(const std::string& column) const;
  Selection RangeOf(const std::string& choice) const;
  Strings ClassesOf(size_t column) const;
  Tensor Numbers(const Selection& columns, bool as_vector) const;
  Tensor VectorForTraining(size_t column) const;

  char separator_ = ',';
  bool has_decimal_commas_ = false;
  size_t width_ = 0;
  Strings header_;
  std::vector<Row> rows_;
};

// A header, and a row for each index of the first dimension, in which the tensors must agree.
void WriteTable(const NamedTensors& tensors, char separator, OutputFile& out);

}  // namespace doppio::io
