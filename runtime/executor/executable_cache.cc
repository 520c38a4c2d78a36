#include "doppio/runtime/executor/executable_cache.h"

#include <optional>

namespace doppio {

std::shared_ptr<const Executable> ExecutableCache::Get(int begin, const KeptBlobs& kept,
                                                       BlobReader& blobs, Folding folding) {
  const std::shared_ptr<Stretch> stretch = StretchAt(begin, kept, folding);
  std::unique_lock lock(stretch->mutex);
  const auto fits = [&](const auto& executable) { return executable->Fits(blobs); };
  if (const auto* found = stretch->executables.Find(fits)) return *found;
  const auto* latest = stretch->executables.latest();
  const std::shared_ptr<const Executable> earlier = latest != nullptr ? *latest : nullptr;
  lock.unlock();

  if (earlier != nullptr && earlier->HasGuessedWrong(blobs)) stretch->has_guessed_wrong = true;
  const std::shared_ptr<Executable> executable = Compile(
      net_, GraphOf(begin, *stretch, earlier != nullptr, blobs), output_alignment_, earlier.get());
  executable->folding = folding;
  lock.lock();
  return stretch->executables.Add(executable, executable->bytes, BudgetOf(executable->graph));
}

size_t ExecutableCache::BudgetOf(const Graph& graph) const {
  constexpr size_t kBytesOfANet = 32 << 20;
  return kBytesOfANet * (graph.end - graph.begin) / net_.size();
}

std::shared_ptr<ExecutableCache::Stretch> ExecutableCache::StretchAt(int begin,
                                                                     const KeptBlobs& kept,
                                                                     Folding folding) {
  const std::lock_guard lock(mutex_);
  auto& stretches = stretches_[begin];
  const auto* found = stretches.Find(
      [&](const auto& stretch) { return stretch->folding == folding && *stretch->kept == *kept; });
  return found != nullptr ? *found : stretches.Add(std::make_shared<Stretch>(kept, folding));
}

Graph ExecutableCache::GraphOf(int begin, Stretch& stretch, bool have_shapes_changed,
                               BlobReader& blobs) {
  const Scalars scalars =
      net_.options().optimize && !stretch.has_guessed_wrong ? Scalars::kStay : Scalars::kChange;
  std::optional<Structures::Outline> outline;
  if (have_shapes_changed && net_.options().optimize) {
    outline.emplace(BuildOutline(net_, begin, blobs, scalars));
    if (std::optional<Graph> graph = stretch.structures.Resize(net_, *outline))
      return std::move(*graph);
  }
  Graph graph = BuildGraph(net_, begin, *stretch.kept, blobs, scalars);
  RunPasses(net_, graph, stretch.folding);
  if (outline) stretch.structures.Learn(*outline, graph, BudgetOf(graph));
  return graph;
}

}  // namespace doppio
