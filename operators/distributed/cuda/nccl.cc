#include <nccl.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <string_view>

#include "doppio/core/cuda/runtime.h"
#include "doppio/core/world/transport.h"
#include "doppio/operators/nn/cuda/library.h"

#define DOPPIO_NCCL(function) DOPPIO_IMPORT(Library(), function)

namespace doppio::cuda {
namespace {

void* Library() {
  static void* const library = OpenLibrary(StrCat("libnccl.so.", NCCL_MAJOR));
  return library;
}

void CheckNccl(ncclResult_t status) {
  if (status == ncclSuccess) return;
  Fail("NCCL failed: ", DOPPIO_NCCL(ncclGetErrorString)(status), "; NCCL_DEBUG=WARN shows why");
}

ncclDataType_t TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kInt32: return ncclInt32;
    case DType::kInt64: return ncclInt64;
    case DType::kFloat32: return ncclFloat32;
    default: return ncclFloat64;
  }
}

ncclRedOp_t OperationOf(Collective::Kind kind) {
  if (kind == Collective::Kind::kSum) return ncclSum;
  return kind == Collective::Kind::kMax ? ncclMax : ncclMin;
}

class NcclTransport final : public GpuTransport {
 public:
  NcclTransport() { Library(); }

  GpuId gpu_id() const override {
    cudaDeviceProp properties{};
    Check(cudaGetDeviceProperties(&properties, CurrentGpu()), "query the GPU");
    const auto uuid = std::bit_cast<std::array<uint64_t, 2>>(properties.uuid);
    // NCCL takes processes with different values of this for different machines.
    const char* host = std::getenv("NCCL_HOSTID");
    return {uuid[0], uuid[1], std::hash<std::string_view>()(host != nullptr ? host : "")};
  }

  Address Listen() override {
    ncclUniqueId id{};
    CheckNccl(DOPPIO_NCCL(ncclGetUniqueId)(&id));
    return std::bit_cast<Address>(id);
  }

  void Connect(const Address& address, int rank, int size) override {
    CheckNccl(
        DOPPIO_NCCL(ncclCommInitRank)(&all_, size, std::bit_cast<ncclUniqueId>(address), rank));
  }

  void Queue(const Collective& collective, const void* from, void* to, CudaStream stream) override {
    if (collective.count == 0) return;
    const std::lock_guard lock(mutex_);
    if (collective.kind == Collective::Kind::kBroadcast) {
      CheckNccl(DOPPIO_NCCL(ncclBroadcast)(from, to, collective.bytes(), ncclUint8, collective.root,
                                           all_, stream));
    } else if (collective.kind == Collective::Kind::kGather) {
      CheckNccl(DOPPIO_NCCL(ncclAllGather)(from, to, collective.bytes(), ncclUint8, all_, stream));
    } else {
      CheckNccl(DOPPIO_NCCL(ncclAllReduce)(from, to, collective.count, TypeOf(collective.dtype),
                                           OperationOf(collective.kind), all_, stream));
    }
  }

 private:
  std::mutex mutex_;  // A communicator takes one thread at a time.
  ncclComm_t all_ = nullptr;
};

}  // namespace
}  // namespace doppio::cuda

extern "C" DOPPIO_API doppio::GpuTransport* doppio_open_nccl() {
  return new doppio::cuda::NcclTransport;
}
