// Operators that find as many places as the data has to offer.

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

#include "doppio/operators/builtin.h"
#include "doppio/operators/index/ranking.h"

namespace doppio {
namespace {

void NonZero(DynamicCall& call) {
  const Tensor mask = call.input_tensor(0).Cast(DType::kBool);
  const std::span flags(mask.data<bool>(), mask.size());
  const int64_t count = std::ranges::count(flags, true);
  const int rank = mask.rank();
  auto* places = call.AllocateOutput(0, {DType::kInt64, {rank, count}}).data<int64_t>();
  auto next = flags.begin();
  for (int64_t i = 0; i < count; ++i, ++next) {
    next = std::find(next, flags.end(), true);
    int64_t position = next - flags.begin();
    for (int d = rank; d-- > 0; position /= mask.shape()[d])
      places[d * count + i] = position % mask.shape()[d];
  }
}

Ints SortKeys(const Tensor& x) {
  if (!kFloatTypes.contains(x.dtype())) return x.Cast(DType::kInt64).ToVector<int64_t>();
  const Tensor reals = x.Cast(DType::kFloat64);
  Ints keys(x.size());
  std::ranges::transform(std::span(reals.data<double>(), keys.size()), keys.begin(),
                         RankKey<double>);
  return keys;
}

void FindUnique(DynamicCall& call) {
  const Tensor& x = call.input_tensor(0);
  Require(x.rank() > 0, "a scalar has no slices");
  const int64_t size = x.shape()[0];
  const int64_t width = x.size() / std::max<int64_t>(size, 1);
  const Ints keys = SortKeys(x);
  const auto is_before = [&](int64_t a, int64_t b) {
    return std::ranges::lexicographical_compare(std::span(keys).subspan(a * width, width),
                                                std::span(keys).subspan(b * width, width));
  };
  Ints order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, is_before);
  std::vector<std::span<const int64_t>> groups;
  for (auto begin = order.begin(); begin != order.end();) {
    const auto end =
        std::find_if(begin, order.end(), [&](int64_t i) { return is_before(*begin, i); });
    groups.emplace_back(begin, end);
    begin = end;
  }
  if (!call.arg<bool>("sorted"))
    std::ranges::sort(groups, {}, [](const auto& group) { return group[0]; });

  const auto output = [&](int index, int64_t count) {
    return call.AllocateOutput(index, {DType::kInt64, {count}}).data<int64_t>();
  };
  int64_t* firsts = output(0, std::ssize(groups));
  int64_t* inverse = output(1, size);
  int64_t* counts = output(2, std::ssize(groups));
  for (int64_t g = 0; g < std::ssize(groups); ++g) {
    firsts[g] = groups[g][0];
    counts[g] = std::ssize(groups[g]);
    for (const int64_t place : groups[g]) inverse[place] = g;
  }
}

}  // namespace

DOPPIO_OPERATORS(search, registry) {
  registry.Add(
      Schema("NonZero")
          .Doc("The places of the elements that are not zero, in row-major order.")
          .Input("X", kPlainTypes)
          .Output("places", "int64, with a row for each dimension and a column for each place.")
          .Dynamic());
  registry.AddDynamicKernel("NonZero", DeviceType::kCpu, NonZero);
  registry.Add(
      Schema("FindUnique")
          .Doc("Groups the equal slices of the first dimension. The outputs are int64.")
          .Input("X", kPlainTypes)
          .Output("firsts", "The first slice of each group.")
          .Output("inverse", "The group of each slice.")
          .Output("counts", "The size of each group.")
          .Arg("sorted", true, "The groups are in rising order; else as they first appear.")
          .Dynamic());
  registry.AddDynamicKernel("FindUnique", DeviceType::kCpu, FindUnique);
}

}  // namespace doppio
