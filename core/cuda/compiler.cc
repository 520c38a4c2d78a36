#include "doppio/core/cuda/compiler.h"

#include <nvrtc.h>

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

std::string RunNvrtc(const std::string& source, const std::vector<const char*>& options) {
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
  return Read(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

}  // namespace

std::string Compile(const std::string& source, int architecture, const DiskCache& cache) {
  const std::string target = StrCat("--gpu-architecture=sm_", architecture);
  const std::vector<const char*> options = {
      target.c_str(), "--std=c++17",     "--device-as-default-execution-space",
      "--fmad=false", "--prec-div=true", "--prec-sqrt=true",
      "--ftz=false",  "--minimal"};
  int major = 0;
  int minor = 0;
  CheckNvrtc(nvrtcVersion(&major, &minor));
  std::string key = StrCat("NVRTC ", major, ".", minor);
  for (const char* option : options) key += StrCat(" ", option);
  key += "\n" + source;

  if (std::optional<std::string> cubin = cache.Find(key)) return *std::move(cubin);
  std::string cubin = RunNvrtc(source, options);
  cache.Store(key, cubin);
  return cubin;
}

}  // namespace doppio::cuda
