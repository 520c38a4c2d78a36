#pragma once

#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/world/transport.h"

namespace doppio {

// The processes that mpirun started together, or this one alone. It is never destroyed.
//
// Before each exchange the ranks compare a description of it, their `place`, and all fail if these
// differ. A rank that ends takes part once more, so none is left waiting for it.
// Whether a launcher started several copies of this process, and gave MPI no ranks for them. Such a
// copy may work alone, and cannot join a world.
DOPPIO_API bool IsCopyWithoutRank();

class World {
 public:
  // The first call loads and starts MPI, if a launcher started this process.
  static World& Join();
  // Null before that.
  static World* IfJoined();

  int rank() const { return rank_; }
  int size() const { return size_; }
  // Among the ranks on this machine.
  int local_rank() const { return local_rank_; }
  // The ranks on a machine take its GPUs in turn.
  Device OwnGpu() const;

  // Waits until every rank is at `place`, and returns whether any of them raised the flag.
  bool Meet(std::string_view place, bool flag = false);
  // On the host. `to` may be `from`, except in a gather.
  void Run(std::string_view place, const Collective& collective, const void* from, void* to);
  // Rank r gives bytes[r].
  void Gather(std::string_view place, const void* from, void* to, std::span<const size_t> bytes);

  template <class T>
  std::vector<T> Gather(std::string_view place, const T& own) {
    std::vector<T> all(size_);
    Gather(place, &own, all.data(), std::vector<size_t>(size_, sizeof(T)));
    return all;
  }

  // NCCL, which the first call connects. Null if the data must go through the host.
  GpuTransport* Nccl(Device gpu);

 private:
  struct Meeting {
    std::vector<std::string> places{};  // Of each rank; empty if they are all the same.
    bool flag = false;
  };

  World();
  void ShareMachine();
  Meeting TryToMeet(std::string_view place, bool flag);
  GpuTransport* ConnectNccl(Device gpu);
  static void Leave();

  HostTransport* host_ = nullptr;  // Null without a launcher.
  int rank_ = 0;
  int size_ = 1;
  int local_rank_ = 0;
  std::recursive_mutex mutex_;
  std::map<Device, GpuTransport*> nccl_;
};

// Whether this process writes files and progress: it is rank 0, or has joined no world.
inline bool IsFirstRank() { return World::IfJoined() == nullptr || World::IfJoined()->rank() == 0; }

}  // namespace doppio
