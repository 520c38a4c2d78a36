#include "doppio/core/tensor/mapped.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace doppio {
namespace {

struct Mappings {
  std::mutex mutex;
  std::map<std::byte*, size_t, std::greater<>> sizes;
};

// Never destroyed, since tensors may outlive any static object.
Mappings& AllMappings() {
  static auto* const kMappings = new Mappings;
  return *kMappings;
}

// Closes the file. The result is undefined on failure.
Tensor Mapped(int file, const TensorSpec& spec, int protection) {
  const size_t bytes = spec.bytes();
  void* const address = mmap(nullptr, bytes, protection, MAP_SHARED, file, 0);
  close(file);
  if (address == MAP_FAILED) return {};
  const std::lock_guard lock(AllMappings().mutex);
  AllMappings().sizes[static_cast<std::byte*>(address)] = bytes;
  return Tensor::Borrow(address, spec, kCpu, {}, std::shared_ptr<void>(address, [bytes](void* at) {
                          const std::lock_guard again(AllMappings().mutex);
                          AllMappings().sizes.erase(static_cast<std::byte*>(at));
                          munmap(at, bytes);
                        }));
}

bool WriteAll(int file, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file, bytes.data(), bytes.size());
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

}  // namespace

Tensor PagedOut(const Tensor& tensor) {
  constexpr size_t kLeastBytes = 64 << 10;
  rlimit file_size{};
  if (tensor.bytes() < kLeastBytes || !tensor.is_contiguous() ||
      getrlimit(RLIMIT_FSIZE, &file_size) != 0 || tensor.bytes() > file_size.rlim_cur)
    return tensor;
  const Tensor host = tensor.To(kCpu);
  std::error_code none;
  const int file = open(std::filesystem::temp_directory_path(none).c_str(),
                        O_TMPFILE | O_RDWR | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return tensor;
  if (!WriteAll(file, {static_cast<const std::byte*>(host.raw_data()), host.bytes()})) {
    close(file);
    return tensor;
  }
  const Tensor mapped = Mapped(file, tensor.spec(), PROT_READ | PROT_WRITE);
  return mapped.defined() ? mapped : tensor;
}

Tensor MapFile(const std::filesystem::path& file) {
  std::error_code error;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, error));
  Require(!error, "cannot read it: ", error.message());
  if (size == 0) return Tensor({DType::kUInt8, {0}});
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  Tensor mapped =
      descriptor < 0 ? Tensor() : Mapped(descriptor, {DType::kUInt8, {size}}, PROT_READ);
  Require(mapped.defined(), "cannot read it: ", std::strerror(errno));
  return mapped;
}

void ReleasePages(const Tensor& tensor) {
  if (!tensor.is_borrowed() || !tensor.device().is_cpu()) return;
  static const auto kPage = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  auto* const data = static_cast<std::byte*>(tensor.raw_data());
  const std::lock_guard lock(AllMappings().mutex);
  const auto found = AllMappings().sizes.lower_bound(data);
  if (found == AllMappings().sizes.end()) return;
  const auto& [start, size] = *found;
  const auto offset = static_cast<size_t>(data - start);
  if (offset < size)
    madvise(data - offset % kPage, std::min(tensor.bytes(), size - offset) + offset % kPage,
            MADV_DONTNEED);
}

}  // namespace doppio
