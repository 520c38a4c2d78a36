#include "doppio/runtime/passes/pack_intervals.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace doppio {
namespace {

template <class Key>
std::vector<size_t> SortedBy(std::span<const Interval> intervals, Key key) {
  std::vector<size_t> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return key(intervals[i]); });
  return order;
}

// Puts each interval, in the given order, into the smallest gap that those before it leave.
Packing PackInOrder(std::span<const Interval> intervals, const std::vector<size_t>& order) {
  Packing packing = {std::vector<size_t>(intervals.size())};
  std::vector<size_t> placed;  // By offset.
  for (const size_t index : order) {
    const Interval& interval = intervals[index];
    size_t top = 0;
    size_t best_gap = std::numeric_limits<size_t>::max();
    size_t offset = best_gap;
    for (const size_t other : placed) {
      if (intervals[other].last < interval.first || intervals[other].first > interval.last)
        continue;
      const size_t start = packing.offsets[other];
      if (start >= top + interval.bytes && start - top < best_gap) {
        best_gap = start - top;
        offset = top;
      }
      top = std::max(top, start + intervals[other].bytes);
    }
    packing.offsets[index] = offset = std::min(offset, top);
    packing.bytes = std::max(packing.bytes, offset + interval.bytes);
    const auto by_offset = [&](size_t i) { return packing.offsets[i]; };
    placed.insert(std::ranges::upper_bound(placed, offset, {}, by_offset), index);
  }
  return packing;
}

// A best-fit allocator, which takes logarithmic time for each interval.
class Heap {
 public:
  size_t size() const { return size_; }

  size_t Take(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [gap, offset] = *fit;
      Erase(offset);
      if (gap > bytes) Insert(offset + bytes, gap - bytes);
      return offset;
    }
    if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      size_ -= Erase(gaps_.rbegin()->first);
    }
    return std::exchange(size_, size_ + bytes);
  }

  void Give(size_t offset, size_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += Erase(offset + bytes);
    if (auto before = gaps_.lower_bound(offset);
        before != gaps_.begin() && (--before, before->first + before->second == offset)) {
      offset = before->first;
      bytes += Erase(offset);
    }
    Insert(offset, bytes);
  }

 private:
  void Insert(size_t offset, size_t bytes) {
    gaps_[offset] = bytes;
    by_size_.emplace(bytes, offset);
  }

  size_t Erase(size_t offset) {
    const size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<size_t, size_t> gaps_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t size_ = 0;
};

Packing PackInTime(std::span<const Interval> intervals) {
  Packing packing = {std::vector<size_t>(intervals.size())};
  Heap heap;
  std::multimap<int, size_t> by_last_step;
  for (const size_t index : SortedBy(intervals, [](const Interval& i) { return i.first; })) {
    if (intervals[index].bytes == 0) continue;
    while (!by_last_step.empty() && by_last_step.begin()->first < intervals[index].first) {
      const size_t ended = by_last_step.extract(by_last_step.begin()).mapped();
      heap.Give(packing.offsets[ended], intervals[ended].bytes);
    }
    packing.offsets[index] = heap.Take(intervals[index].bytes);
    by_last_step.emplace(intervals[index].last, index);
  }
  packing.bytes = heap.size();
  return packing;
}

}  // namespace

Packing Pack(std::span<const Interval> intervals, double slack) {
  constexpr size_t kMostForQuadraticTime = 4096;
  // Past this, offsets could overflow. No device has so much, so the run fails as out of memory.
  constexpr size_t kHopeless = size_t{1} << 62;
  size_t total = 0;
  for (const Interval& interval : intervals) {
    total += interval.bytes;
    if (total > kHopeless) return {std::vector<size_t>(intervals.size()), total};
  }
  Packing best = PackInTime(intervals);
  if (intervals.size() > kMostForQuadraticTime) return best;
  const size_t floor = MostAlive(intervals).bytes;
  using Key = double (*)(const Interval&);
  for (const Key key : std::initializer_list<Key>{
           [](const Interval& i) { return -static_cast<double>(i.bytes); },
           [](const Interval& i) { return -static_cast<double>(i.bytes) * (i.last - i.first + 1); },
           [](const Interval& i) { return static_cast<double>(i.first - i.last); }}) {
    if (static_cast<double>(best.bytes - floor) <= slack * static_cast<double>(floor)) break;
    Packing packing = PackInOrder(intervals, SortedBy(intervals, key));
    if (packing.bytes < best.bytes) best = std::move(packing);
  }
  return best;
}

Peak MostAlive(std::span<const Interval> intervals) {
  std::vector<size_t> changes;  // By step. A decrease wraps around.
  for (const Interval& interval : intervals) {
    changes.resize(std::max<size_t>(changes.size(), interval.last + 2));
    changes[interval.first] += interval.bytes;
    changes[interval.last + 1] -= interval.bytes;
  }
  size_t alive = 0;
  Peak peak;
  for (int step = 0; step < std::ssize(changes); ++step) {
    alive += changes[step];
    if (alive > peak.bytes) peak = {step, alive};
  }
  return peak;
}

}  // namespace doppio
