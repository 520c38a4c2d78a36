#include "doppio/core/world/world.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <set>

#include "doppio/core/backend/backend.h"
#include "doppio/core/base/module.h"
#include "doppio/core/base/quota.h"
#include "doppio/core/base/text.h"
#include "doppio/core/world/cores.h"
#include "doppio/core/world/deadline.h"

namespace doppio {
namespace {

constexpr std::string_view kStart = "the start of the job";
constexpr std::string_view kEnd = "the end of its program";

std::atomic<World*> joined = nullptr;

// How many ranks the launcher says that it started, or 0 if there is none. PMIx tells only the
// rank.
int LaunchedRanks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}) {
    if (const char* size = std::getenv(name)) return std::atoi(size);
  }
  if (std::getenv("PMIX_RANK") == nullptr) return 0;
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  return tasks != nullptr ? std::atoi(tasks) : std::atoi(std::getenv("PMIX_RANK")) + 1;
}

OpenMpiFunction* LoadMpi(int ranks) {
  try {
    return reinterpret_cast<OpenMpiFunction*>(dlsym(OpenModule("MPI", "MPI"), kOpenMpiSymbol));
  } catch (const Error& error) {
    Require(ranks == 1, "this process is one of ", ranks, " ranks, but ", error.what());
    return nullptr;
  }
}

int CountGpus() {
  try {
    auto* const count = reinterpret_cast<int (*)()>(FindInCudaModule("doppio_count_gpus"));
    return count != nullptr ? count() : 0;
  } catch (const Error&) {
    return 0;  // GetGpu says why.
  }
}

// FNV-1a: the ranks may be of different builds.
uint64_t Hash(std::string_view text) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001b3;
  return hash;
}

// Two places that differ, with what they share at the start cut short.
std::string Disagreement(const std::vector<std::string>& places) {
  constexpr size_t kContext = 120;
  const auto other = std::ranges::find_if(places, [&](auto& place) { return place != places[0]; });
  const size_t shared = std::ranges::mismatch(places[0], *other).in1 - places[0].begin();
  const size_t begin = shared > kContext ? shared - kContext : 0;
  const auto shown = [&](const std::string& place) {
    return StrCat(begin > 0 ? "..." : "", place.substr(begin, 2 * kContext),
                  place.size() > begin + 2 * kContext ? "..." : "");
  };
  return StrCat("the ranks disagree: rank 0 is at ", shown(places[0]), ", and rank ",
                other - places.begin(), " is at ", shown(*other),
                "; all must run the same collectives, on the same dtypes and shapes");
}

}  // namespace

bool IsCopyWithoutRank() {
  const char* copies = std::getenv("SLURM_STEP_NUM_TASKS");
  if (std::getenv("TORCHELASTIC_RUN_ID") != nullptr) copies = std::getenv("WORLD_SIZE");
  return LaunchedRanks() == 0 && copies != nullptr && std::atoi(copies) > 1;
}

World& World::Join() {
  static World* const world = joined = new World;
  return *world;
}

World* World::IfJoined() { return joined.load(std::memory_order_acquire); }

World::World() {
  Require(!IsCopyWithoutRank(),
          "the launcher started several copies and gave them no MPI ranks, so each would train as "
          "rank 0; use mpirun or `srun --mpi=pmix`. If they are meant to train apart, unset "
          "SLURM_STEP_NUM_TASKS, or torchrun's WORLD_SIZE");
  const int launched = LaunchedRanks();
  OpenMpiFunction* open = launched > 0 ? LoadMpi(launched) : nullptr;
  if (open == nullptr) return;
  const Deadline deadline(kStart);
  host_ = open(Leave);
  rank_ = host_->rank();
  size_ = host_->size();
  Require(size_ >= launched, "the launcher started ", launched, " ranks, but MPI sees ", size_,
          "; use the mpirun of the MPI that Doppio was built with");
  ShareMachine();
}

void World::ShareMachine() {
  const std::vector<int> machines = Gather(kStart, host_->machine());
  local_rank_ = static_cast<int>(std::count(&machines[0], &machines[rank_], machines[rank_]));
  const auto cores_of_neighbours = [&] {
    const std::vector<cpu_set_t> all = Gather(kStart, AllowedCores());
    std::vector<cpu_set_t> neighbours;
    for (int rank = 0; rank < size_; ++rank) {
      if (machines[rank] == machines[rank_]) neighbours.push_back(all[rank]);
    }
    return neighbours;
  };
  LiftDefaultBinding(cores_of_neighbours());
  const int share = ShareOfCores(cores_of_neighbours());
  if (std::getenv("OMP_NUM_THREADS") == nullptr) SetDefaultThreads(share);
}

