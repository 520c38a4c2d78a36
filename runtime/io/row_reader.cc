#include "doppio/runtime/io/row_reader.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/place.h"

namespace doppio::io {
namespace {

constexpr int64_t kMaxShards = 1 << 20;
constexpr int64_t kMaxBatchSize = 1 << 24;

std::shared_ptr<const Rows> Open(const RowSource& source) {
  source.Validate();
  return OpenRows(source.db, source.db_type);
}

// Not std::shuffle, whose order differs between libraries: a checkpoint's position relies on it.
std::vector<int64_t> Permutation(int64_t size, uint64_t seed, uint64_t epoch) {
  std::seed_seq seeds = {seed, seed >> 32, epoch, epoch >> 32};
  std::mt19937_64 random(seeds);
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);
  return order;
}

}  // namespace

void RowSource::Validate() const {
  Require(db_type == "minidb" || db_type == "npz" || db_type == "csv", "`db_type` is ",
          Quoted(db_type), ", and must be \"minidb\", \"csv\" or \"npz\"");
  Require(num_shards >= 1 && num_shards <= kMaxShards, "`num_shards` is ", num_shards,
          ", and must be from 1 to ", kMaxShards);
  Require(shard_id >= 0 && shard_id < num_shards, "`shard_id` is ", shard_id,
          ", and must be from 0 to ", num_shards - 1);
  Require(arrays.empty() || db_type != "minidb", "`arrays` is only for an npz or a table");
}

RowReader::RowReader(RowSource source) : source_(std::move(source)), rows_(Open(source_)) {}

RowReader::Batch RowReader::Take(int64_t batch_size, const Strings& outputs, Share share) {
  const std::lock_guard lock(mutex_);
  Expect(batch_size, outputs, share);
  if (ready_.empty() && std::exchange(is_reading_ahead_, false)) {
    worker_.Wait();
    ready_.swap(coming_);
  }
  if (ready_.empty()) ready_.push_back(Read(rows_read_));
  Batch batch = std::move(ready_.front());
  ready_.pop_front();
  rows_read_ += rows_a_batch();
  if (!is_reading_ahead_) {
    size_t bytes = 0;
    for (const Tensor& column : batch) bytes += column.bytes();
    ReadAhead(bytes);
  }
  return batch;
}

RowReader::Batch RowReader::Peek(int64_t batch_size, const Strings& outputs, Share share) {
  const std::lock_guard lock(mutex_);
  DropReadAhead();
  Expect(batch_size, outputs, share);
  return Read(rows_read_);
}

int64_t RowReader::rows_read() {
  const std::lock_guard lock(mutex_);
  return rows_read_;
}

void RowReader::Seek(int64_t rows_read) {
  Require(rows_read >= 0 && rows_read <= INT64_MAX / 2 / source_.num_shards,
          "a reader cannot have read ", rows_read, " rows");
  const std::lock_guard lock(mutex_);
  DropReadAhead();
  rows_read_ = rows_read;
}

void RowReader::DropReadAhead() {
  worker_.Wait();
  is_reading_ahead_ = false;
  ready_.clear();
  coming_.clear();
}

void RowReader::Expect(int64_t batch_size, const Strings& outputs, Share share) {
  if (batch_size == batch_size_ && outputs == outputs_ && share == share_) return;
  Require(batch_size >= 0 && batch_size <= kMaxBatchSize, "`batch_size` is ", batch_size,
          ", and must be from 0 to ", kMaxBatchSize);
  Require(source_.arrays.empty() || source_.arrays.size() == outputs.size(), "CreateDB lists ",
          Counted(std::ssize(source_.arrays), "array"), ", and the operator has ",
          Counted(std::ssize(outputs), "output"));
  Require(std::max<int64_t>(batch_size, 1) % share.count == 0, "a `batch_size` of ", batch_size,
          " does not divide among ", share.count, " ranks; change one of the two numbers");
  DropReadAhead();
  share_ = share;
  batch_size_ = batch_size;
  outputs_ = outputs;
}

// Small batches are read many at a time, since waking a thread costs more than one of them.
void RowReader::ReadAhead(size_t batch_bytes) {
  constexpr size_t kBytesAtATime = 512 << 10;
  constexpr size_t kMostBatches = 64;
  const size_t count = std::clamp<size_t>(kBytesAtATime / (batch_bytes + 1), 1, kMostBatches);
  worker_.Start([this, count, first = rows_read_ + std::ssize(ready_) * rows_a_batch()] {
    try {
      while (coming_.size() < count) {
        coming_.push_back(Read(first + std::ssize(coming_) * rows_a_batch()));
      }
    } catch (const std::exception&) {
      return;  // If that batch is ever taken, Take reads it again and fails.
    }
  });
  is_reading_ahead_ = true;
}

RowReader::Batch RowReader::Read(int64_t position) {
  return At(source_.db, [&] {
    const Strings& columns = source_.arrays.empty() ? outputs_ : source_.arrays;
    const int64_t size = rows_->CountRows(columns);
    std::vector<int64_t> rows(rows_a_batch() / share_.count);
    position += share_.index * std::ssize(rows);
    for (int64_t& row : rows) row = RowAt(position++, size);
    Batch batch = rows_->Stack(rows, columns);
    if (batch_size_ == 0) {
      for (Tensor& column : batch) column = RowOf(column, 0);
    }
    return batch;
  });
}

int64_t RowReader::RowAt(int64_t position, int64_t rows) {
  const int64_t of_all_shards = position * source_.num_shards + source_.shard_id;
  if (!source_.shuffle_seed) return of_all_shards % rows;
  const int64_t epoch = of_all_shards / rows;
  if (epoch != shuffled_epoch_ || rows != std::ssize(shuffled_rows_)) {
    shuffled_rows_ = Permutation(rows, *source_.shuffle_seed, epoch);
    shuffled_epoch_ = epoch;
  }
  return shuffled_rows_[of_all_shards % rows];
}

}  // namespace doppio::io
