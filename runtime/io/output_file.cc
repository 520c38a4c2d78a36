#include "doppio/runtime/io/output_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <system_error>
#include <tuple>

#include "doppio/core/error.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/place.h"

namespace doppio {
namespace io {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = 256 << 10;
constexpr int kMaxLinks = 40;
constexpr std::string_view kTemporaryPrefix = ".doppio-";
constexpr std::string_view kTemporarySuffix = ".tmp";

void Check(bool succeeded) {
  if (!succeeded) Fail("cannot write it: ", std::strerror(errno));
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Such as /proc/self/fd/1, where /dev/stdout leads. Whoever opened that file expects our bytes at
// their descriptor's position, so it is neither replaced nor opened again.
bool IsDescriptor(const fs::path& path) {
  std::error_code ignored;
  return fs::equivalent(FolderOf(path), "/proc/self/fd", ignored);
}

FileHandle OpenStream(const fs::path& path) {
  if (!IsDescriptor(path)) return FileHandle(std::fopen(path.c_str(), "wbe"));
  const int descriptor = fcntl(std::stoi(path.filename()), F_DUPFD_CLOEXEC, 0);
  FileHandle stream(fdopen(descriptor, "wb"));
  if (stream == nullptr && descriptor >= 0) close(descriptor);
  return stream;
}

// Unlike fs::canonical, it follows a link to a file that does not exist yet.
fs::path FollowLinks(fs::path path) {
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link || IsDescriptor(path)) break;
    path = FolderOf(path) / next;
  }
  return path;
}

// A writer locks its file before the first byte, and holds the lock as long as it lives.
bool IsAbandoned(const fs::path& temporary) {
  constexpr int kSecondsToTakeLock = 60;
  const int descriptor = open(temporary.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (descriptor < 0) return false;
  struct stat status{};
  const bool is_abandoned =
      fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) &&
      (status.st_size > 0 || std::time(nullptr) - status.st_mtime > kSecondsToTakeLock) &&
      flock(descriptor, LOCK_EX | LOCK_NB) == 0;
  close(descriptor);
  return is_abandoned;
}

// Once a folder, since it may fill with thousands of checkpoints.
void RemoveAbandonedFiles(const fs::path& folder) {
  static std::mutex mutex;
  static std::set<fs::path> tidy_folders;
  const std::lock_guard lock(mutex);
  if (!tidy_folders.insert(folder).second) return;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (name.starts_with(kTemporaryPrefix) && name.ends_with(kTemporarySuffix) &&
        IsAbandoned(entry->path())) {
      unlink(entry->path().c_str());
    }
  }
}

}  // namespace

std::string ExtensionOf(const fs::path& path) { return Lowercase(path.extension().native()); }

void RefuseOtherExtensions(const fs::path& path, const std::vector<std::string>& own) {
  constexpr std::string_view kWellKnown =
      ".arrow .bmp .bz2 .caffemodel .csv .db .dot .gguf .gif .gz .h5 .hdf5 .html .jpeg .jpg .json "
      ".jsonl .lmdb .mat .minidb .npy .npz .onnx .ort .parquet .pb .pbtxt .pdf .pickle .pkl .png "
      ".prototxt .pt .pth .safetensors .svg .tar .tflite .tif .tiff .tsv .txt .wav .xls .xlsx .xml "
      ".xz .yaml .yml .zip .zst ";
  const std::string extension = ExtensionOf(path);
  Require(extension.empty() || kWellKnown.find(extension + ' ') == std::string_view::npos ||
              std::ranges::count(own, extension) > 0,
          "this would be no ", extension, " file; end its name in ", Join(own, " or "));
}

OutputFile::OutputFile(const fs::path& path)
    : target_(FollowLinks(path)), buffer_(std::make_unique_for_overwrite<char[]>(kBufferBytes)) {
  struct stat status{};
  const bool exists = stat(target_.c_str(), &status) == 0;
  Check(exists ? IsDescriptor(target_) || access(target_.c_str(), W_OK) == 0 : errno == ENOENT);
  Require(target_.has_filename() && !S_ISDIR(status.st_mode),
          "cannot write it: that names a folder, not a file");
  if (exists && (!S_ISREG(status.st_mode) || IsDescriptor(target_))) {
    file_.reset(std::tmpfile());
    Check(file_ != nullptr);
  } else {
    CreateBesideTarget();
    if (exists) {
      // Not every user or file system can do these, and the content matters more.
      std::ignore = fchown(fileno(file_.get()), status.st_uid, status.st_gid);
      fchmod(fileno(file_.get()), status.st_mode & ACCESSPERMS);
    }
  }
  std::setvbuf(file_.get(), buffer_.get(), _IOFBF, kBufferBytes);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::CreateBesideTarget() {
  const fs::path folder = FolderOf(target_);
  RemoveAbandonedFiles(folder);
  temporary_ =
      folder / StrCat(kTemporaryPrefix, getpid(), "-", std::random_device()(), kTemporarySuffix);
  file_.reset(std::fopen(temporary_.c_str(), "wbxe"));
  if (file_ == nullptr && errno == ENOENT) {
    Fail("cannot write it: the folder ", folder.native(), " does not exist");
  }
  Check(file_ != nullptr);
  flock(fileno(file_.get()), LOCK_EX);
}

void OutputFile::Write(std::string_view bytes) {
  Check(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1);
}

void OutputFile::Seek(int64_t offset, int whence) {
  Check(fseeko(file_.get(), offset, whence) == 0);
}

int64_t OutputFile::position() const { return ftello(file_.get()); }

void OutputFile::Commit() {
  Check(std::fflush(file_.get()) == 0);
  if (temporary_.empty()) {
    CopyToStream();
  } else {
    ReplaceTarget();
  }
}

void OutputFile::ReplaceTarget() {
  Check(fsync(fileno(file_.get())) == 0);
  Check(std::rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  file_.reset();  // Only now, since it holds the lock.
  // The new name survives a power cut only once the folder is synced too.
  if (const int folder = open(FolderOf(target_).c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void OutputFile::CopyToStream() {
  Seek(0, SEEK_SET);
  const FileHandle stream = OpenStream(target_);
  Check(stream != nullptr);
  std::string piece(kBufferBytes, '\0');
  while (std::feof(file_.get()) == 0) {
    const size_t bytes = std::fread(piece.data(), 1, piece.size(), file_.get());
    Check(std::ferror(file_.get()) == 0);
    Check(std::fwrite(piece.data(), 1, bytes, stream.get()) == bytes);
  }
  Check(std::fflush(stream.get()) == 0);
}

}  // namespace io

void SaveText(std::string_view text, const std::filesystem::path& file) {
  io::At(file.native(), [&] {
    io::OutputFile out(file);
    out.Write(text);
    out.Commit();
  });
}

void RequireWritable(const std::filesystem::path& file) {
  io::At(file.native(), [&] { const io::OutputFile never_committed(file); });
}

}  // namespace doppio