Device World::OwnGpu() const {
  if (local_rank_ == 0) return kCuda;
  static const int gpus = CountGpus();
  return {DeviceType::kCuda, gpus > 0 ? local_rank_ % gpus : 0};
}

World::Meeting World::TryToMeet(std::string_view place, bool flag) {
  // A bit in which two hashes differ ends up set in both words.
  const uint64_t hash = Hash(place);
  std::array<uint64_t, 3> words = {hash, ~hash, flag ? 1U : 0U};
  host_->Or(words);
  Meeting meeting = {.flag = words[2] != 0};
  if ((words[0] & words[1]) == 0) return meeting;

  const size_t length = place.size();
  std::vector<size_t> lengths(size_);
  host_->Gather(&length, lengths.data(), std::vector<size_t>(size_, sizeof(length)));
  for (int rank = 0; rank < size_; ++rank) {
    std::string& text = meeting.places.emplace_back(place);
    text.resize(lengths[rank]);
    host_->Broadcast(text.data(), text.size(), rank);
  }
  return meeting;
}

bool World::Meet(std::string_view place, bool flag) {
  if (size_ == 1) return flag;
  const std::lock_guard lock(mutex_);
  Require(host_ != nullptr, "the program has already finalized MPI");
  const Deadline deadline(place);
  const Meeting meeting = TryToMeet(place, flag);
  if (!meeting.places.empty()) Fail(Disagreement(meeting.places));
  return meeting.flag;
}

// There is no deadline: another rank may have hours of its own work left.
void World::Leave() {
  World* world = IfJoined();
  if (world == nullptr || world->size_ == 1) return;
  const std::lock_guard lock(world->mutex_);
  while (!world->TryToMeet(kEnd, false).places.empty()) {
  }
  world->host_ = nullptr;
}

void World::Run(std::string_view place, const Collective& collective, const void* from, void* to) {
  const size_t bytes = collective.bytes();
  const bool broadcasts = collective.kind == Collective::Kind::kBroadcast;
  const bool keeps_own = size_ == 1 || (broadcasts && rank_ == collective.root);
  if (keeps_own && from != to && bytes > 0) std::memcpy(to, from, bytes);
  if (size_ == 1) return;
  if (collective.kind == Collective::Kind::kGather) {
    return Gather(place, from, to, std::vector<size_t>(size_, bytes));
  }
  const std::lock_guard lock(mutex_);
  const Deadline deadline(place);
  Meet(place);
  if (broadcasts) {
    host_->Broadcast(to, bytes, collective.root);
  } else {
    host_->Reduce(collective, from, to);
  }
}

void World::Gather(std::string_view place, const void* from, void* to,
                   std::span<const size_t> bytes) {
  if (size_ == 1) return Run(place, {.dtype = DType::kUInt8, .count = bytes[0]}, from, to);
  const std::lock_guard lock(mutex_);
  const Deadline deadline(place);
  Meet(place);
  host_->Gather(from, to, bytes);
}

GpuTransport* World::Nccl(Device gpu) {
  if (host_ == nullptr || gpu.is_cpu()) return nullptr;
  const std::lock_guard lock(mutex_);
  if (!nccl_.contains(gpu)) nccl_.emplace(gpu, ConnectNccl(gpu));
  return nccl_[gpu];
}

GpuTransport* World::ConnectNccl(Device gpu) {
  constexpr std::string_view kPlace = "its first collective on a GPU";
  const DeviceScope scope(gpu);
  GpuTransport* nccl = nullptr;
  std::string lack = "another rank cannot load NCCL";
  try {
    auto* const open = reinterpret_cast<OpenNcclFunction*>(FindInCudaModule(kOpenNcclSymbol));
    Require(open != nullptr, "this build of Doppio has no NCCL");
    nccl = open();
  } catch (const Error& error) {
    lack = error.what();
  }
  if (Meet(kPlace, nccl == nullptr)) {
    if (rank_ == 0) Warn("collectives on the GPU go through the host: " + lack);
    return nullptr;
  }

  const auto gpus = Gather(kPlace, nccl->gpu_id());
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    if (rank_ == 0) Warn("some ranks share a GPU, so collectives go through the host, not NCCL");
    return nullptr;
  }
  const Deadline deadline(kPlace);
  nccl->Connect(Gather(kPlace, rank_ == 0 ? nccl->Listen() : GpuTransport::Address{})[0], rank_,
                size_);
  return nccl;
}

}  // namespace doppio
