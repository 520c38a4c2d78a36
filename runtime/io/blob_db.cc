#include "doppio/runtime/io/blob_db.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "doppio/core/base/text.h"
#include "doppio/operators/control/mutex.h"
#include "doppio/proto/checkpoint.pb.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/minidb.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/row_reader.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio::io {
namespace {

constexpr const char* kTensorType = "Tensor";
constexpr const char* kStringType = "std::string";
constexpr const char* kMutexType = "std::unique_ptr<std::mutex>";
constexpr const char* kReaderType = "DBReader";

uint32_t ChecksumOf(std::string_view key, std::string_view value) {
  uLong sum = 0;
  for (const std::string_view bytes : {key, value.substr(0, value.size() - sizeof(uint32_t))})
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  return static_cast<uint32_t>(sum);
}

void Put(MinidbWriter& db, const std::string& key, BlobProto& proto, bool is_last) {
  proto.set_is_last_record(is_last);
  proto.set_checksum(0);
  std::string value = ToBinary(proto);
  const uint32_t checksum = ChecksumOf(key, value);
  std::memcpy(&value[value.size() - sizeof(checksum)], &checksum, sizeof(checksum));
  db.Put(key, value);
}

// Caffe2's records have neither of the two fields, and one changed bit cannot remove both.
BlobProto ReadRecord(const MinidbFile& db, int64_t record, const std::string& key) {
  const std::string value = db.Value(record);
  BlobProto proto;
  Require(ParseRecord(value, proto), "record ", record, " is damaged, or is not a BlobProto");
  if (!proto.has_checksum() && !proto.has_is_last_record()) return proto;
  Require(proto.has_checksum() && proto.checksum() == ChecksumOf(key, value), "record ", record,
          " is damaged: its checksum differs");
  Require(proto.is_last_record() || record + 1 < db.num_records(), "the file was cut short");
  return proto;
}

std::string Encode(const std::string& name, RowReader& reader) {
  const RowSource& source = reader.source();
  DBReaderProto proto;
  proto.set_name(name);
  proto.set_source(source.db);
  proto.set_db_type(source.db_type);
  proto.set_rows_read(reader.rows_read());
  proto.set_num_shards(source.num_shards);
  proto.set_shard_id(source.shard_id);
  if (source.shuffle_seed) proto.set_shuffle_seed(*source.shuffle_seed);
  proto.mutable_arrays()->Add(source.arrays.begin(), source.arrays.end());
  return ToBinary(proto);
}

std::shared_ptr<RowReader> DecodeReader(const std::string& content) {
  DBReaderProto proto;
  Require(proto.ParseFromString(content), "its reader is damaged");
  RowSource source = {.db = proto.source(),
                      .db_type = proto.db_type(),
                      .num_shards = proto.num_shards(),
                      .shard_id = proto.shard_id(),
                      .arrays = {proto.arrays().begin(), proto.arrays().end()}};
  if (proto.has_shuffle_seed()) source.shuffle_seed = proto.shuffle_seed();
  auto reader = std::make_shared<RowReader>(std::move(source));
  reader->Seek(proto.rows_read());
  return reader;
}

void PutChunks(MinidbWriter& db, const std::string& name, const Tensor& tensor, int64_t chunk_size,
               bool is_last) {
  const int64_t size = tensor.size();
  const int64_t step =
      chunk_size > 0 && chunk_size < size ? chunk_size : std::max<int64_t>(size, 1);
  for (int64_t begin = 0; begin == 0 || begin < size; begin += step) {
    BlobProto proto;
    proto.set_name(name);
    proto.set_type(kTensorType);
    TensorProto& chunk = *proto.mutable_tensor();
    chunk = ChunkToProto(tensor, {begin, std::min(begin + step, size)});
    chunk.set_name(name);
    chunk.mutable_device_detail()->set_device_type(DeviceOption::PROTO_CPU);
    Put(db, StrCat(name, kChunkMark, begin / step), proto, is_last && begin + step >= size);
  }
}

void PutBlob(MinidbWriter& db, const std::string& name, const Blob& blob, int64_t chunk_size,
             bool is_last) {
  Require(CanSave(blob), "only tensors, strings, mutexes and readers can be saved");
  BlobProto proto;
  proto.set_name(name);
  if (blob.holds<std::string>()) {
    proto.set_type(kStringType);
    proto.set_content(*blob.object<std::string>());
  } else if (blob.holds<RowReader>()) {
    proto.set_type(kReaderType);
    proto.set_content(Encode(name, *blob.object<RowReader>()));
  } else if (blob.tensor().spec() == MutexSpec()) {
    proto.set_type(kMutexType);
    proto.set_content("");
  } else if (kQuantizedTypes.contains(blob.tensor().dtype())) {
    proto = ToBlobProto(name, blob.tensor());
  } else {
    return PutChunks(db, name, blob.tensor().Contiguous(), chunk_size, is_last);
  }
  Put(db, name, proto, is_last);
}

// One blob, as its records arrive.
class Assembly {
 public:
  // An element takes a byte or more, so `room`, the file's size at first, bounds what is allocated.
  void Add(const BlobProto& proto, int64_t& room) {
    Require(blob_.empty() || (proto.has_tensor() && !chunks_.empty()), "it is there twice");
    if (!proto.has_tensor()) {
      blob_ = Decode(proto);
      return;
    }
    chunks_.push_back(ChunkOf(proto.tensor()));
    if (blob_.empty()) {
      TensorSpec spec = SpecOf(proto.tensor());
      Require(spec.size() <= room, "the file lacks chunks of ", spec);
      room -= spec.size();
      blob_ = Tensor(std::move(spec));
    }
    ReadChunk(proto.tensor(), blob_.tensor());
  }

