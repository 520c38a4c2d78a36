#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "doppio/runtime/io/rows.h"
#include "doppio/runtime/io/worker_thread.h"

namespace doppio::io {

// The arguments of CreateDB.
struct RowSource {
  std::string db{};
  std::string db_type{};  // As RowFormatOf gives it.
  int64_t num_shards = 1;
  int64_t shard_id = 0;
  std::optional<uint64_t> shuffle_seed{};
  Strings arrays{};

  void Validate() const;
};

// What CreateDB makes: a position in the endless sequence of a data set's epochs, of which it takes
// every num_shards-th row. Threads may share it.
class RowReader {
 public:
  using Batch = std::vector<Tensor>;
  // One of `count` equal parts of a batch.
  struct Share {
    int index;
    int count;
    bool operator==(const Share&) const = default;
  };

  explicit RowReader(RowSource source);

  const RowSource& source() const { return source_; }

  // The next rows; with a size of 0, one row as it is. Another thread then reads ahead.
  Batch Take(int64_t batch_size, const Strings& outputs, Share share);
  // What Take would give.
  Batch Peek(int64_t batch_size, const Strings& outputs, Share share);

  // Those that were taken. What has been read ahead does not count.
  int64_t rows_read();
  void Seek(int64_t rows_read);

 private:
  void DropReadAhead();
  void Expect(int64_t batch_size, const Strings& outputs, Share share);
  void ReadAhead(size_t batch_bytes);
  int64_t rows_a_batch() const { return std::max<int64_t>(batch_size_, 1); }

  // For one thread at a time: the worker or, while that is idle, the caller.
  Batch Read(int64_t position);
  int64_t RowAt(int64_t position, int64_t rows);

  const RowSource source_;
  const std::shared_ptr<const Rows> rows_;

  std::mutex mutex_;
  int64_t rows_read_ = 0;
  int64_t batch_size_ = 0;
  Strings outputs_;
  Share share_ = {0, 1};
  std::deque<Batch> ready_;
  bool is_reading_ahead_ = false;

  std::deque<Batch> coming_;  // Those after `ready_`.
  int64_t shuffled_epoch_ = -1;
  std::vector<int64_t> shuffled_rows_;
  WorkerThread worker_;  // Last, so that it ends first.
};

}  // namespace doppio::io
