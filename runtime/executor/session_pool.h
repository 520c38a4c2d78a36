#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <utility>

#include "doppio/runtime/executor/session.h"

namespace doppio {

// Idle sessions. A thread has a place of its own to look first, so callers share no lock and no
// cache line, and each gets back the session whose memory is in its caches.
class SessionPool {
 public:
  explicit SessionPool(ExecutableCache& executables) : executables_(executables) {}
  SessionPool(const SessionPool&) = delete;
  SessionPool& operator=(const SessionPool&) = delete;
  ~SessionPool() {
    for (Place& place : places_) delete place.session.load();
  }

  std::unique_ptr<Session> Take() {
    for (size_t i = 0; i < kPlaces; ++i) {
      std::atomic<Session*>& place = Nearby(i);
      if (place.load() == nullptr) continue;
      if (Session* session = place.exchange(nullptr)) return std::unique_ptr<Session>(session);
    }
    return std::make_unique<Session>(executables_);
  }

  void Give(std::unique_ptr<Session> session) {
    constexpr uint64_t kCallsASweep = 64;
    session->is_neglected = false;
    if (++session->calls % kCallsASweep == 0) DropNeglected();
    Put(std::move(session));
  }

 private:
  // Once callers are fewer, nobody would take some sessions again, and so shrink their arenas.
  void DropNeglected() {
    constexpr size_t kLargeArena = 32 << 20;
    for (Place& place : places_) {
      if (place.session.load(std::memory_order_relaxed) == nullptr) continue;
      std::unique_ptr<Session> idle(place.session.exchange(nullptr));
      if (idle == nullptr ||
          (std::exchange(idle->is_neglected, true) && idle->queues().arena_bytes() >= kLargeArena))
        continue;
      Put(std::unique_ptr<Session>(place.session.exchange(idle.release())));
    }
  }

  // A session for which there is no place is destroyed.
  void Put(std::unique_ptr<Session> session) {
    for (size_t i = 0; i < kPlaces && session != nullptr; ++i) {
      session.reset(Nearby(i).exchange(session.release()));
    }
  }

  static constexpr size_t kPlaces = 512;

  struct alignas(kAlignment) Place {
    std::atomic<Session*> session = nullptr;
  };

  std::atomic<Session*>& Nearby(size_t distance) {
    static std::atomic<size_t> threads = 0;
    thread_local const size_t own = threads++;
    return places_[(own + distance) % kPlaces].session;
  }

  ExecutableCache& executables_;
  std::array<Place, kPlaces> places_;
};

}  // namespace doppio
