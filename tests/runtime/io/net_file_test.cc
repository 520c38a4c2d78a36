#include <cmath>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "doppio/runtime/files.h"
#include "doppio/tests/runtime/io/file_test.h"

namespace doppio::test {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;

constexpr Device kSecondGpu = {DeviceType::kCuda, 1};

constexpr const char* kEveryField = R"(name: "whole"  # A comment.
device_option { device_type: 1 device_id: 1 random_seed: 7 }
external_input: "x"
op {
  type: "If" input: "x" output: "y" name: "branch" engine: "A,B" is_gradient_op: true
  arg { name: "then_net" n {
    op { type: "Relu" input: "x" output: "y" } } }
  arg { name: "nets" nets { name: "first" } nets { name: "second" } }
}
op {
  type: "Any" device_option { device_type: 0 random_seed: 3 }
  arg { name: "i" i: -9007199254740993 }
  arg { name: "f" f: 0.1 }
  arg { name: "s" s: "a\000\377" }
  arg { name: "ints" ints: [1, 2] }
  arg { name: "floats" floats: [1.5, -inf] }
  arg { name: "strings" strings: ["a", ""] }
  arg { name: "empty" }
  arg { name: "t" t { dims: 2 data_type: INT64 int64_data: [5, 6] } }
  arg { name: "tensors" tensors { float_data: 1 }
        qtensors { dims: 1 precision: 8 scale: 0.5 bias: 3 is_signed: false data: 9 data_type: UINT8 } }
}
external_output: "y"
)";

void ExpectEveryField(const Net& net) {
  EXPECT_EQ(net.name, "whole");
  EXPECT_EQ(net.device, kSecondGpu);
  EXPECT_EQ(net.random_seed, 7);
  EXPECT_EQ(net.external_inputs, Strings{"x"});
  EXPECT_EQ(net.external_outputs, Strings{"y"});
  ASSERT_EQ(net.operators.size(), 2);

  const Operator& branch = net.operators[0];
  EXPECT_EQ(StrCat(branch.type, branch.inputs.at(0), branch.outputs.at(0)), "Ifxy");
  EXPECT_EQ(StrCat(branch.name, branch.engine, branch.is_gradient), "branchA,B1");
  EXPECT_EQ(branch.device, std::nullopt);
  using NetPointer = ArgumentValue::NetPointer;
  EXPECT_EQ(branch.arguments.at("then_net").as<NetPointer>()->operators.at(0).type, "Relu");
  EXPECT_EQ(branch.arguments.at("nets").as<std::vector<NetPointer>>().at(1)->name, "second");

  const Operator& any = net.operators[1];
  EXPECT_EQ(any.device, kCpu);
  EXPECT_EQ(any.random_seed, 3);
  const Arguments plain = {{"i", -9007199254740993},
                           {"f", 0.1},
                           {"s", "a\0\377"s},
                           {"ints", Ints{1, 2}},
                           {"floats", Floats{1.5, -INFINITY}},
                           {"strings", Strings{"a", ""}},
                           {"empty", {}}};
  for (const auto& [name, value] : plain) EXPECT_EQ(any.arguments.at(name), value) << name;
  EXPECT_EQ(any.arguments.at("t").as<Tensor>().ToVector<int64_t>(), (Ints{5, 6}));
  EXPECT_EQ(any.arguments.at("tensors").as<std::vector<Tensor>>().at(1).spec(),
            (TensorSpec{DType::kQUInt8, {1}, {{0.5}, {3}}}));
}

std::string Replace(const std::string& text, char from, const std::string& to) {
  std::string result;
  for (const char c : text) result += c == from ? to : std::string(1, c);
  return result;
}

