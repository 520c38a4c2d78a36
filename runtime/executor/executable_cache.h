#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "doppio/runtime/executor/derived_weights.h"
#include "doppio/runtime/executor/executable.h"

namespace doppio {

// Holds the most recently used few of something.
template <class T, size_t kCapacity>
class RecentlyUsed {
 public:
  template <class Predicate>
  T* Find(Predicate predicate) {
    const auto found = std::ranges::find_if(items_, predicate);
    if (found == items_.end()) return nullptr;
    std::rotate(items_.begin(), found, found + 1);
    return &items_.front();
  }

  const T* latest() const { return items_.empty() ? nullptr : &items_.front(); }

  T& Add(T item) {
    if (items_.size() == kCapacity) items_.pop_back();
    return *items_.insert(items_.begin(), std::move(item));
  }

 private:
  std::vector<T> items_;
};

// For each place at which a net is compiled.
inline constexpr size_t kExecutablesKept = 32;

// A checked net and its executables, which the sessions of a Runner or a Predictor share.
class ExecutableCache {
 public:
  ExecutableCache(Net net, Options options, size_t output_alignment)
      : net_(std::move(net), std::move(options)), output_alignment_(output_alignment) {}

  const CheckedNet& net() const { return net_; }
  DerivedWeights& derived() { return derived_; }

  std::shared_ptr<const Executable> Get(int begin, const KeptBlobs& kept, BlobReader& blobs,
                                        Folding folding) {
    const std::lock_guard lock(mutex_);
    auto& executables = executables_[begin];
    const auto* found = executables.Find([&](const auto& executable) {
      return executable->folding == folding && *executable->kept == *kept &&
             executable->Fits(blobs);
    });
    return found != nullptr
               ? *found
               : executables.Add(Compile(net_, begin, kept, output_alignment_, blobs, folding));
  }

 private:
  const CheckedNet net_;
  const size_t output_alignment_;
  DerivedWeights derived_;
  std::mutex mutex_;
  std::unordered_map<int, RecentlyUsed<std::shared_ptr<const Executable>, kExecutablesKept>>
      executables_;
};

}  // namespace doppio
