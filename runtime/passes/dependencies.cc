#include <algorithm>
#include <bitset>
#include <unordered_map>

#include "doppio/runtime/passes/memory_layout.h"

namespace doppio {
namespace {

// Who last wrote, and who has since read, each stretch of one block of memory.
class History {
 public:
  void Touch(size_t begin, size_t end, int step, bool writes, std::vector<int>& after) {
    if (begin == end) return;
    const auto first = Split(begin);
    const auto last = Split(end);
    for (auto stretch = first; stretch != last; ++stretch) {
      Users& users = stretch->second;
      Append(after, users.writers);
      if (writes) {
        Append(after, users.readers);
      } else {
        users.readers.push_back(step);
      }
    }
    if (!writes) return;
    stretches_.erase(std::next(first), last);
    first->second = {.writers = {step}};
  }

  // Writes some of the root `whole`. It follows only what came before the first such write.
  void WritePart(size_t begin, size_t end, int step, ValueId whole, std::vector<int>& after) {
    const auto [before, is_first] = before_parts_.try_emplace(whole);
    if (is_first) {
      Touch(begin, end, step, true, before->second);
    } else {
      const auto last = Split(end);
      for (auto stretch = Split(begin); stretch != last; ++stretch)
        stretch->second.writers.push_back(step);
    }
    Append(after, before->second);
  }

 private:
  struct Users {
    std::vector<int> writers{};
    std::vector<int> readers{};
  };

  static void Append(std::vector<int>& to, const std::vector<int>& steps) {
    to.insert(to.end(), steps.begin(), steps.end());
  }

  std::map<size_t, Users>::iterator Split(size_t at) {
    return stretches_.try_emplace(at, std::prev(stretches_.upper_bound(at))->second).first;
  }

  std::map<size_t, Users> stretches_ = {{0, Users{{}, {}}}};
  std::map<ValueId, std::vector<int>> before_parts_;
};

// Drops what follows from the other dependencies. A GPU replays a plain chain fastest.
void DropImplied(std::vector<std::vector<int>>& dependencies) {
  constexpr int kWindow = 1024;
  // Bit i of a step is set if the one that is i steps earlier has ended by then.
  std::vector<std::bitset<kWindow>> ended(dependencies.size());
  for (int step = 0; step < std::ssize(dependencies); ++step) {
    for (const int earlier : dependencies[step]) ended[step] |= ended[earlier] << (step - earlier);
    std::erase_if(dependencies[step], [&](int earlier) {
      return step - earlier < kWindow && ended[step][step - earlier];
    });
    for (const int earlier : dependencies[step]) {
      if (step - earlier < kWindow) ended[step].set(step - earlier);
    }
  }
}

}  // namespace

std::vector<std::vector<int>> Dependencies(const Graph& graph, const MemoryLayout& memory,
                                           std::span<const size_t> scratch_bytes, int begin,
                                           int end) {
  // A blob that an output may overwrite counts as that output's memory.
  std::unordered_map<BlobId, int> overwritten_by;
  for (int i = 0; i < std::ssize(graph.outputs); ++i) {
    if (memory.overwrites_blob[i]) overwritten_by[graph.outputs[i].blob] = i;
  }
  constexpr int kArena = -1;
  std::unordered_map<int, History> histories;
  std::vector<std::vector<int>> dependencies(end - begin);
  int last_collective = -1;
  for (int step = 0; step < end - begin; ++step) {
    std::vector<int>& after = dependencies[step];
    const auto touch = [&](ValueId id, bool writes) {
      const Value& root = graph.root(id);
      if (root.source == Value::Source::kBlob && overwritten_by.contains(root.blob)) {
        histories[overwritten_by[root.blob]].Touch(0, root.extent_bytes(), step, writes, after);
      } else if (root.source == Value::Source::kComputed) {
        const auto& [output, offset] = memory.places[root.root];
        const size_t stop = offset + root.extent_bytes();
        // The parts of a concatenation do not overlap, so their writers need not take turns.
        if (writes && id != root.root)
          histories[output].WritePart(offset, stop, step, root.root, after);
        else
          histories[output].Touch(offset, stop, step, writes, after);
      }
    };
    const Node& node = graph.nodes[begin + step];
    for (const ValueId input : node.inputs) touch(input, false);
    for (const ValueId output : node.outputs) touch(output, true);
    const size_t scratch = memory.scratch_offsets[begin + step];
    histories[kArena].Touch(scratch, scratch + scratch_bytes[begin + step], step, true, after);
    // Collectives must start in one order on every rank.
    if (node.is_collective()) {
      if (last_collective >= 0) after.push_back(last_collective);
      last_collective = step;
    }

    std::ranges::sort(after);
    after.erase(std::unique(after.begin(), after.end()), after.end());
    std::erase(after, step);
  }
  DropImplied(dependencies);
  return dependencies;
}

}  // namespace doppio
