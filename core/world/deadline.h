#pragma once

#include <chrono>
#include <string_view>

namespace doppio {

// Ends the process with an error if the scope lasts longer than DOPPIO_TIMEOUT seconds. Nothing
// else can interrupt a wait inside MPI or NCCL for a rank that has frozen or been cut off.
class Deadline {
 public:
  struct Wait {
    std::chrono::steady_clock::time_point start;
    std::string_view place;
  };

  // `place` completes "waited for the other ranks at".
  explicit Deadline(std::string_view place);
  Deadline(const Deadline&) = delete;
  Deadline& operator=(const Deadline&) = delete;
  ~Deadline();

 private:
  Wait wait_;
};

}  // namespace doppio
