#include "doppio/core/cuda/compiler.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <type_traits>
#include <vector>

#include "doppio/core/error.h"

namespace doppio::cuda {
namespace {

void CheckNvrtc(nvrtcResult result) {
  Require(result == NVRTC_SUCCESS, "cannot compile a GPU kernel: ", nvrtcGetErrorString(result));
}

struct ProgramDestroyer {
  void operator()(nvrtcProgram program) const { nvrtcDestroyProgram(&program); }
};

std::string Read(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                 nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  CheckNvrtc(get_size(program, &size));
  std::string bytes(size, '\0');
  CheckNvrtc(get(program, bytes.data()));
  return bytes;
}

// The newest architecture up to this one that NVRTC knows. With none, NVRTC is left to refuse it.
int KnownArchitecture(int architecture) {
  int count = 0;
  CheckNvrtc(nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  CheckNvrtc(nvrtcGetSupportedArchs(known.data()));
  const auto newer = std::ranges::upper_bound(known, architecture);
  return newer == known.begin() ? architecture : newer[-1];
}

std::string RunNvrtc(const std::string& source, const std::vector<const char*>& options,
                     bool as_ptx) {
  nvrtcProgram program = nullptr;
  CheckNvrtc(nvrtcCreateProgram(&program, source.c_str(), "loop.cu", 0, nullptr, nullptr));
  const std::unique_ptr<std::remove_pointer_t<nvrtcProgram>, ProgramDestroyer> owner(program);
  const nvrtcResult result =
      nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result != NVRTC_SUCCESS) {
    const std::string log = Read(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    Fail("cannot compile a GPU kernel with ", options.front(), ": ", nvrtcGetErrorString(result),
         "\n", log.c_str());
  }
  return as_ptx ? Read(program, nvrtcGetPTXSize, nvrtcGetPTX)
                : Read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace

std::string Compile(const std::string& source, int architecture, const DiskCache& cache,
                    bool as_ptx) {
  const int known = KnownArchitecture(architecture);
  as_ptx |= known != architecture;
  const std::string target = StrCat("--gpu-architecture=", as_ptx ? "compute_" : "sm_", known);
  const std::vector<const char*> options = {
      target.c_str(), "--std=c++17",     "--device-as-default-execution-space",
      "--fmad=false", "--prec-div=true", "--prec-sqrt=true",
      "--ftz=false",  "--minimal",       "--disable-warnings"};
  int major = 0;
  int minor = 0;
  CheckNvrtc(nvrtcVersion(&major, &minor));
  std::string key = StrCat("NVRTC ", major, ".", minor);
  for (const char* option : options) key += StrCat(" ", option);
  key += "\n" + source;

  if (std::optional<std::string> cubin = cache.Find(key)) return *std::move(cubin);
  std::string cubin = RunNvrtc(source, options, as_ptx);
  cache.Store(key, cubin);
  return cubin;
}

}  // namespace doppio::cuda
