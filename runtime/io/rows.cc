// OpenRows and SaveRows.

#include "doppio/runtime/io/rows.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <iomanip>
#include <map>
#include <mutex>
#include <tuple>

#include "doppio/core/base/text.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/io/message.h"
#include "doppio/runtime/io/minidb.h"
#include "doppio/runtime/io/output_file.h"
#include "doppio/runtime/io/place.h"
#include "doppio/runtime/io/table.h"
#include "doppio/runtime/io/tensor_proto.h"

namespace doppio {
namespace io {
namespace {

namespace fs = std::filesystem;

template <class T>
std::span<const std::byte> BytesOf(const google::protobuf::RepeatedField<T>& values) {
  return std::as_bytes(std::span(values.data(), values.size()));
}

class MinidbRows final : public Rows {
 public:
  explicit MinidbRows(const fs::path& path) : file_(path) {}

  int64_t CountRows(const Strings&) const override { return file_.num_records(); }

  std::vector<Tensor> Stack(std::span<const int64_t> rows, const Strings& columns) const override {
    std::vector<Tensor> batch(columns.size());
    TensorProtos protos;
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      try {
        Require(ParseRecord(file_.Value(rows[i]), protos), "it is not a TensorProtos message");
        Require(protos.protos_size() == std::ssize(columns), "it holds ",
                Counted(protos.protos_size(), "tensor"), ", and the operator has ",
                Counted(std::ssize(columns), "output"));
        for (int c = 0; c < protos.protos_size(); ++c) {
          if (i > 0 && TryToCopy(protos.protos(c), i, batch[c])) continue;
          Place(protos.protos(c), i, std::ssize(rows), batch[c]);
        }
      } catch (const Error& error) {
        Fail("record ", rows[i], ": ", error.what());
      }
    }
    return batch;
  }

 private:
  // The usual row: like the first, with its elements stored as they lie in memory.
  static bool TryToCopy(const TensorProto& proto, int64_t position, const Tensor& column) {
    const DType dtype = column.dtype();
    std::span<const std::byte> bytes = std::as_bytes(std::span(proto.byte_data()));
    if (bytes.empty() && dtype == DType::kFloat32) bytes = BytesOf(proto.float_data());
    if (bytes.empty() && dtype == DType::kInt32) bytes = BytesOf(proto.int32_data());
    if (bytes.empty() || dtype == DType::kBool || DTypeFromNumber(proto.data_type()) != dtype ||
        proto.has_segment() || proto.data_format() != TensorProto::FMT_PROTOBUF ||
        !std::ranges::equal(proto.dims(), std::span(column.shape()).subspan(1)) ||
        bytes.size() * column.shape()[0] != column.bytes()) {
      return false;
    }
    std::ranges::copy(bytes, static_cast<std::byte*>(column.raw_data()) + position * bytes.size());
    return true;
  }

  static void Place(const TensorProto& proto, int64_t position, int64_t rows, Tensor& column) {
    TensorSpec spec = SpecOf(proto);
    Require(ChunkOf(proto).size() == spec.size(), "it holds only a part of ", spec);
    if (position == 0) {
      TensorSpec stacked = spec;
      stacked.shape.insert(stacked.shape.begin(), rows);
      column = Tensor(std::move(stacked));
    }
    const Tensor row = RowOf(column, position);
    Require(row.spec() == spec, "it holds ", spec, " where the batch's first row holds ",
            row.spec());
    ReadChunk(proto, row);
  }

  MinidbFile file_;
};

class NpzRows final : public Rows {
 public:
  explicit NpzRows(NamedTensors arrays) : arrays_(std::move(arrays)) {
    for (auto& [name, array] : arrays_) array = array.Contiguous();
  }

  int64_t CountRows(const Strings& columns) const override {
    const Tensor& first = Array(columns.at(0));
    for (const std::string& name : columns) {
      Require(Array(name).shape()[0] == first.shape()[0], "the arrays ", Quoted(columns[0]), ' ',
              first.spec(), " and ", Quoted(name), ' ', Array(name).spec(),
              " have different numbers of rows");
    }
    return first.shape()[0];
  }

  std::vector<Tensor> Stack(std::span<const int64_t> rows, const Strings& columns) const override {
    std::vector<Tensor> batch;
    for (const std::string& name : columns) {
      const Tensor& array = Array(name);
      TensorSpec spec = array.spec();
      spec.shape[0] = std::ssize(rows);
      auto* to = static_cast<char*>(batch.emplace_back(std::move(spec)).raw_data());
      const size_t bytes = array.bytes() / array.shape()[0];
      for (size_t i = 0; i < rows.size() && bytes > 0; ++i) {
        std::memcpy(to + i * bytes, static_cast<char*>(array.raw_data()) + rows[i] * bytes, bytes);
      }
    }
    return batch;
  }

