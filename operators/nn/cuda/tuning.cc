#include "doppio/operators/nn/cuda/tuning.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "doppio/core/cuda/disk_cache.h"
#include "doppio/core/cuda/recording.h"
#include "doppio/core/cuda/runtime.h"
#include "doppio/operators/nn/cuda/kernels.h"

namespace doppio::cuda {
namespace {

constexpr std::string_view kTry = "try a GPU kernel";
// Bytes that make a NaN in every float dtype.
constexpr int kNanBytes = 0xFF;

// Made-up operands, on which methods are checked and timed.
class Bench {
 public:
  explicit Bench(const Trial& trial) : trial_(trial), expected_(Allocate(trial.y)) {
    operands_ = {.x = Signs(trial.x),
                 .w = Signs(trial.w),
                 .bias = Signs(trial.bias),
                 .residual = Signs(trial.residual),
                 .y = expected_,
                 .stream = stream_.get()};
    // Some engines' relu turns NaN into zero.
    if (trial.is_layer && trial.bias > 0) Poison(Advance(operands_.bias, 0), 1);
    Poison(expected_, trial.y);
    trial.reference(operands_);
    operands_.y = Allocate(trial.y);
    Wait();
  }

  void Verify(const Method& method) {
    Reserve(method.scratch_bytes);
    Poison(operands_.y, trial_.y);
    Require(Agrees(method, operands_), "its result differs");
    if (!trial_.is_layer || trial_.residual != trial_.y) return;
    Operands in_place = operands_;
    in_place.residual = in_place.y;
    Check(cudaMemcpyAsync(in_place.y, operands_.residual, Bytes(trial_.dtype, trial_.y),
                          cudaMemcpyDeviceToDevice, stream_.get()),
          kTry);
    Require(Agrees(method, in_place), "its result differs when it overwrites the residual");
  }

  // Microseconds a run, replayed in a CUDA Graph as a net would be. It gives up early on a method
  // that is far slower than `best`.
  double Time(const Method& method, double best) {
    constexpr int kRuns = 4;
    constexpr int kReplays = 4;
    const auto recording =
        RecordGraph(std::vector<std::vector<int>>(1), [&](size_t, CudaStream stream) {
          Operands operands = operands_;
          operands.stream = stream;
          for (int run = 0; run < kRuns; ++run) method.run(operands);
        });
    double least = INFINITY;
    for (int replay = 0; replay < kReplays; ++replay) {
      Check(cudaEventRecord(start_.get(), stream_.get()), kTry);
      recording->Replay(stream_.get());
      Check(cudaEventRecord(end_.get(), stream_.get()), kTry);
      Wait();
      float milliseconds = 0;
      Check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), kTry);
      least = std::min(least, 1000.0 * milliseconds / kRuns);
      if (replay > 0 && least > 2 * best) break;
    }
    return least;
  }

  void Wait() {
    Check(cudaStreamSynchronize(stream_.get()), kTry);
    Check(cudaGetLastError(), kTry);  // Of a kernel that could not start.
  }

 private:
  void* Allocate(int64_t count) {
    return memory_.emplace_back(TensorSpec{trial_.dtype, {count}}, device_).raw_data();
  }

  void* Signs(int64_t count) {
    if (count == 0) return nullptr;
    void* data = Allocate(count);
    FillWithSigns(trial_.dtype, data, count, memory_.size(), stream_.get());
    return data;
  }

  void Poison(void* data, int64_t count) {
    Check(cudaMemsetAsync(data, kNanBytes, Bytes(trial_.dtype, count), stream_.get()), kTry);
  }

  // In a net, scratch memory holds whatever was there before.
  void Reserve(int64_t bytes) {
    if (!scratch_.defined() || scratch_.size() < bytes) {
      scratch_ = Tensor({DType::kUInt8, {std::max(bytes, kWorkspaceBytes)}}, device_);
    }
    operands_.scratch = scratch_.raw_data();
    Check(cudaMemsetAsync(operands_.scratch, kNanBytes, bytes, stream_.get()), kTry);
  }

