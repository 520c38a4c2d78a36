#include "doppio/runtime/executor/series.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <unordered_map>

namespace doppio {
namespace {

// Empty if nothing changes, and nothing if the two steps differ.
std::optional<Ints> StepOf(const Ints& first, const Ints& second, const Ints& third) {
  if (first == third && second == third) return Ints();
  if (first.size() != third.size() || second.size() != third.size()) return {};
  Ints step(third.size());
  for (size_t i = 0; i < step.size(); ++i) {
    if (std::ranges::any_of(std::array{first[i], second[i], third[i]},
                            [](int64_t n) { return n < INT32_MIN || n > INT32_MAX; }))
      return {};
    step[i] = third[i] - second[i];
    if (second[i] - first[i] != step[i]) return {};
  }
  return step;
}

Ints Advanced(Ints numbers, const Ints& step, int64_t runs) {
  for (size_t i = 0; i < step.size(); ++i) numbers[i] += runs * step[i];
  return numbers;
}

Ints IntegersOf(const Graph::Assumption& assumed) {
  const bool has_any = assumed.values.defined() && !assumed.is_guess;
  return has_any ? assumed.values.Cast(DType::kInt64).ToVector<int64_t>() : Ints();
}

}  // namespace

class Series::Reader final : public BlobReader {
 public:
  Reader(const Series& series, int64_t runs) : series_(series), runs_(runs) {
    for (const Member& member : series.members_) {
      if (member.growth.empty()) continue;
      const Tensor& like = member.stand_in.tensor();
      const bool lies_in_a_room = member.assumed.room.output != kNoBlob;
      grown_[member.assumed.blob] = Tensor::Borrow(
          like.raw_data(), {like.dtype(), member.ShapeAfter(runs), like.quantization()},
          like.device(), lies_in_a_room ? like.strides() : Strides());
    }
  }

  const Blob& Read(BlobId blob) const override {
    const auto grown = grown_.find(blob);
    return grown != grown_.end() ? grown->second : Find(blob).stand_in;
  }
  Steadiness SteadinessOf(BlobId blob) const override { return Find(blob).assumed.steadiness; }
  Room RoomOf(BlobId blob) const override { return Find(blob).assumed.room; }

  Tensor ReadValues(BlobId blob) override {
    const Member& member = Find(blob);
    const Tensor& values = member.assumed.values;
    Require(values.defined() && member.growth.empty(), "the values of a blob cannot be foreseen");
    if (member.steps.empty()) return values;
    return Tensor::From(values.shape(), Advanced(IntegersOf(member.assumed), member.steps, runs_))
        .Cast(values.dtype());
  }

 private:
  const Member& Find(BlobId blob) const {
    const auto found = std::ranges::lower_bound(
        series_.members_, blob, {}, [](const Member& member) { return member.assumed.blob; });
    Require(found != series_.members_.end() && found->assumed.blob == blob,
            "a blob was not foreseen");
    return *found;
  }

  const Series& series_;
  const int64_t runs_;
  std::unordered_map<BlobId, Blob> grown_;
};

Shape Series::Member::ShapeAfter(int64_t runs) const {
  return Advanced(assumed.spec.shape, growth, runs);
}

std::shared_ptr<const Series> Series::Of(const Graph& first, const Graph& second,
                                         const Graph& third, const BlobReader& blobs) {
  const auto series = std::make_shared<Series>();
  const auto has_the_blobs = [&](const Graph& graph) {
    return std::ranges::equal(graph.assumptions, third.assumptions, {}, &Graph::Assumption::blob,
                              &Graph::Assumption::blob);
  };
  if (!has_the_blobs(first) || !has_the_blobs(second)) return nullptr;
  bool changes = false;
  for (size_t i = 0; i < third.assumptions.size(); ++i) {
    const Graph::Assumption& a = first.assumptions[i];
    const Graph::Assumption& b = second.assumptions[i];
    const Graph::Assumption& c = third.assumptions[i];
    std::optional<Ints> growth = StepOf(a.spec.shape, b.spec.shape, c.spec.shape);
    std::optional<Ints> steps = StepOf(IntegersOf(a), IntegersOf(b), IntegersOf(c));
    if (!growth || !steps) return nullptr;
    changes |= !growth->empty() || !steps->empty();
    const Tensor& tensor = blobs.Read(c.blob).tensor();
    const auto* const address = std::bit_cast<const void*>(AlignmentOf(tensor.raw_data()));
    series->members_.push_back({c,
                                Tensor::Borrow(address, c.spec, tensor.device(), tensor.strides()),
                                *std::move(growth), *std::move(steps)});
  }
  std::ranges::sort(series->members_, {}, [](const Member& member) { return member.assumed.blob; });
  return changes ? series : nullptr;
}

std::unique_ptr<BlobReader> Series::After(int64_t runs) const {
  return std::make_unique<Reader>(*this, runs);
}

bool Series::IsAt(int64_t runs, const BlobReader& blobs) const {
  return std::ranges::all_of(members_, [&](const Member& member) {
    const Blob& blob = blobs.Read(member.assumed.blob);
    return member.growth.empty() ||
           (blob.is_tensor() && blob.tensor().shape() == member.ShapeAfter(runs));
  });
}

}  // namespace doppio
