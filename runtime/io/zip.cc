#include "doppio/runtime/io/zip.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <exception>
#include <tuple>

#include "doppio/core/base/text.h"
#include "doppio/core/error.h"

namespace doppio::io {
namespace {

using namespace std::string_view_literals;

// libzip removes an archive with no members instead of writing it.
constexpr std::string_view kEmptyArchive = "PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv;
// In MS-DOS's form, 1 January 1980. Equal tensors then give equal files.
constexpr zip_uint16_t kEarliestDate = (1 << 5) | 1;

std::string ErrorText(int code) {
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  std::string text = zip_error_strerror(&error);
  zip_error_fini(&error);
  return text;
}

class MemberSource : public ByteSource {
 public:
  MemberSource(zip_t* archive, const ZipReader::Member& member)
      : file_(zip_fopen_index(archive, member.index, 0), zip_fclose), size_(member.bytes) {
    if (file_ == nullptr) Fail("cannot unpack it: ", zip_strerror(archive));
  }

  size_t Read(void* to, size_t bytes) override {
    // libzip sums each piece after reading it, which is quicker while the piece is in the cache.
    constexpr size_t kPieceBytes = 256 << 10;
    size_t done = 0;
    while (done < bytes) {
      const zip_int64_t count = zip_fread(file_.get(), static_cast<char*>(to) + done,
                                          std::min(kPieceBytes, bytes - done));
      if (count < 0) Fail("it is damaged: ", zip_file_strerror(file_.get()));
      if (count == 0) break;
      done += count;
    }
    return done;
  }

  std::optional<uint64_t> size() const override { return size_; }

 private:
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file_;
  uint64_t size_;
};

// What libzip reads from or writes to, through a callback. An exception must not cross libzip, so
// it waits in `failure`.
class Endpoint {
 public:
  explicit Endpoint(std::exception_ptr& failure) : failure_(&failure) {}
  virtual ~Endpoint() = default;

  zip_source_t* NewSource() {
    zip_source_t* source = zip_source_function_create(Callback, this, nullptr);
    if (source == nullptr) throw std::bad_alloc();
    return source;
  }

 protected:
  virtual zip_int64_t Serve(zip_source_cmd_t command, void* data, zip_uint64_t length) = 0;

 private:
  static zip_int64_t Callback(void* self, void* data, zip_uint64_t length,
                              zip_source_cmd_t command) {
    auto& endpoint = *static_cast<Endpoint*>(self);
    if (command == ZIP_SOURCE_ERROR) {
      const std::array<int, 2> codes = {ZIP_ER_WRITE, 0};
      std::memcpy(data, codes.data(), sizeof(codes));
      return sizeof(codes);
    }
    try {
      return endpoint.Serve(command, data, length);
    } catch (...) {
      *endpoint.failure_ = std::current_exception();
      return -1;
    }
  }

  std::exception_ptr* failure_;
};

zip_int64_t Stat(void* data, uint64_t bytes) {
  auto* stat = static_cast<zip_stat_t*>(data);
  zip_stat_init(stat);
  stat->size = bytes;
  stat->valid = ZIP_STAT_SIZE;
  return sizeof(*stat);
}

class EntrySource : public Endpoint {
 public:
  EntrySource(const ZipEntry& entry, std::exception_ptr& failure)
      : Endpoint(failure), entry_(&entry) {}

 private:
  zip_int64_t Serve(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
      case ZIP_SOURCE_STAT: return Stat(data, entry_->bytes);
      case ZIP_SOURCE_READ: {
        if (piece_.empty()) piece_ = entry_->next_piece();
        const size_t count = piece_.copy(static_cast<char*>(data), length);
        piece_.remove_prefix(count);
        return static_cast<zip_int64_t>(count);
      }
      default: return 0;
    }
  }

  const ZipEntry* entry_;
  std::string_view piece_;
};

class ArchiveSink : public Endpoint {
 public:
  ArchiveSink(OutputFile& file, std::exception_ptr& failure) : Endpoint(failure), file_(&file) {}

