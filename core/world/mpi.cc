// The MPI module.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <numeric>
#include <thread>
#include <vector>

#include "doppio/core/error.h"
#include "doppio/core/world/transport.h"

namespace doppio {
namespace {

// MPI counts in an int, and its algorithms allocate in proportion to the message.
constexpr size_t kChunkBytes = size_t{256} << 20;

void Check(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  Fail("MPI failed: ", text.data());
}

MPI_Datatype TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kInt32: return MPI_INT32_T;
    case DType::kInt64: return MPI_INT64_T;
    case DType::kFloat32: return MPI_FLOAT;
    default: return MPI_DOUBLE;
  }
}

MPI_Op OperationOf(Collective::Kind kind) {
  if (kind == Collective::Kind::kSum) return MPI_SUM;
  return kind == Collective::Kind::kMax ? MPI_MAX : MPI_MIN;
}

// MPI's own wait spins, which takes the core from a rank that shares it. Each nap is short beside
// the wait so far.
void Await(MPI_Request& request) {
  using std::chrono_literals::operator""ms;
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (true) {
    int is_done = 0;
    Check(MPI_Test(&request, &is_done, MPI_STATUS_IGNORE));
    if (is_done != 0) return;
    const Clock::duration waited = Clock::now() - start;
    if (waited < 5ms) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited / 64, 5ms));
    }
  }
}

bool IsFinalized() {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  return is_finalized != 0;
}

// Plain MPI_Init, for one, allows no other thread.
void RequireAllowedThread() {
  int level = 0;
  int is_main = 0;
  Check(MPI_Query_thread(&level));
  Check(MPI_Is_thread_main(&is_main));
  Require(level >= MPI_THREAD_SERIALIZED || is_main != 0,
          "only the thread that started MPI may use it; start it with MPI_Init_thread and "
          "MPI_THREAD_SERIALIZED or more");
}

// A process that fails takes the job with it, since the others may be waiting for it.
void EndMpi(int status) {
  if (IsFinalized()) return;
  if (status != 0) MPI_Abort(MPI_COMM_WORLD, status);
  MPI_Finalize();
}

// A program that has started MPI itself also ends it.
void StartMpi() {
  Require(!IsFinalized(), "the program has already finalized MPI");
  int is_started = 0;
  Check(MPI_Initialized(&is_started));
  if (is_started != 0) return;
  int provided = 0;
  Check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  static const pid_t starter = getpid();
  on_exit(
      [](int status, void* /*unused*/) {
        if (getpid() == starter) EndMpi(status);  // Not in the child of a fork.
      },
      nullptr);
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while all of MPI still works.
void CallBeforeFinalize(void (*function)()) {
  const auto call = [](MPI_Comm /*self*/, int /*key*/, void* value, void* /*state*/) {
    reinterpret_cast<void (*)()>(value)();
    return int{MPI_SUCCESS};
  };
  int key = 0;
  Check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call, &key, nullptr));
  Check(MPI_Comm_set_attr(MPI_COMM_SELF, key, reinterpret_cast<void*>(function)));
}

class MpiTransport final : public HostTransport {
 public:
  MpiTransport() {
    Check(MPI_Comm_dup(MPI_COMM_WORLD, &all_));
    Check(MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN));
    Check(MPI_Comm_rank(all_, &rank_));
    Check(MPI_Comm_size(all_, &size_));
    MPI_Comm neighbours = MPI_COMM_NULL;
    Check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &neighbours));
    Check(MPI_Allreduce(&rank_, &machine_, 1, MPI_INT, MPI_MIN, neighbours));
    Check(MPI_Comm_free(&neighbours));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int machine() const override { return machine_; }

  void Or(std::span<uint64_t> words) override {
    RequireAllowedThread();  // Every exchange begins here.
    MPI_Request request = MPI_REQUEST_NULL;
    Check(MPI_Iallreduce(MPI_IN_PLACE, words.data(), static_cast<int>(words.size()), MPI_UINT64_T,
                         MPI_BOR, all_, &request));
    Await(request);
  }

  void Reduce(const Collective& collective, const void* from, void* to) override {
    const size_t bytes = collective.bytes();
    // Either all ranks say MPI_IN_PLACE or none does, and each has planned its own memory.
    if (from != to)
      std::copy_n(static_cast<const std::byte*>(from), bytes, static_cast<std::byte*>(to));
    for (size_t done = 0; done < bytes; done += kChunkBytes) {
      const size_t count = std::min(kChunkBytes, bytes - done) / SizeOf(collective.dtype);
      Check(MPI_Allreduce(MPI_IN_PLACE, static_cast<std::byte*>(to) + done, static_cast<int>(count),
                          TypeOf(collective.dtype), OperationOf(collective.kind), all_));
    }
  }

  void Broadcast(void* data, size_t bytes, int root) override {
    for (size_t done = 0; done < bytes; done += kChunkBytes) {
      Check(MPI_Bcast(static_cast<std::byte*>(data) + done,
                      static_cast<int>(std::min(kChunkBytes, bytes - done)), MPI_BYTE, root, all_));
    }
  }

  void Gather(const void* from, void* to, std::span<const size_t> bytes) override {
    if (std::reduce(bytes.begin(), bytes.end()) > INT_MAX) return GatherInTurn(from, to, bytes);
    const std::vector<int> counts(bytes.begin(), bytes.end());
    std::vector<int> starts(size_);
    std::exclusive_scan(counts.begin(), counts.end(), starts.begin(), 0);
    Check(MPI_Allgatherv(from, counts[rank_], MPI_BYTE, to, counts.data(), starts.data(), MPI_BYTE,
                         all_));
  }

 private:
  void GatherInTurn(const void* from, void* to, std::span<const size_t> bytes) {
    auto* next = static_cast<std::byte*>(to);
    for (int rank = 0; rank < size_; next += bytes[rank++]) {
      if (rank == rank_) std::copy_n(static_cast<const std::byte*>(from), bytes[rank], next);
      Broadcast(next, bytes[rank], rank);
    }
  }

  MPI_Comm all_ = MPI_COMM_NULL;  // Apart from any messages of the program's own.
  int rank_ = 0;
  int size_ = 1;
  int machine_ = 0;
};

}  // namespace
}  // namespace doppio

extern "C" DOPPIO_API doppio::HostTransport* doppio_open_mpi(void (*leave)()) {
  doppio::StartMpi();
  doppio::RequireAllowedThread();
  doppio::CallBeforeFinalize(leave);
  return new doppio::MpiTransport;
}