  bool Agrees(const Method& method, const Operands& operands) {
    static const PinnedMemory& flag = *new PinnedMemory(NewPinnedMemory(sizeof(int32_t)));
    auto* differs = static_cast<int32_t*>(flag.get());
    *differs = 0;
    method.run(operands);
    Compare(trial_.dtype, operands.y, expected_, trial_.y, differs, stream_.get());
    Wait();
    return *differs == 0;
  }

  const Trial& trial_;
  Device device_ = {DeviceType::kCuda, CurrentGpu()};
  OwnedStream stream_ = NewStream();
  OwnedEvent start_ = NewEvent(true);
  OwnedEvent end_ = NewEvent(true);
  std::vector<Tensor> memory_;
  Tensor scratch_;
  void* expected_;
  Operands operands_;
};

std::string FullName(const Family& family, const Candidate& candidate) {
  return StrCat(family.name, ": ", candidate.name);
}

Method Build(const Family& family, const Candidate& candidate) {
  Method method = candidate.build();
  method.name = FullName(family, candidate);
  return method;
}

struct Outcome {
  Method method{};
  std::string record{};  // The winner's name on the first line, then how each candidate fared.
  // No candidate of the winner's family was wrong, so the family may be trusted with other sizes.
  bool is_trusted = false;
  bool lacked_memory = false;
};

// Ours and CUDA's, or a library's.
bool IsOutOfMemory(const Error& error) {
  const std::string_view text = error.what();
  return text.find("out of memory") != text.npos || text.find("ALLOC") != text.npos;
}

// With no memory for a trial: a library's own first choice, among those that need no check.
Outcome Untried(const Families& families) {
  for (const Family& family : families) {
    if (family.needs_check) continue;
    for (const Candidate& candidate : family.list()) {
      try {
        Method method = Build(family, candidate);
        if (method.scratch_bytes <= 2 * kWorkspaceBytes)
          return {.method = std::move(method), .lacked_memory = true};
      } catch (const Error&) {
        Ignore(cudaGetLastError());
      }
    }
  }
  return {.lacked_memory = true};
}

// How much faster a method must be for its scratch memory: by 3% for 32 MiB, and by 10% for each
// time the operands' size after the first.
double CostOfScratch(const Trial& trial, int64_t bytes) {
  const auto scratch = static_cast<double>(bytes);
  const auto operands = static_cast<double>(Bytes(trial.dtype, trial.x + trial.w + trial.y));
  return scratch / (1 << 30) + 0.1 * std::max(scratch / operands - 1, 0.0);
}

Outcome TryAll(const Trial& trial, const Families& families) {
  std::unique_ptr<Bench> made;
  try {
    made = std::make_unique<Bench>(trial);
  } catch (const Error& error) {
    if (!IsOutOfMemory(error)) throw;
    return Untried(families);
  }
  Bench& bench = *made;
  Outcome outcome;
  double best = INFINITY;
  for (const Family& family : families) {
    const double best_before = best;
    int unverified = 0;
    for (const Candidate& candidate : family.list()) {
      const std::string name = FullName(family, candidate);
      try {
        const Method method = Build(family, candidate);
        ++unverified;
        bench.Verify(method);
        --unverified;
        const double time = bench.Time(method, best);
        outcome.record +=
            StrCat("\n", name, ": ", time, " us, ", method.scratch_bytes, " bytes of scratch");
        const double cost = time * (1 + CostOfScratch(trial, method.scratch_bytes));
        if (cost < best) std::tie(best, outcome.method) = std::tie(cost, method);
      } catch (const Error& error) {
        outcome.record += StrCat("\n", name, ": ", error.what());
        outcome.lacked_memory |= IsOutOfMemory(error);
        Ignore(cudaGetLastError());
        bench.Wait();  // A fault on the GPU is the end of every candidate.
      }
    }
    if (best < best_before) outcome.is_trusted = unverified == 0;
  }
  if (outcome.lacked_memory && !outcome.method.run) return Untried(families);
  outcome.record = (outcome.method.run ? outcome.method.name : "") + outcome.record + "\n";
  return outcome;
}