  Blob Finish() {
    if (chunks_.empty()) return blob_;
    const TensorSpec& spec = blob_.tensor().spec();
    chunks_.push_back({spec.size(), spec.size()});
    std::ranges::sort(chunks_, {}, [](Chunk chunk) { return std::pair(chunk.begin, chunk.end); });
    int64_t end = 0;
    for (const Chunk chunk : chunks_) {
      Require(chunk.begin >= end, "two of its chunks hold element ", chunk.begin);
      Require(chunk.begin == end, "the file lacks the chunk with the elements [", end, ", ",
              chunk.begin, ") of ", spec);
      end = chunk.end;
    }
    return blob_;
  }

 private:
  static Blob Decode(const BlobProto& proto) {
    if (proto.has_qtensor()) return FromProto(proto.qtensor());
    if (proto.type() == kStringType) return std::make_shared<std::string>(proto.content());
    if (proto.type() == kMutexType) return Tensor(MutexSpec());
    if (proto.type() == kReaderType) return DecodeReader(proto.content());
    Require(!proto.type().empty(), "it is not a BlobProto; TensorProtosDBInput reads rows");
    Fail("blobs of type ", Quoted(proto.type()), " are not supported");
  }

  Blob blob_;
  std::vector<Chunk> chunks_;
};

std::string PlaceOfBlob(const std::string& blob) { return "the blob " + Quoted(blob); }

}  // namespace

bool CanSave(const Blob& blob) {
  return blob.is_tensor() || blob.holds<std::string>() || blob.holds<RowReader>();
}

void SaveBlobs(const std::vector<NamedBlob>& blobs, const std::filesystem::path& file,
               int64_t chunk_size) {
  At(file.native(), [&] {
    MinidbWriter db(file);
    for (const NamedBlob& blob : blobs) {
      At(PlaceOfBlob(blob.first),
         [&] { PutBlob(db, blob.first, blob.second, chunk_size, &blob == &blobs.back()); });
    }
    db.Commit();
  });
}

std::map<std::string, Blob> LoadBlobs(const std::filesystem::path& file,
                                      const std::function<bool(const std::string&)>& is_wanted,
                                      Readers readers) {
  return At(file.native(), [&] {
    const MinidbFile db(file);
    int64_t room = db.bytes();
    std::map<std::string, Assembly> assemblies;
    std::optional<bool> has_checksums;
    for (int64_t record = 0; record < db.num_records(); ++record) {
      const std::string key = db.Key(record);
      const std::string name = key.substr(0, key.find(kChunkMark));
      const bool is_kept = is_wanted(name);
      // A damaged name would hide a blob, so all records with checksums are read.
      if (!is_kept && !has_checksums.value_or(true)) continue;
      At(PlaceOfBlob(name), [&] {
        const BlobProto proto = ReadRecord(db, record, key);
        Require(has_checksums.value_or(proto.has_checksum()) == proto.has_checksum(), "record ",
                record, " is damaged: only some records have checksums");
        has_checksums = proto.has_checksum();
        if (is_kept && (readers == Readers::kOpen || proto.type() != kReaderType))
          assemblies[name].Add(proto, room);
      });
    }
    std::map<std::string, Blob> blobs;
    for (auto& entry : assemblies) {
      blobs[entry.first] = At(PlaceOfBlob(entry.first), [&] { return entry.second.Finish(); });
    }
    return blobs;
  });
}

std::optional<SavedState> LoadPlanState(const std::filesystem::path& file) {
  return At(file.native(), [&]() -> std::optional<SavedState> {
    const MinidbFile db(file);
    const int64_t last = db.num_records() - 1;
    const std::string key = db.Key(last);
    if (key != kStateKey) return std::nullopt;
    return DecodeState(ReadRecord(db, last, key).content());
  });
}

}  // namespace doppio::io