 private:
  zip_int64_t Serve(zip_source_cmd_t command, void* data, zip_uint64_t length) override {
    switch (command) {
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_WRITABLE;
      case ZIP_SOURCE_STAT: return Stat(data, 0);
      case ZIP_SOURCE_TELL_WRITE: return file_->position();
      case ZIP_SOURCE_WRITE:
        file_->Write({static_cast<const char*>(data), length});
        return static_cast<zip_int64_t>(length);
      case ZIP_SOURCE_SEEK_WRITE: {
        const auto* seek = static_cast<const zip_source_args_seek_t*>(data);
        file_->Seek(seek->offset, seek->whence);
        return 0;
      }
      default: return 0;
    }
  }

  OutputFile* file_;
};

// libzip takes a name with a control character for code page 437, and would turn that into a
// symbol.
std::string NameOf(zip_t* archive, zip_uint64_t index) {
  const char* name = zip_get_name(archive, index, ZIP_FL_ENC_RAW);
  if (name != nullptr &&
      std::ranges::any_of(std::string_view(name), [](unsigned char c) { return c > 127; }))
    name = zip_get_name(archive, index, ZIP_FL_ENC_GUESS);
  Require(name != nullptr, "the archive is damaged (", zip_strerror(archive), ")");
  return name;
}

void AddEntry(zip_t* archive, const std::string& name, zip_source_t* source) {
  const zip_int64_t index = zip_file_add(archive, name.c_str(), source, ZIP_FL_ENC_GUESS);
  if (index < 0) zip_source_free(source);
  if (index < 0 || zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) != 0 ||
      zip_file_set_dostime(archive, index, 0, kEarliestDate, 0) != 0) {
    Fail("cannot add ", name, ": ", zip_strerror(archive));
  }
  Require(NameOf(archive, index) == name, "cannot add ", Quoted(name),
          ": a name must be UTF-8 with no control characters; rename that blob");
}

}  // namespace

ZipReader::ZipReader(const std::filesystem::path& path) : archive_(nullptr, zip_discard) {
  int code = 0;
  archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
  if (archive_ == nullptr) Fail("the archive is damaged or cut short (", ErrorText(code), ")");
}

std::vector<ZipReader::Member> ZipReader::Members() const {
  std::vector<Member> members;
  const zip_int64_t count = zip_get_num_entries(archive_.get(), 0);
  for (zip_int64_t index = 0; index < count; ++index) {
    zip_stat_t stat;
    if (zip_stat_index(archive_.get(), index, 0, &stat) != 0) {
      Fail("the archive is damaged (", zip_strerror(archive_.get()), ")");
    }
    members.push_back({NameOf(archive_.get(), index), stat.size, stat.index});
  }
  return members;
}

void ZipReader::Read(const Member& member, const std::function<void(ByteSource&)>& read) const {
  MemberSource source(archive_.get(), member);
  read(source);
  // libzip compares the checksum when a read finds the end.
  char extra = 0;
  Require(source.Read(&extra, 1) == 0, "it is damaged: bytes are left over at its end");
}

void WriteZip(const std::vector<ZipEntry>& entries, OutputFile& file) {
  if (entries.empty()) {
    file.Write(kEmptyArchive);
    return;
  }
  std::exception_ptr failure;
  ArchiveSink sink(file, failure);
  std::deque<EntrySource> sources;

  zip_source_t* destination = sink.NewSource();
  ZipHandle archive(zip_open_from_source(destination, ZIP_TRUNCATE, nullptr), zip_discard);
  if (archive == nullptr) {
    zip_source_free(destination);
    throw std::bad_alloc();
  }
  for (const ZipEntry& entry : entries) {
    AddEntry(archive.get(), entry.name, sources.emplace_back(entry, failure).NewSource());
  }
  if (zip_close(archive.get()) != 0) {
    if (failure) std::rethrow_exception(failure);
    Fail("cannot write it: ", zip_strerror(archive.get()));
  }
  std::ignore = archive.release();  // zip_close has freed it.
}

}  // namespace doppio::io