 private:
  const Tensor& Array(const std::string& name) const {
    const auto found = arrays_.find(name);
    if (found == arrays_.end()) {
      Strings names;
      for (const auto& entry : arrays_) names.push_back(Quoted(entry.first));
      Fail("it has no array ", Quoted(name), ", only ", Join(names, ", "),
           "; name the outputs after them, or list them in CreateDB's `arrays`");
    }
    const Tensor& array = found->second;
    Require(array.rank() > 0 && array.shape()[0] > 0 && array.quantization().axis != 0,
            "the array ", Quoted(name), " is ", array.spec(), ", which cannot be split into rows");
    return array;
  }

  NamedTensors arrays_;
};

class TableRows final : public Rows {
 public:
  explicit TableRows(const fs::path& path) : table_(path) {}

  int64_t CountRows(const Strings& columns) const override {
    return Chosen(columns).CountRows(columns);
  }

  std::vector<Tensor> Stack(std::span<const int64_t> rows, const Strings& columns) const override {
    return Chosen(columns).Stack(rows, columns);
  }

 private:
  const NpzRows& Chosen(const Strings& columns) const {
    const std::lock_guard lock(mutex_);
    if (!chosen_.contains(columns)) chosen_.emplace(columns, NpzRows(table_.ForTraining(columns)));
    return chosen_.at(columns);
  }

  Table table_;
  mutable std::mutex mutex_;
  mutable std::map<Strings, NpzRows> chosen_;
};

}  // namespace

Tensor RowOf(const Tensor& tensor, int64_t row) {
  TensorSpec spec = tensor.spec();
  spec.shape.erase(spec.shape.begin());
  if (spec.quantization.axis > 0) --spec.quantization.axis;
  const int64_t offset = row * spec.size();
  return tensor.View(std::move(spec), {tensor.strides().begin() + 1, tensor.strides().end()},
                     offset);
}

std::string RowFormatOf(const fs::path& path) {
  if (IsTable(path)) return "csv";
  return ExtensionOf(path) == ".npz" || ExtensionOf(path) == ".safetensors" ? "npz" : "minidb";
}

std::shared_ptr<const Rows> OpenRows(const fs::path& path, const std::string& format) {
  static std::mutex mutex;
  static std::map<std::tuple<dev_t, ino_t, off_t, time_t, int64_t, std::string>,
                  std::weak_ptr<const Rows>>
      open_files;
  struct stat status{};
  stat(path.c_str(), &status);  // If this fails, opening does too, and says why.
  const std::lock_guard lock(mutex);
  std::erase_if(open_files, [](const auto& entry) { return entry.second.expired(); });
  auto& known = open_files[{status.st_dev, status.st_ino, status.st_size, status.st_ctim.tv_sec,
                            status.st_ctim.tv_nsec, format}];
  std::shared_ptr<const Rows> rows = known.lock();
  if (rows != nullptr) return rows;
  if (format == "npz") {
    rows = std::make_shared<NpzRows>(LoadTensors(path, {}));
  } else if (format == "csv") {
    rows = At(path.native(), [&] { return std::make_shared<TableRows>(path); });
  } else {
    rows = At(path.native(), [&] { return std::make_shared<MinidbRows>(path); });
  }
  known = rows;
  return rows;
}

}  // namespace io

void SaveRows(const std::vector<Tensor>& columns, const std::filesystem::path& file) {
  io::At(file.native(), [&] {
    Require(!columns.empty(), "there are no tensors to save");
    std::vector<Tensor> on_host;
    for (const Tensor& column : columns) {
      Require(column.defined(), "a tensor holds nothing");
      Require(column.rank() > 0 && column.shape()[0] > 0, column.spec(), " has no rows");
      Require(column.shape()[0] == columns[0].shape()[0], columns[0].spec(), " and ", column.spec(),
              " have different numbers of rows");
      Require(!kQuantizedTypes.contains(column.dtype()),
              "a minidb of rows would lose the scale and zero point of ", column.spec());
      on_host.push_back(column.To(kCpu).Contiguous());
    }
    constexpr int kKeyDigits = 8;
    io::RefuseOtherExtensions(file, {".db", ".minidb"});
    io::MinidbWriter db(file);
    for (int64_t row = 0; row < columns[0].shape()[0]; ++row) {
      TensorProtos protos;
      for (const Tensor& column : on_host) {
        *protos.add_protos() = io::ToTensorProto(io::RowOf(column, row));
      }
      db.Put(StrCat(std::setfill('0'), std::setw(kKeyDigits), row), io::ToBinary(protos));
    }
    db.Commit();
  });
}

}  // namespace doppio
