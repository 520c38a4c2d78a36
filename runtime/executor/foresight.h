#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "doppio/runtime/executor/linked_executable.h"
#include "doppio/runtime/executor/series.h"

namespace doppio {

// A GPU runs a token in less time than the host needs to resize the net for it. So once the shapes
// of one session's stretch form a Series, other threads make the executables of the next runs.
class Foresight {
 public:
  Foresight(ExecutableCache& executables, DeviceQueues& queues, KeptBlobs kept, int threads)
      : executables_(executables), queues_(queues), kept_(std::move(kept)), threads_(threads) {}
  ~Foresight();

  // The next of the series, if it fits. Otherwise the series ends.
  std::unique_ptr<LinkedExecutable> Take(BlobReader& blobs, Folding folding);
  // For each executable that had to be found in another way.
  void Observe(std::shared_ptr<const Executable> executable, const BlobReader& blobs);
  // Destroying takes time too.
  void Retire(std::unique_ptr<LinkedExecutable> linked);

 private:
  void Work();
  void Follow(std::shared_ptr<const Series> series);

  ExecutableCache& executables_;
  DeviceQueues& queues_;
  const KeptBlobs kept_;
  const int threads_;

  std::mutex mutex_;
  std::condition_variable has_work_;
  std::condition_variable has_result_;
  std::deque<std::shared_ptr<const Executable>> latest_;  // Up to three.
  std::shared_ptr<const Executable> newest_;  // The next one shares what it can with it.
  std::shared_ptr<const Series> series_;
  int64_t taken_ = 0;
  int64_t begun_ = 0;
  std::map<int64_t, std::unique_ptr<LinkedExecutable>> ready_;  // Null if it failed.
  std::vector<std::unique_ptr<LinkedExecutable>> retired_;
  bool is_ending_ = false;
  std::vector<std::jthread> workers_;
};

}  // namespace doppio
