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
  if (earlier != nullptr) earlier->RefuteGuesses(blobs, stretch->refuted);
  lock.unlock();
  const std::shared_ptr<const Executable> executable = Make(begin, *stretch, earlier.get(), blobs);
  lock.lock();
  return stretch->executables.Add(executable, executable->bytes, BudgetOf(executable->graph));
}

std::shared_ptr<const Executable> ExecutableCache::Follow(const Executable& earlier,
                                                          const KeptBlobs& kept,
                                                          BlobReader& blobs) {
  const int begin = earlier.graph.begin;
  return Make(begin, *StretchAt(begin, kept, earlier.folding), &earlier, blobs);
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

std::shared_ptr<const Executable> ExecutableCache::Make(int begin, Stretch& stretch,
                                                        const Executable* earlier,
                                                        BlobReader& blobs) {
  std::unique_lock lock(stretch.mutex);
  const Guessing guessing = {net_.options().optimize, stretch.refuted};
  lock.unlock();
  std::optional<Structures::Outline> outline;
  std::optional<Graph> graph;
  if (earlier != nullptr && net_.options().optimize) {
    outline.emplace(BuildOutline(net_, begin, blobs, guessing));
    graph = stretch.structures.Resize(net_, *outline);
  }
  if (!graph) {
    graph = BuildGraph(net_, begin, *stretch.kept, blobs, guessing);
    RunPasses(net_, *graph, stretch.folding);
    if (outline) stretch.structures.Learn(*outline, *graph, BudgetOf(*graph));
  }
  const std::shared_ptr<Executable> executable =
      Compile(net_, *std::move(graph), output_alignment_, earlier);
  executable->folding = stretch.folding;
  return executable;
}

}  // namespace doppio