// The winner of an earlier trial or, if its library does not offer it for this problem, the
// library's first choice.
std::optional<Method> Rebuild(const std::string& record, const Families& families) {
  const std::string winner = record.substr(0, record.find('\n'));
  for (const Family& family : families) {
    if (!winner.starts_with(family.name + ":")) continue;
    const Candidates candidates = family.list();
    const auto same = std::ranges::find(candidates, winner, [&](const Candidate& candidate) {
      return FullName(family, candidate);
    });
    try {
      if (!candidates.empty())
        return Build(family, same != candidates.end() ? *same : candidates[0]);
    } catch (const Error&) {
      Ignore(cudaGetLastError());
    }
  }
  return std::nullopt;
}

std::string GpuModel() {
  thread_local std::map<int, std::string> models;
  std::string& model = models[CurrentGpu()];
  if (model.empty()) {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, CurrentGpu()), "query the GPU");
    model = StrCat(properties.name, ", ", properties.multiProcessorCount, " multiprocessors");
  }
  return model;
}

// In place of a winner whose family is not trusted.
constexpr std::string_view kEachSizeAlone = "Each size has a trial of its own.";

// The winners of this process's trials.
class Winners {
 public:
  // Once a kind has come in many sizes, more are likely, and a neighbour's winner spares a trial.
  std::string Find(const std::string& kind, int bucket, const std::string& problem) {
    constexpr size_t kManySizes = 8;
    constexpr int kFurthestNeighbour = 3;
    const std::lock_guard lock(mutex_);
    Kind& known = Of(kind);
    if (known.problems.size() < kManySizes) known.problems.insert(problem);
    const int reach = known.problems.size() < kManySizes ? 0 : kFurthestNeighbour;
    for (int distance = 0; distance <= reach; ++distance) {
      for (const int near : {bucket + distance, bucket - distance}) {
        if (known.by_bucket.contains(near)) return known.by_bucket[near];
      }
    }
    return "";
  }

  void Add(const std::string& kind, int bucket, const std::string& record) {
    const std::lock_guard lock(mutex_);
    Of(kind).by_bucket[bucket] = record.substr(0, record.find('\n'));
  }

 private:
  struct Kind {
    std::set<std::string> problems;
    std::map<int, std::string> by_bucket;
  };

  Kind& Of(const std::string& kind) {
    constexpr size_t kMostKinds = 4096;
    if (kinds_.size() > kMostKinds) kinds_.clear();
    return kinds_[kind];
  }

  std::mutex mutex_;
  std::map<std::string, Kind> kinds_;
};

}  // namespace

Method ChooseMethod(const Trial& trial, const Families& families) {
  static Winners winners;
  const RelaxedCapture relaxed;
  const auto bucket = static_cast<int>(std::bit_width<uint64_t>(trial.scale - 1));
  const std::string kind = StrCat(trial.kind, "\non ", GpuModel());
  const auto for_this_size = [&] {
    Trial exact = trial;
    exact.kind = trial.problem;
    return exact;
  };
  const auto key_of = [&](const Trial& of) {
    std::string key = StrCat(of.kind, "\non ", GpuModel(), "\nup to 2^", bucket, ", among");
    for (const Family& family : families) key += StrCat(" (", family.name, ")");
    return key + "\n";
  };
  const DiskCache cache = DiskCache::FromEnvironment();
  std::string record = winners.Find(kind, bucket, trial.problem);
  if (record.empty()) {
    record = cache.Find(key_of(trial)).value_or("");
    if (!record.empty()) winners.Add(kind, bucket, record);
  }
  if (record == kEachSizeAlone) return ChooseMethod(for_this_size(), families);
  if (const std::optional<Method> method = Rebuild(record, families)) return *method;

  // One trial at a time, or they would disturb each other's timing.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const Outcome outcome = TryAll(trial, families);
  if (outcome.lacked_memory) return outcome.method;
  record = outcome.record + trial.problem + "\n";
  if (!outcome.is_trusted && trial.kind != trial.problem) {
    cache.Store(key_of(for_this_size()), record);
    record = kEachSizeAlone;
  }
  cache.Store(key_of(trial), record);
  winners.Add(kind, bucket, record);
  return outcome.method;
}

}  // namespace doppio::cuda
