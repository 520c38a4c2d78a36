#include "doppio/operators/nn/cpu/filter_gradient.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "doppio/core/base/integers.h"
#include "doppio/operators/nn/cpu/winograd.h"

namespace doppio::cpu {
namespace {

struct Split {
  int64_t parts = 1;   // Of the terms.
  int64_t shares = 1;  // Of the strips.
  double cost = std::numeric_limits<double>::infinity();
};

Split ChooseSplit(const FilterSum& sum, int64_t elements, int threads) {
  // Writing an element of a part and adding it up, in multiply-adds.
  constexpr double kElementCost = 64;
  Split best;
  for (int64_t parts = 1; parts <= std::min<int64_t>(threads, sum.terms); ++parts) {
    const int64_t shares = std::min(threads / parts, sum.strips);
    const auto strips = static_cast<double>(DivideUp(sum.strips, shares));
    const double cost = (sum.fixed_cost + strips * sum.strip_cost) / static_cast<double>(parts) +
                        kElementCost * static_cast<double>((parts - 1) * elements) / threads;
    if (cost < best.cost) best = {parts, shares, cost};
  }
  return best;
}

std::vector<FilterSum> Methods(const Geometry& g, int64_t groups) {
  if (groups > 1 && IsDepthwise(g.channels, g.output_channels, groups))
    return {DepthwiseFilterSum(g)};
  if (groups > 1 || !FitsWinograd(g)) return {DirectFilterSum(g, groups)};
  return {DirectFilterSum(g, groups), WinogradFilterSum(g, 2), WinogradFilterSum(g, 4)};
}

}  // namespace

PanelProduct::PanelProduct(DType dtype, int64_t depth, int64_t rows, int64_t pitch)
    : kernel_(FindStripKernel(dtype)),
      element_(static_cast<int64_t>(SizeOf(dtype))),
      panel_bytes_(Staggered((depth + 1) * kLineBytes)) {
  for (int64_t r = 0; r < rows; ++r)
    rows_.push_back({InPanels(r * element_, panel_bytes_), r * pitch});
}

void PanelProduct::Multiply(const std::byte* a, const std::byte* b, int64_t terms, int64_t rows,
                            int64_t columns, std::byte* y, bool continues) const {
  const Span span = {0, 0, terms};
  for (int64_t c = 0; c < columns; c += kernel_.columns) {
    kernel_.multiply({.rows = std::span(rows_).first(rows),
                      .spans = {&span, 1},
                      .columns = std::min(kernel_.columns, columns - c),
                      .a = a,
                      .a_step = kLineBytes,
                      .b = b + InPanels(c * element_, panel_bytes_),
                      .panel_bytes = panel_bytes_,
                      .y = y + c * element_,
                      .continues = continues});
  }
}

namespace {

Kernel PrepareSum(KernelSetup& setup, const Geometry& g, const FilterSum& sum, int threads) {
  const int64_t elements = setup.output(0).size();
  const Split split = ChooseSplit(sum, elements, threads);
  const int64_t tasks = split.parts * split.shares;
  const int64_t task_bytes =
      RoundUp(sum.scratch_bytes + DivideUp(sum.strips, split.shares) * sum.strip_bytes, kLineBytes);
  const int64_t part_bytes = RoundUp(elements * g.element, kLineBytes);
  setup.ReserveScratch(tasks * task_bytes + (split.parts - 1) * part_bytes);
  const auto add = FindStripKernel(g.dtype).add;
  return [=](const KernelCall& call) {
    auto* const scratch = static_cast<std::byte*>(call.scratch);
    const auto part = [&](int64_t p) {
      return p == 0 ? call.output<std::byte>(0)
                    : scratch + tasks * task_bytes + (p - 1) * part_bytes;
    };
    Share(threads, tasks, [&](int, int64_t begin, int64_t end) {
      for (int64_t t = begin; t < end; ++t) {
        sum.run({call.input<std::byte>(0), call.input<std::byte>(1), part(t / split.shares),
                 scratch + t * task_bytes, Range{0, sum.terms}.Piece(t / split.shares, split.parts),
                 Range{0, sum.strips}.Piece(t % split.shares, split.shares)});
      }
    });
    if (split.parts == 1) return;
    Share(threads, elements, [&](int, int64_t begin, int64_t end) {
      for (int64_t p = 1; p < split.parts; ++p)
        add(part(p) + begin * g.element, end - begin, part(0) + begin * g.element);
    });
  };
}

bool AreFinite(const float* numbers, int64_t count) {
  float zero = 0;
#pragma omp simd reduction(+ : zero)
  for (int64_t i = 0; i < count; ++i) zero += numbers[i] * 0;
  return zero == 0;
}

}  // namespace

Kernel PrepareFilterGradient(KernelSetup& setup) {
  const Geometry g(setup.input(0), setup.input(1), Window::Of(setup));
  const int64_t elements = setup.output(0).size();
  const int threads =
      ThreadsFor(static_cast<double>(g.output_pixels()) * static_cast<double>(elements), setup);
  const std::vector<FilterSum> methods = Methods(g, setup.arg<int64_t>("group"));
  const auto best = std::ranges::min_element(methods, {}, [&](const FilterSum& method) {
    return ChooseSplit(method, elements, threads).cost;
  });
  Kernel direct = PrepareSum(setup, g, methods.front(), threads);
  if (best == methods.begin()) return direct;
  // Winograd's transforms spread an infinity, and turn it into NaN.
  return [=, winograd = PrepareSum(setup, g, *best, threads)](const KernelCall& call) {
    winograd(call);
    if (!AreFinite(call.output<float>(0), elements)) direct(call);
  };
}

}  // namespace doppio::cpu
