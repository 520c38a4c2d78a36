#include "doppio/core/cpu/indexed_copy.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "doppio/core/base/integers.h"
#include "doppio/core/cpu/threads.h"

namespace doppio::cpu {
namespace {

constexpr int64_t kLongestPiece = 16 << 10;
constexpr int64_t kPlacesAtOnce = 256;
constexpr int64_t kRowsAhead = 8;

}  // namespace

bool IndexedCopy::Takes(const LoopNest& nest) {
  const std::vector<Instruction>& code = nest.program.code;
  const Instruction& result = code[nest.program.results[0]];
  return nest.outputs.size() == 1 && result.is_indexed() &&
         std::ranges::all_of(result.operands(),
                             [&](int32_t i) { return code[i].primitive == Primitive::kLoad; });
}

IndexedCopy::IndexedCopy(const LoopNest& nest, int threads)
    : sizes_(nest.sizes),
      source_(nest.program.code[nest.program.results[0]].immediate),
      from_(nest.inputs[source_].strides),
      to_(nest.outputs[0].strides),
      element_(static_cast<int64_t>(SizeOf(nest.outputs[0].dtype))),
      pieces_(DivideUp(sizes_.back(), kLongestPiece)),
      threads_(NumElements(sizes_) >= 2 * kLongestPiece ? threads : 1) {
  for (const int32_t operand : nest.program.code[nest.program.results[0]].operands()) {
    const size_t input = nest.program.code[operand].immediate;
    indices_.push_back({input, nest.inputs[input].strides,
                        nest.inputs[source_].index_strides.at(indices_.size())});
  }
}

void IndexedCopy::operator()(const KernelCall& call) const {
  Share(threads_, NumElements(sizes_) / sizes_.back() * pieces_,
        [&](int, int64_t begin, int64_t end) { CopyRows(call, begin, end); });
}

void IndexedCopy::CopyRows(const KernelCall& call, int64_t begin, int64_t end) const {
  const auto last = static_cast<int>(sizes_.size()) - 1;
  const int width = std::countr_zero<uint64_t>(element_);
  const auto* source = static_cast<const std::byte*>(call.inputs[source_]);
  std::array<int64_t, kMaxRank> at;
  for (int64_t d = last - 1, row = begin / pieces_; d >= 0; row /= sizes_[d--])
    at[d] = row % sizes_[d];
  const auto offset = [&](const Strides& strides) {
    int64_t sum = 0;
    for (int d = 0; d <= last; ++d) sum += at[d] * strides[d];
    return sum;
  };

  at[last] = begin % pieces_ * kLongestPiece;
  for (int64_t piece = begin; piece < end; ++piece) {
    const int64_t count = std::min(kLongestPiece, sizes_[last] - at[last]);
    std::byte* const to = static_cast<std::byte*>(call.outputs[0]) + offset(to_) * element_;
    const std::byte* from = source + offset(from_) * element_;
    std::array<std::pair<const Index*, const int64_t*>, 3> moving;
    size_t num_moving = 0;
    for (const Index& index : indices_) {
      const int64_t* first =
          static_cast<const int64_t*>(call.inputs[index.input]) + offset(index.strides);
      if (index.strides[last] != 0) {
        moving[num_moving++] = {&index, first};
        continue;
      }
      if (last > 0 && at[last - 1] + kRowsAhead < sizes_[last - 1])
        __builtin_prefetch(from +
                           first[kRowsAhead * index.strides[last - 1]] * index.step * element_);
      from += *first * index.step * element_;
    }

    if (num_moving == 0 && to_[last] == 1 && from_[last] == 1) {
      std::memcpy(to, from, count * element_);
    } else if (num_moving == 0) {
      moves_->copy_plane[width](to, from, {1, 0, 0}, {count, to_[last], from_[last]});
    } else if (const Index& only = *moving[0].first;
               num_moving == 1 && only.strides[last] == 1 && only.step == 1 && from_[last] == 0) {
      moves_->take[width](to, to_[last], from, moving[0].second, count);
    } else {
      std::array<int64_t, kPlacesAtOnce + 8> places;
      for (int64_t first = 0; first < count; first += kPlacesAtOnce) {
        const int64_t some = std::min(kPlacesAtOnce, count - first);
        moves_->ramp(places.data(), some, first * from_[last], from_[last]);
        for (const auto& [index, values] : std::span(moving).first(num_moving)) {
          const int64_t stride = index->strides[last];
          for (int64_t i = 0; i < some; ++i)
            places[i] += values[(first + i) * stride] * index->step;
        }
        moves_->take[width](to + first * to_[last] * element_, to_[last], from, places.data(),
                            some);
      }
    }

    at[last] += kLongestPiece;
    for (int d = last; d > 0 && at[d] >= sizes_[d]; ++at[--d]) at[d] = 0;
  }
}

}  // namespace doppio::cpu
