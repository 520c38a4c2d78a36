#include "doppio/runtime/graph/size_rules.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

namespace doppio {
namespace {

// So that a product of four fits in 128 bits.
constexpr int64_t kLargestSize = int64_t{1} << 31;
constexpr size_t kMostFreeSizes = 48;
// What pays at one size may not pay at one that is this many times larger or smaller.
constexpr int64_t kReach = 8;

using Examples = std::vector<SizeRules::Example>;

// Equal for series that are proportional.
Ints Reduced(Ints series) {
  const int64_t divisor =
      std::accumulate(series.begin(), series.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
  const int64_t sign = series[0] < 0 ? -1 : 1;
  for (int64_t& number : series) number = number / divisor * sign;
  return series;
}

// One number in each example.
template <class Number>
Ints SeriesOf(const Examples& examples, const Number& number) {
  Ints series;
  series.reserve(examples.size());
  for (const SizeRules::Example& example : examples)
    series.push_back(static_cast<int64_t>(number(example)));
  return series;
}

bool IsFixed(const Ints& series) {
  return std::ranges::count(series, series[0]) == std::ssize(series);
}

bool AreSmall(const Ints& sizes) {
  return std::ranges::all_of(
      sizes, [](int64_t size) { return size > -kLargestSize && size < kLargestSize; });
}

int64_t TermOf(std::pair<int, int> term, const Fingerprint& outline) {
  const auto factor = [&](int place) { return place < 0 ? 1 : outline.sizes[place]; };
  return factor(term.first) * factor(term.second);
}

}  // namespace

std::optional<SizeRules> SizeRules::From(const Examples& examples) {
  const auto is_small = [](const Example& example) {
    return AreSmall(example.outline.sizes) && AreSmall(example.graph.sizes);
  };
  SizeRules rules;
  if (examples.size() < 2 || !std::ranges::all_of(examples, is_small) ||
      !rules.ExplainSizes(examples) || !rules.ExplainConstants(examples))
    return std::nullopt;
  return rules;
}

bool SizeRules::ExplainSizes(const Examples& examples) {
  std::map<Ints, Term> terms;
  const auto add = [&](Term term) {
    const Ints series =
        SeriesOf(examples, [&](const Example& e) { return TermOf(term, e.outline); });
    const auto [first, is_new] = terms.emplace(Reduced(series), term);
    if (!is_new) proportional_.emplace_back(first->second, term);
    if (is_new && term.first != kOne && term.second == kOne) {
      const auto [lowest, highest] = std::ranges::minmax(series);
      ranges_.push_back({term.first, lowest > 0 ? lowest / kReach : lowest * kReach,
                         highest > 0 ? highest * kReach : highest / kReach});
    }
  };
  add({kOne, kOne});
  for (int place = 0; place < std::ssize(examples[0].outline.sizes); ++place) add({place, kOne});
  if (ranges_.size() > kMostFreeSizes) return false;
  for (size_t a = 0; a < ranges_.size(); ++a) {
    for (size_t b = 0; b <= a; ++b) add({ranges_[a].place, ranges_[b].place});
  }
  for (size_t place = 0; place < examples[0].graph.sizes.size(); ++place) {
    const Ints series = SeriesOf(examples, [&](const Example& e) { return e.graph.sizes[place]; });
    if (IsFixed(series)) continue;
    const auto term = terms.find(Reduced(series));
    if (term == terms.end()) return false;
    sizes_.emplace_back(place, term->second);
  }
  return true;
}

bool SizeRules::ExplainConstants(const Examples& examples) {
  std::map<Ints, int> places;
  for (int place = 0; place < std::ssize(examples[0].outline.constants); ++place) {
    const Ints series =
        SeriesOf(examples, [&](const Example& e) { return e.outline.constants[place]; });
    equal_.push_back(IsFixed(series) ? kOne : places.emplace(series, place).first->second);
  }
  for (size_t place = 0; place < examples[0].graph.constants.size(); ++place) {
    const Ints series =
        SeriesOf(examples, [&](const Example& e) { return e.graph.constants[place]; });
    if (IsFixed(series)) continue;
    if (!places.contains(series)) return false;
    constants_.emplace_back(place, places[series]);
  }
  return true;
}

std::optional<Fingerprint> SizeRules::Apply(const Example& first,
                                            const Fingerprint& outline) const {
  const auto then = [&](Term term) { return __int128_t{TermOf(term, first.outline)}; };
  const auto now = [&](Term term) { return __int128_t{TermOf(term, outline)}; };
  if (!AreSmall(outline.sizes)) return std::nullopt;
  for (const auto [place, lowest, highest] : ranges_) {
    if (outline.sizes[place] < lowest || outline.sizes[place] > highest) return std::nullopt;
  }
  for (const auto& [a, b] : proportional_) {
    if (now(a) * then(b) != then(a) * now(b)) return std::nullopt;
  }
  for (size_t place = 0; place < equal_.size(); ++place) {
    const uint64_t wanted =
        equal_[place] == kOne ? first.outline.constants[place] : outline.constants[equal_[place]];
    if (outline.constants[place] != wanted) return std::nullopt;
  }

  Fingerprint graph = first.graph;
  for (const auto& [place, term] : sizes_) {
    const __int128_t product = graph.sizes[place] * now(term);
    const __int128_t size = product / then(term);
    if (size * then(term) != product || size == 1 || size > INT64_MAX || size < INT64_MIN)
      return std::nullopt;
    graph.sizes[place] = static_cast<int64_t>(size);
  }
  for (const auto& [place, source] : constants_) graph.constants[place] = outline.constants[source];
  return graph;
}

}  // namespace doppio
