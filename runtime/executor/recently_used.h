#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace doppio {

// Holds the most recently used few of something, within a budget of bytes. The latest always stays.
template <class T, size_t kCapacity = 128>
class RecentlyUsed {
 public:
  template <class Predicate>
  T* Find(Predicate predicate) {
    const auto found = std::ranges::find_if(items_, predicate, &Item::first);
    if (found == items_.end()) return nullptr;
    std::rotate(items_.begin(), found, found + 1);
    return &items_.front().first;
  }

  template <class Predicate>
  void Remove(Predicate predicate) {
    std::erase_if(items_, [&](const Item& item) { return predicate(item.first); });
  }

  T TakeLatest() {
    T item = std::move(items_.front().first);
    items_.erase(items_.begin());
    return item;
  }

  const T* latest() const { return items_.empty() ? nullptr : &items_.front().first; }

  T& Add(T item, size_t bytes = 0, size_t budget = SIZE_MAX) {
    size_t kept = 0;
    for (size_t total = bytes; kept < std::min(items_.size(), kCapacity - 1); ++kept) {
      total += items_[kept].second;
      if (total > budget) break;
    }
    items_.erase(items_.begin() + kept, items_.end());
    return items_.emplace(items_.begin(), std::move(item), bytes)->first;
  }

 private:
  using Item = std::pair<T, size_t>;

  std::vector<Item> items_;
};

}  // namespace doppio
