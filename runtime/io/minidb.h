#pragma once

// Caffe2's minidb: records of two lengths, a key and a value. Errors leave out the path; see At.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/runtime/io/input_file.h"
#include "doppio/runtime/io/output_file.h"

namespace doppio::io {

// Writes the file whole or not at all.
class MinidbWriter {
 public:
  explicit MinidbWriter(const std::filesystem::path& path) : file_(path) {}

  void Put(std::string_view key, std::string_view value);
  void Commit() { file_.Commit(); }

 private:
  OutputFile file_;
};

// Threads may share it.
class MinidbFile {
 public:
  // Finds the records, and fails unless the last one ends where the file does.
  explicit MinidbFile(const std::filesystem::path& path);

  int64_t num_records() const { return std::ssize(records_); }
  int64_t bytes() const { return bytes_; }
  std::string Key(int64_t record) const;
  std::string Value(int64_t record) const;

 private:
  struct Record {
    int64_t key_offset;
    int32_t key_bytes;
    int32_t value_bytes;
  };

  void FindRecords();
  std::string Read(int64_t offset, int64_t bytes) const;

  FileHandle file_;
  int64_t bytes_ = 0;
  std::vector<Record> records_;
};

}  // namespace doppio::io
