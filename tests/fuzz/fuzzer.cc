// libFuzzer's entry points. scripts/fuzz names the target and the corpus in the environment.

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <new>

#include "doppio/tests/fuzz/targets.h"

namespace {

const doppio::fuzz::Target* target = nullptr;

std::string Setting(const char* name) {
  const char* value = std::getenv(name);
  doppio::Require(value != nullptr, name, " is not set; start the fuzzer with scripts/fuzz");
  return value;
}

}  // namespace

// The sanitizer's own would end the process where a real one throws.
DOPPIO_API void* operator new(size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}
DOPPIO_API void operator delete(void* block) noexcept { std::free(block); }
DOPPIO_API void operator delete(void* block, size_t) noexcept { std::free(block); }

extern "C" DOPPIO_API int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  using namespace doppio::fuzz;
  const auto found = std::ranges::find(Targets(), Setting("DOPPIO_FUZZ_TARGET"), &Target::name);
  doppio::Require(found != Targets().end(), "there is no such target");
  target = &*found;
  const std::filesystem::path corpus = Setting("DOPPIO_FUZZ_CORPUS");
  int number = 0;
  for (const std::string& seed : target->seeds()) {
    std::ofstream(corpus / doppio::StrCat("seed-", number++), std::ios::binary) << seed;
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  doppio::fuzz::Accepts(*target, {reinterpret_cast<const char*>(data), size});
  return 0;
}
