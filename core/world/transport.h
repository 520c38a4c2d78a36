#pragma once

// What the MPI module and the CUDA module give to the world. Neither checks anything: by the time
// they are called, the ranks have agreed on the call.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "doppio/core/device.h"
#include "doppio/core/dtype.h"

namespace doppio {

struct Collective {
  // The first three take int32, int64, float32 and float64.
  enum class Kind : uint8_t { kSum, kMax, kMin, kBroadcast, kGather };

  Kind kind = Kind::kSum;
  DType dtype = DType::kFloat32;
  size_t count = 0;  // Of one rank's elements.
  int root = 0;      // Of a broadcast.

  size_t bytes() const { return count * SizeOf(dtype); }
};

// Host memory, between processes. One thread at a time may call it.
class HostTransport {
 public:
  virtual ~HostTransport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  // The lowest rank on this machine.
  virtual int machine() const = 0;

  // The bitwise or of all ranks' words. It gives up the CPU while it waits for them.
  virtual void Or(std::span<uint64_t> words) = 0;
  virtual void Reduce(const Collective& collective, const void* from, void* to) = 0;
  virtual void Broadcast(void* data, size_t bytes, int root) = 0;
  // Rank r gives bytes[r].
  virtual void Gather(const void* from, void* to, std::span<const size_t> bytes) = 0;
};

// The entry point of libdoppio_mpi.so. It calls `leave` before MPI is finalized. The object is
// never destroyed.
using OpenMpiFunction = HostTransport*(void (*leave)());
inline constexpr const char* kOpenMpiSymbol = "doppio_open_mpi";

// The memory of the current GPU, between processes that have a GPU each.
class GpuTransport {
 public:
  using GpuId = std::array<uint64_t, 3>;  // Equal for two ranks that NCCL would refuse.
  using Address = std::array<char, 128>;

  virtual ~GpuTransport() = default;

  virtual GpuId gpu_id() const = 0;
  // One rank listens, and all connect to it.
  virtual Address Listen() = 0;
  virtual void Connect(const Address& address, int rank, int size) = 0;
  // It does not wait, and may be recorded in a CUDA Graph.
  virtual void Queue(const Collective& collective, const void* from, void* to,
                     CudaStream stream) = 0;
};

// In the CUDA module, if that was built with NCCL. It fails if NCCL does not load.
using OpenNcclFunction = GpuTransport*();
inline constexpr const char* kOpenNcclSymbol = "doppio_open_nccl";

}  // namespace doppio
