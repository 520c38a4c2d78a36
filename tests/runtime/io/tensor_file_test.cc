// NumPy's own files are tested against NumPy, in tests/tools.

#include <locale>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"
#include "doppio/tests/runtime/io/file_test.h"
#include "doppio/tests/support/devices.h"

namespace doppio::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

std::string BytesOf(const Tensor& tensor) {
  const Tensor host = tensor.To(kCpu).Contiguous();
  return {static_cast<const char*>(host.raw_data()), host.bytes()};
}

// Its bytes are below 64, so that no float is a NaN.
Tensor Pattern(const TensorSpec& spec) {
  Tensor tensor(spec);
  auto* bytes = static_cast<uint8_t*>(tensor.raw_data());
  for (size_t i = 0; i < tensor.bytes(); ++i)
    bytes[i] = i * 7 % (spec.dtype == DType::kBool ? 2 : 61);
  return tensor;
}

std::vector<TensorSpec> EverySpec() {
  std::vector<TensorSpec> specs;
  for (const DType dtype : kAllTypes.members()) {
    const bool quantized = kQuantizedTypes.contains(dtype);
    for (const Shape& shape : {Shape{}, Shape{0, 2}, Shape{3, 2}}) {
      specs.push_back({dtype, shape, quantized ? Quantization{{0.1F}, {3}} : Quantization{}});
    }
    if (quantized) specs.push_back({dtype, {3, 2}, {{0.5, 0.25}, {1, 2}, 1}});
  }
  return specs;
}

void ExpectLoadedAs(const Tensor& loaded, const Tensor& saved) {
  const Tensor expected = saved.dtype() == DType::kBFloat16 ? saved.Cast(DType::kFloat32) : saved;
  EXPECT_EQ(loaded.spec(), expected.spec());
  EXPECT_TRUE(BytesOf(loaded) == BytesOf(expected)) << saved.spec();
}

class Saving : public TargetTest {
 protected:
  TemporaryFolder folder_;
};
DOPPIO_TEST_ON((std::vector<Target>{{.device = kCpu}, {.device = kCuda}}), Saving);

TEST_P(Saving, KeepsEveryDTypeInEveryFormat) {
  for (const TensorSpec& spec : EverySpec()) {
    const Tensor tensor = Pattern(spec);
    if (kWideUnsignedTypes.contains(spec.dtype)) {
      EXPECT_ERROR(SaveTensor(tensor, folder_ / "a.pb"), "Caffe2's format has no uint");
    } else {
      SaveTensor(tensor.To(device()), folder_ / "a.pb");
      ExpectLoadedAs(LoadTensor(folder_ / "a.pb"), tensor);
    }
    SaveTensors({{"gpu_0/é", tensor.To(device())}}, folder_ / "a.safetensors");
    const Tensor mapped = LoadTensors(folder_ / "a.safetensors").at("gpu_0/é");
    ASSERT_EQ(mapped.spec(), spec);
    EXPECT_EQ(StrCat(mapped), StrCat(tensor));
    SaveTensors({{"gpu_0/é", tensor.To(device())}}, folder_ / "a.npz");
    const NamedTensors loaded = LoadTensors(folder_ / "a.npz");
    ASSERT_EQ(loaded.size(), 1);
    ExpectLoadedAs(loaded.at("gpu_0/é"), tensor);
  }
}

TEST_P(Saving, WritesViewsThatSpanManyPieces) {
  constexpr int64_t kSize = 3 << 20;
  std::vector<int32_t> positions(kSize);
  std::iota(positions.begin(), positions.end(), 0);
  const Tensor whole = Tensor::From({kSize}, positions).To(device());
  const std::vector<std::tuple<Shape, Strides, int64_t>> views = {
      {{kSize - 5}, {1}, 5},
      {{1500, 2000}, {1, 1500}, 0},
      {{2, 1'500'000}, {1, 2}, 0},
      {{3, 1'100'000}, {0, -1}, kSize - 1},
  };
  for (const auto& [shape, strides, offset] : views) {
    const Tensor view = whole.View({DType::kInt32, shape}, strides, offset);
    SaveTensor(view, folder_ / "view.npy");
    ExpectLoadedAs(LoadTensor(folder_ / "view.npy"), view);
  }
}

