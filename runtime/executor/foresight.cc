#include "doppio/runtime/executor/foresight.h"

#include <algorithm>
#include <utility>

namespace doppio {

Foresight::~Foresight() {
  const std::lock_guard lock(mutex_);
  is_ending_ = true;
  has_work_.notify_all();
}

std::unique_ptr<LinkedExecutable> Foresight::Take(BlobReader& blobs, Folding folding) {
  std::unique_lock lock(mutex_);
  if (series_ == nullptr) return nullptr;
  std::unique_ptr<LinkedExecutable> next;
  if (series_->IsAt(taken_ + 1, blobs)) {
    has_result_.wait(lock, [&] { return ready_.contains(taken_ + 1); });
    next = std::move(ready_.extract(++taken_).mapped());
  }
  if (next == nullptr || next->executable().folding != folding || !next->executable().Fits(blobs)) {
    Follow(nullptr);
    latest_.clear();
    return nullptr;
  }
  has_work_.notify_one();
  return next;
}

void Foresight::Observe(std::shared_ptr<const Executable> executable, const BlobReader& blobs) {
  const std::lock_guard lock(mutex_);
  if (latest_.size() == 3) latest_.pop_front();
  latest_.push_back(newest_ = std::move(executable));
  // Until the sizes are understood, every thread would run the passes.
  if (latest_.size() < 3 || !latest_[2]->graph.is_resized) return;
  Follow(Series::Of(latest_[0]->graph, latest_[1]->graph, latest_[2]->graph, blobs));
  while (series_ != nullptr && std::ssize(workers_) < threads_)
    workers_.emplace_back([this] { Work(); });
}

void Foresight::Retire(std::unique_ptr<LinkedExecutable> linked) {
  const std::lock_guard lock(mutex_);
  retired_.push_back(std::move(linked));
}

void Foresight::Follow(std::shared_ptr<const Series> series) {
  series_ = std::move(series);
  taken_ = begun_ = 0;
  for (auto& [run, linked] : std::exchange(ready_, {})) retired_.push_back(std::move(linked));
  has_work_.notify_all();
}

void Foresight::Work() {
  CheckedNet::NeverPollOnThisThread();
  // A short series wastes little: the lead grows with the runs that were foreseen rightly.
  const auto is_behind = [&] {
    return series_ != nullptr && begun_ - taken_ < std::min<int64_t>(2 + taken_, 2 * threads_);
  };
  for (std::unique_lock lock(mutex_);;) {
    has_work_.wait(lock, [&] { return is_ending_ || is_behind() || !retired_.empty(); });
    if (is_ending_) return;
    std::vector<std::unique_ptr<LinkedExecutable>> retired = std::exchange(retired_, {});
    const std::shared_ptr<const Series> series = is_behind() ? series_ : nullptr;
    const int64_t run = series != nullptr ? ++begun_ : 0;
    std::shared_ptr<const Executable> executable = newest_;
    if (is_behind()) has_work_.notify_one();
    lock.unlock();
    retired.clear();
    std::unique_ptr<LinkedExecutable> linked;
    try {
      if (series != nullptr) {
        executable = executables_.Follow(*executable, kept_, *series->After(run));
        linked = std::make_unique<LinkedExecutable>(executables_, executable, queues_);
      }
    } catch (const std::exception&) {
      linked = nullptr;  // If that run comes, its caller meets the error.
    }
    lock.lock();
    if (series == nullptr || series != series_) continue;
    newest_ = std::move(executable);
    ready_[run] = std::move(linked);
    has_result_.notify_one();
  }
}

}  // namespace doppio