std::string Repeat(const std::string& text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

std::string Nested(int nets) {
  return Repeat("op { type: 'If' arg { name: 'n' n { ", nets) + Repeat("} } } ", nets);
}

TEST(NetFile, ReadsTextAsEditorsSaveIt) {
  for (const std::string& text :
       {std::string(kEveryField), "\xEF\xBB\xBF"s + kEveryField, Replace(kEveryField, '\n', "\r\n"),
        Replace(kEveryField, '\n', "\r")}) {
    const Net net = ParseNet(text, "a.pbtxt");
    ExpectEveryField(net);
    EXPECT_EQ(net.operators.at(0).line, 4);
    EXPECT_EQ(net.operators.at(1).line, 10);
    const Net& inner = *net.operators[0].arguments.at("then_net").as<ArgumentValue::NetPointer>();
    EXPECT_EQ(StrCat(inner.file, ":", inner.operators.at(0).line), "a.pbtxt:7");
  }
}

TEST(NetFile, SavesBothFormsAndReadsThemUnderAnyName) {
  const TemporaryFolder folder;
  for (const auto& [saved, renamed] : {std::pair{"a.pb", "b.pbtxt"}, {"c.pbtxt", "d.pb"}}) {
    SaveNet(ParseNet(kEveryField), folder / saved);
    std::filesystem::rename(folder / saved, folder / renamed);
    ExpectEveryField(LoadNet(folder / renamed));
  }
  // Caffe2 takes the device type only as a number, and a tensor only with its data_type.
  EXPECT_THAT(folder.Read("d.pb"), HasSubstr("device_type: 1\n"));
  EXPECT_THAT(folder.Read("d.pb"), HasSubstr("data_type: FLOAT\n"));
}

TEST(NetFile, BinaryHasCaffe2sFieldNumbers) {
  const std::string bytes =
      "\x12\x17\x0A\x01x\x12\x01y\x22\x04Triu\x2A\x05\x0A\x01k\x18\x02\x32\x02\x08\x00"s;
  Net net;
  net.Add("Triu", {"x"}, {"y"}, {{"k", 2}}).device = kCpu;
  const TemporaryFolder folder;
  SaveNet(net, folder / "net.pb");
  EXPECT_EQ(folder.Read("net.pb"), bytes);
  EXPECT_EQ(ParseNet(bytes).operators.at(0).arguments, net.operators[0].arguments);
}

TEST(NetFile, ReadsOlderFieldNames) {
  const Net net = ParseNet(R"(net_type: "dag"
      operators { type: "Triu" inputs: "x" outputs: "y" args { name: "k" i: 1 } })");
  const Operator& op = net.operators.at(0);
  EXPECT_EQ(StrCat(op.inputs.at(0), op.outputs.at(0), op.arguments.at("k").as<int>(), op.line),
            "xy12");
}

TEST(NetFile, MergesDeviceOptions) {
  const std::vector<std::tuple<std::string, std::string, std::optional<Device>>> cases = {
      {"", "device_type: CUDA cuda_gpu_id: 1", kSecondGpu},
      {"", "device_type: PROTO_CUDA", kCuda},
      {"", "device_type: CPU", kCpu},
      {"", "device_type: 5", kCpu},
      {"", "device_type: MKLDNN", kCpu},
      {"", "device_type: 6 hip_gpu_id: 1", kCpu},
      {"device_type: 1", "random_seed: 1", std::nullopt},
      {"device_type: 1", "device_id: 1", kSecondGpu},
      {"device_type: 1 device_id: 1", "device_type: 1", kSecondGpu},
  };
  for (const auto& [of_net, of_op, device] : cases) {
    const std::string text =
        StrCat("device_option {", of_net, "} op { device_option {", of_op, "} }");
    EXPECT_EQ(ParseNet(text).operators.at(0).device, device) << text;
  }
}

TEST(NetFile, NamesThePlaceAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"op {\n  inptu: 'x' }", "n:2:8: OperatorDef has no field 'inptu' (did you mean \"input\"?)"},
      {"op { type: Relu }", "put it in quotes\n  op { type: Relu }\n             ^"},
      {"op { type: 'Relu'\n", "n:2:1: the file ends too soon"},
      {"op { type: \u201CRelu\u201D }", "curly quote"},
      {"name: 'a'\n\x1B[0m", "n:2:1: a control character"},
      {"// A comment", "a comment begins with #"},
      {"op { arg { i: 1.5 } }", "whole numbers"},
      {"name: 'a'\nlayer { name: 'conv1' }", "Caffe 1"},
      {"network { }", "a plan, not a net"},
      {"\xFF\xFEo\0p\0"s, "UTF-16"},
      {"n\0a\0m\0e\0:\0"s, "UTF-16"},
      {"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
      {"\x1F\x8B\x08", "gzip"},
      {"\x12\x17\x0A\x01x", "cut short"},
      {"\x08\x07\x42\x02\x10\x0D", "ONNX"},
      {"op { type: 'A'\n arg { name: 'k' i: 1 f: 1 } }", "n:2: argument 'k' of A has values in"},
      {"op { arg { name: 'k' i: 1 } arg { name: 'k' i: 2 } }", "twice"},
      {"op { input: 'a' inputs: 'b' }", "older name"},
      {"op { device_option { device_type: 1 device_id: -1 } }", "device_id is -1"},
      {Nested(34), "nested more than 100"},
      {Repeat("\x12\x02\x22\0"s, 1'100'000), "more than 1000000 'op' entries"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(ErrorOf([&] { ParseNet(entry.first, "n"); }), HasSubstr(entry.second));
  }
}

TEST(NetFile, AcceptsWhatCaffe2Does) {
  EXPECT_TRUE(ParseNet("").operators.empty());
  const Net repeated = ParseNet("op { arg { name: 'k' i: 1 } arg { name: 'k' i: 1 } }");
  EXPECT_EQ(repeated.operators.at(0).arguments.size(), 1);
  const TemporaryFolder folder;
  SaveNet(ParseNet(Nested(33)), folder / "deep.pb");
  EXPECT_EQ(LoadNet(folder / "deep.pb").operators.size(), 1);
}

TEST(NetFile, SavesOnlyWhatItCanLoad) {
  const TemporaryFolder folder;
  const Net deepest = ParseNet(Repeat("op { arg { n { ", 33) + "op { }" + Repeat("} } } ", 33));
  Net deeper;
  deeper.Add("If", {}, {}, {{"n", std::make_shared<const Net>(ParseNet(Nested(33)))}});
  Net longer;
  longer.external_inputs.resize(1'000'001);
  for (const char* name : {"a.pb", "a.pbtxt"}) {
    SaveNet(deepest, folder / name);
    EXPECT_THAT(ErrorOf([&] { SaveNet(deeper, folder / name); }), HasSubstr("more than 100 deep"));
    EXPECT_THAT(ErrorOf([&] { SaveNet(longer, folder / name); }), HasSubstr("more than 1000000"));
    EXPECT_EQ(ToPrototxt(LoadNet(folder / name)), ToPrototxt(deepest));
  }
}

TEST(NetFile, LoadsLargeNets) {
  EXPECT_EQ(ParseNet(Repeat("op { type: 'Relu' input: 'x' output: 'x' }\n", 100'000))
                .operators.back()
                .line,
            100'000);
  const Floats values(20'000'000, 0.5F);
  Net net;
  net.Add("GivenTensorFill", {}, {"w"}, {{"values", values}});
  const TemporaryFolder folder;
  SaveNet(net, folder / "init.pb");
  EXPECT_TRUE(LoadNet(folder / "init.pb").operators.at(0).arguments == net.operators[0].arguments);
}

TEST(NetFile, RefusesFilesThatCannotBeRead) {
  const TemporaryFolder folder;
  std::filesystem::resize_file(folder.Write("huge.pb", ""), 3'000'000'000);
  EXPECT_THAT(ErrorOf([&] { LoadNet(folder / "huge.pb"); }),
              HasSubstr("3000000000 bytes, and protobuf's limit is 2 GiB"));
  EXPECT_THAT(ErrorOf([&] { LoadNet(folder / "absent"); }), HasSubstr("absent: cannot read it"));
  EXPECT_THAT(ErrorOf([&] { LoadNet(folder / ""); }), HasSubstr("Is a directory"));
}

}  // namespace
}  // namespace doppio::test