Tensor ParseTensor(const std::string& fields) {
  const Net net = ParseNet("arg { name: 't' t { " + fields + " } }");
  return net.arguments.at("t").as<Tensor>();
}

TEST(TensorProto, ReadsEveryEncoding) {
  const std::vector<std::tuple<std::string, DType, std::vector<double>>> cases = {
      {"float_data: [1.5, -2]", DType::kFloat32, {1.5, -2}},
      {"data_type: DOUBLE double_data: [0.1, 2]", DType::kFloat64, {0.1, 2}},
      {"data_type: INT64 int64_data: [4294967296, -1]", DType::kInt64, {4294967296, -1}},
      {"data_type: INT8 int32_data: [-2, 127]", DType::kInt8, {-2, 127}},
      {"data_type: UINT8 int32_data: [254, 0]", DType::kUInt8, {254, 0}},
      {"data_type: UINT16 int32_data: [65535, 0]", DType::kUInt16, {65535, 0}},
      {"data_type: BOOL int32_data: [0, 1]", DType::kBool, {0, 1}},
      {"data_type: FLOAT16 int32_data: [15360, 49152]", DType::kFloat16, {1, -2}},
      {R"(data_type: FLOAT16 byte_data: "\x00\x3C\x00\xC0")", DType::kFloat16, {1, -2}},
      {R"(data_type: INT16 byte_data: "\x01\x01\xFE\xFF")", DType::kInt16, {257, -2}},
      {R"(data_type: BOOL byte_data: "\x00\x02")", DType::kBool, {0, 1}},
      {R"(data_type: BYTE byte_data: "\x01\xFE")", DType::kUInt8, {1, 254}},
      {R"(data_format: 1 raw_data: "\x80\x3F\x00\xC0")", DType::kFloat32, {1, -2}},
      {"float_data: [1, 2] segment { begin: 0 end: 2 }", DType::kFloat32, {1, 2}},
  };
  for (const auto& [fields, dtype, values] : cases) {
    const Tensor tensor = ParseTensor("dims: 2 " + fields);
    EXPECT_EQ(tensor.dtype(), dtype) << fields;
    EXPECT_EQ(tensor.Cast(DType::kFloat64).ToVector<double>(), values) << fields;
  }
}

TEST(TensorProto, RefusesWhatDoesNotAddUp) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"dims: 3 float_data: 1", "float32[3] needs 3 values, and has 1"},
      {"dims: 1000000000000", "needs 1000000000000 values"},
      {"dims: [4294967296, 4294967296]", "past the limit"},
      {"dims: -1", "negative"},
      {"data_type: INT8 int32_data: 200", "200 does not fit int8"},
      {"data_type: INT16 byte_data: 'abc'", "needs 2 bytes"},
      {"data_type: STRING string_data: 'a'", "STRING are not supported"},
      {"data_format: 2", "data_format 2"},
      {"dims: 2 float_data: 1 segment { begin: 1 end: 2 }", "only the elements [1, 2)"},
      {"dims: 2 float_data: 1 segment { begin: 2 end: 3 }", "lies outside"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(ErrorOf([&] { ParseTensor(entry.first); }), HasSubstr(entry.second));
  }
}

TEST(TensorFile, DamageGivesAnErrorOrATensor) {
  const TemporaryFolder folder;
  const Tensor quantized = Pattern({DType::kQInt8, {3, 2}, {{0.5, 0.25}, {1, 2}, 1}});
  SaveTensor(Pattern({DType::kFloat32, {3, 2}}), folder / "a.npy");
  SaveTensor(quantized, folder / "a.pb");
  SaveTensors({{"q", quantized}}, folder / "a.npz");
  std::mt19937 random(1);
  for (const std::string name : {"a.npy", "a.pb", "a.npz"}) {
    const auto load = [&](const std::string& bytes) {
      const fs::path file = folder.Write("damaged", bytes);
      return ErrorOf([&] { name == "a.npz" ? void(LoadTensors(file)) : void(LoadTensor(file)); });
    };
    const std::string whole = folder.Read(name);
    for (size_t size = 0; size < whole.size(); ++size) {
      EXPECT_THAT(load(whole.substr(0, size)), HasSubstr("damaged")) << name << " cut to " << size;
      std::string changed = whole;
      changed[size] = static_cast<char>(random());
      EXPECT_NO_THROW(load(changed));
    }
  }
}

TEST(TensorFile, RefusesToLoseQuantization) {
  const TemporaryFolder folder;
  const Tensor q = Pattern({DType::kQUInt8, {2}, {{0.5}, {1}}});
  EXPECT_THAT(ErrorOf([&] { SaveTensor(q, folder / "q.npy"); }), HasSubstr("lose the scale"));
  EXPECT_THAT(ErrorOf([&] { SaveTensors({{"q", q}, {"q.scale", q}}, folder / "q.npz"); }),
              HasSubstr("'q.scale' belongs to a parameter"));
  EXPECT_EQ(folder.CountFiles(), 0);
}

TEST(TensorFile, IgnoresTheProgramsLocale) {
  struct Thousands : std::numpunct<char> {
    std::string do_grouping() const override { return "\3"; }
  };
  const TemporaryFolder folder;
  const std::locale before = std::locale::global({std::locale::classic(), new Thousands});
  SaveTensor(Pattern({DType::kUInt8, {1234}}), folder / "x.npy");
  std::locale::global(before);
  EXPECT_THAT(folder.Read("x.npy"), HasSubstr("(1234,"));
}

TEST(TensorFile, RefusesANameThatAnNpzWouldChange) {
  const TemporaryFolder folder;
  const auto save = [&](const char* name) {
    return ErrorOf([&] { SaveTensors({{name, Pattern({DType::kInt8, {1}})}}, folder / "a.npz"); });
  };
  EXPECT_THAT(save("caf\xE9"), HasSubstr("must be UTF-8"));
  EXPECT_EQ(folder.CountFiles(), 0);
  // Only newer releases of libzip keep this one.
  if (save("é\1").find("must be UTF-8") == std::string::npos) {
    EXPECT_TRUE(LoadTensors(folder / "a.npz").contains("é\1"));
  }
}

TEST(TensorFile, ARecordThatLacksAFieldIsRefusedWithoutALog) {
  const TemporaryFolder folder;
  // The key "a", and a tensor with an empty segment.
  const fs::path db = folder.Write("a.db", {"\1\0\0\0\4\0\0\0a\x1A\2\x5A\0", 13});
  Net net;
  net.Add("Load", {}, {"a"}, {{"db", db.native()}, {"absolute_path", true}});
  Workspace workspace;
  testing::internal::CaptureStderr();
  EXPECT_THAT(ErrorOf([&] { RunInitNet(net, workspace); }), HasSubstr("not a BlobProto"));
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(OutputFile, FollowsLinksAndKeepsPermissions) {
  const TemporaryFolder folder;
  constexpr fs::perms kPrivate = fs::perms::owner_read | fs::perms::owner_write;
  fs::create_symlink("target", folder / "link");
  SaveText("first", folder / "link");
  fs::permissions(folder / "target", kPrivate);
  SaveText("second", folder / "link");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(folder.Read("target"), "second");
  EXPECT_EQ(fs::status(folder / "target").permissions(), kPrivate);
  EXPECT_EQ(folder.CountFiles(), 2);
}

TEST(OutputFile, IsCheckedWithoutATrace) {
  const TemporaryFolder folder;
  RequireWritable(folder / "new");
  RequireWritable(folder.Write("old", "content"));
  EXPECT_EQ(folder.Read("old"), "content");
  EXPECT_EQ(folder.CountFiles(), 1);
  EXPECT_THAT(ErrorOf([&] { RequireWritable(folder / "no/file"); }), HasSubstr("does not exist"));
  EXPECT_THAT(ErrorOf([&] { RequireWritable(folder / "."); }), HasSubstr("a folder"));
}

}  // namespace
}  // namespace doppio::test
