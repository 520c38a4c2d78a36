// What ONNX's node tests leave out: files, names, control flow, and refusals.

#include <onnx/defs/parser.h>

#include <cmath>
#include <cstdlib>
#include <iomanip>
#include <random>

#include "doppio/runtime/files.h"
#include "doppio/runtime/predictor.h"
#include "doppio/tests/runtime/io/file_test.h"
#include "doppio/tests/support/devices.h"
#include "doppio/tests/support/errors.h"
#include "doppio/tests/support/values.h"

namespace doppio::test {
namespace {

using enum DType;
using testing::HasSubstr;
using testing::Not;

// From ONNX's text form.
onnx::ModelProto Proto(const std::string& graph, int opset = 17) {
  onnx::ModelProto model;
  const std::string text =
      StrCat("<ir_version: 8, opset_import: [\"\": ", opset, ", \"own\": 1]>\n", graph);
  const onnx::Common::Status status = onnx::OnnxParser::Parse(model, text.c_str());
  Require(status.IsOK(), "the test's model is wrong: ", status.ErrorMessage());
  return model;
}

Model Import(const onnx::ModelProto& proto) {
  return ParseOnnx(proto.SerializeAsString(), "m.onnx");
}
Model Import(const std::string& graph, int opset = 17) { return Import(Proto(graph, opset)); }

onnx::TensorProto& AddWeight(onnx::ModelProto& model, const std::string& name, int data_type,
                             const Tensor& tensor) {
  onnx::TensorProto& weight = *model.mutable_graph()->add_initializer();
  weight.set_name(name);
  weight.set_data_type(data_type);
  for (const int64_t size : tensor.shape()) weight.add_dims(size);
  weight.set_raw_data(tensor.raw_data(), tensor.bytes());
  return weight;
}

Tensor Int64(const Shape& shape, const Reals& values) { return Make({kInt64, shape}, values); }
Tensor Bool(bool value) { return Tensor::From<bool>({}, {value}); }

class OnnxImportTest : public TargetTest {
 protected:
  static NamedTensors Run(const Model& model, const NamedTensors& inputs) {
    return Predictor(model.init_net, model.net, options()).Run(inputs);
  }
};

TEST_P(OnnxImportTest, NodesMayComeInAnyOrder) {
  const Model model = Import("g (float[1] x) => (float[1] y) { y = Neg(a) a = Abs(x) }");
  EXPECT_TRUE(Same(Run(model, {{"x", Make({1}, {-2})}}).at("y"), Make({1}, {-2})));
  EXPECT_THROW(Import("g () => (float[1] y) { y = Neg(a) a = Abs(y) }"), Error);
}

TEST_P(OnnxImportTest, ADetectorMayFindNothing) {
  const Model model = Import(R"(g (float[1, N, 4] boxes, float[1, 1, N] scores)
      => (int64[K, 3] kept, float best) <int64[1] most = {5}> {
    kept = NonMaxSuppression(boxes, scores, most)
    best = ReduceMax<keepdims = 0>(scores)
  })");
  const NamedTensors y =
      Run(model, {{"boxes", Make({1, 0, 4}, {})}, {"scores", Make({1, 1, 0}, {})}});
  EXPECT_EQ(y.at("kept").shape(), (Shape{0, 3}));
  EXPECT_EQ(Values(y.at("best")), Reals{-kInf});
}

TEST_P(OnnxImportTest, ANodeOfSeveralOperatorsRoundsToFloat16Once) {
  const Model model = Import("g (float16[N] x) => (float16[1] y) { y = ReduceLogSum(x) }");
  const Tensor y = Run(model, {{"x", Make({kFloat16, {2}}, {60'000, 60'000})}}).at("y");
  EXPECT_TRUE(Same(y, Make({kFloat16, {1}}, {std::log(120'000.0L)})));
}

TEST_P(OnnxImportTest, ShapeArithmeticFoldsAtEverySize) {
  const Model model = Import(R"(g (float[B, T, 4] x) => (float[B, N] y)
      <int64 one = {1}, int64[1] axes = {0}, int64[1] four = {4}> {
    shape = Shape(x)
    zero = Constant<value_int = 0>()
    b = Gather(shape, zero)
    t = Gather(shape, one)
    n = Mul(t, four)
    rows = Unsqueeze(b, axes)
    target = Concat<axis = 0>(rows, n)
    flat = Reshape(x, target)
    y = Neg(flat)
  })");
  Runner runner(model.net, options());
  for (const int64_t length : {3, 1, 5}) {
    Workspace workspace;
    workspace.Feed("x", Generate({kFloat32, {2, length, 4}}, [](int64_t i) { return i + 1; }));
    EXPECT_TRUE(runner.Prepare(workspace));
    runner.Run(workspace);
    EXPECT_TRUE(Same(workspace.Fetch("y"),
                     Generate({kFloat32, {2, length * 4}}, [](int64_t i) { return -i - 1; })));
    if (GetParam().optimize) {
      EXPECT_EQ(runner.Profile(workspace).size(), 1);
    }
  }
}

TEST_P(OnnxImportTest, InputsAreHeldToTheirDeclarations) {
  const Model model = Import("g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }");
  EXPECT_ERROR(Run(model, {{"x", Sample({kFloat32, {2, 3}})}}), "m.onnx", "\"x\"", "float32[-1,2]");
  EXPECT_ERROR(Run(model, {{"x", Sample({kFloat64, {3, 2}})}}), "float64[3,2]", "float32[-1,2]");
}

TEST_P(OnnxImportTest, AnInitializerThatIsAnInputMayBeFed) {
  const Model model = Import(R"(g (int64[2] x, int64[2] w = {10, 20}) => (int64[2] y, int64[2] w) {
    y = Add(x, w)
  })");
  EXPECT_EQ(model.net.external_inputs, (Strings{"x", "w"}));
  const Tensor x = Int64({2}, {1, 2});
  EXPECT_TRUE(Same(Run(model, {{"x", x}}).at("y"), Int64({2}, {11, 22})));
  EXPECT_TRUE(Same(Run(model, {{"x", x}, {"w", x}}).at("y"), Int64({2}, {2, 4})));
}

TEST_P(OnnxImportTest, AWeightOfOneElementIsStillAWeight) {
  const Model model =
      Import("g (float[2] x) => (float[2] y) <float[1] b = {1.0}> { y = Add(x, b) }");
  EXPECT_EQ(model.net.external_inputs, (Strings{"x", "b"}));
}

TEST_P(OnnxImportTest, BranchesSeeOuterNamesAndKeepTheirOwn) {
  const Model model = Import(R"(g (bool c, float[2] x) => (float[N] y) <float two = {2.0}> {
    z = If(c) <
      then_branch = a () => (float[2] t) { t = Mul(x, two) },
      else_branch = b () => (float[4] t) { t = Concat<axis = 0>(x, x) }>
    y = Add(z, two)
  })");
  const Predictor predictor(model.init_net, model.net, options());
  for (const bool c : {true, false, true}) {
    EXPECT_TRUE(Same(predictor.Run({{"c", Bool(c)}, {"x", Make({2}, {1, 5})}}).at("y"),
                     c ? Make({2}, {4, 12}) : Make({4}, {3, 7, 3, 7})));
  }
}

TEST_P(OnnxImportTest, AnOldBodyListsItsWeightsAsInputs) {
  onnx::ModelProto proto = Proto(R"(g (int64 n, int64[2] x) => (int64[2] y) {
    y = Loop(n, , x) <
      body = turn (int64 i, bool c, int64[2] p, int64[2] w = {2, 3}) => (bool c, int64[2] q) {
        q = Mul<__note = 1>(p, w)
      }>
  })",
                                 8);
  proto.set_ir_version(3);
  EXPECT_TRUE(Same(Run(Import(proto), {{"n", Int64({}, {2})}, {"x", Int64({2}, {1, 5})}}).at("y"),
                   Int64({2}, {4, 45})));
}

TEST_P(OnnxImportTest, ALoopCarriesAndStacks) {
  // Fibonacci numbers, up to a count or until one passes 10.
  const Model model = Import(R"(g (int64 n, bool go) => (int64 a, int64 b, int64[N] all)
      <int64 one = {1}, int64 ten = {10}> {
    a, b, all = Loop(n, go, one, one) <
      body = turn (int64 i, bool c, int64 p, int64 q) => (bool more, int64 q, int64 sum, int64 p) {
        sum = Add(p, q)
        more = Less(sum, ten)
      }>
  })");
  const Predictor predictor(model.init_net, model.net, options());
  const auto expect = [&](Real n, bool go, Real last, const Reals& all) {
    const NamedTensors outputs = predictor.Run({{"n", Int64({}, {n})}, {"go", Bool(go)}});
    EXPECT_TRUE(Same(outputs.at("b"), Int64({}, {last})));
    EXPECT_TRUE(Same(outputs.at("all"), Int64({std::ssize(all)}, all)));
  };
  expect(3, true, 5, {1, 1, 2});
  expect(100, true, 13, {1, 1, 2, 3, 5});
  expect(0, true, 1, {});
  expect(3, false, 1, {});
}

TEST_P(OnnxImportTest, FunctionsAreWrittenOut) {
  const Model model = Import(R"(g (float[2] x) => (float[2] y) {
      t = own.Leak<slope = 0.5>(x)
      y = own.Leak<slope = 0.25>(t)
    }
    <domain: "own", opset_import: ["": 17]>
    Leak<slope>(x) => (y) { t = LeakyRelu<alpha: float = @slope>(x)  y = Identity(t) })");
  EXPECT_TRUE(Same(Run(model, {{"x", Make({2}, {-8, 8})}}).at("y"), Make({2}, {-1, 8})));
}

TEST_P(OnnxImportTest, SoftmaxFollowsItsOpset) {
  const std::string graph =
      "g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax<axis = 1>(x) }";
  for (const int opset : {12, 13}) {
    EXPECT_TRUE(Same(Run(Import(graph, opset), {{"x", Make({1, 2, 2}, {0, 0, 0, 0})}}).at("y"),
                     Make({1, 2, 2}, Reals(4, opset == 12 ? 0.25 : 0.5))));
  }
}

TEST_P(OnnxImportTest, QuantizedLayersAreNotDequantized) {
  const Model model = Import(R"(g (float[1, 2] x) => (float[1, 2] y)
      <int8[2, 2] w = {2, -4, 6, 8}, float[2] scales = {0.5, 0.25}, float s = {0.5}, uint8 z = {128}> {
    q = QuantizeLinear(x, s, z)
    real = DequantizeLinear(q, s, z)
    filter = DequantizeLinear<axis = 1>(w, scales)
    y = MatMul(real, filter)
  })");
  Workspace workspace;
  RunInitNet(model.init_net, workspace, options());
  workspace.Feed("x", Make({1, 2}, {1.25, 100}));
  Runner runner(model.net, options());
  const std::vector<StepTime> steps = runner.Profile(workspace);
  EXPECT_TRUE(Same(workspace.Fetch("y"), Make({1, 2}, {1 + 63.5 * 3, -1 + 63.5 * 2})));
  EXPECT_EQ(std::ranges::count_if(steps,
                                  [](const StepTime& step) {
                                    return step.name.find("Dequantize") != std::string::npos;
                                  }),
            0);
}

DOPPIO_TEST_ON(Devices(), OnnxImportTest);

TEST(OnnxFileTest, SavedNetsKeepEveryBit) {
  const std::map<DType, int> data_types = {{kFloat32, 1},  {kUInt8, 2},    {kInt8, 3},
                                           {kInt64, 7},    {kBool, 9},     {kFloat16, 10},
                                           {kFloat64, 11}, {kBFloat16, 16}};
  onnx::ModelProto proto;
  proto.set_ir_version(8);
  NamedTensors weights;
  for (const auto& [dtype, data_type] : data_types) {
    for (const int64_t size : {0, 1, 2000}) {
      const std::string name = StrCat(dtype, " \"", size);
      AddWeight(proto, name, data_type, weights[name] = Sample({dtype, {size}}, size));
      proto.mutable_graph()->add_output()->set_name(name);
    }
  }
  const TemporaryFolder folder;
  const Model model = LoadModel(folder.Write("model.pbtxt", proto.SerializeAsString()));
  for (const std::string suffix : {".pb", ".pbtxt"}) {
    SaveNet(model.init_net, folder / ("init" + suffix));
    SaveNet(model.net, folder / ("net" + suffix));
    const NamedTensors outputs =
        Predictor(LoadNet(folder / ("init" + suffix)), LoadModel(folder / ("net" + suffix)).net)
            .Run({});
    for (const auto& [name, weight] : weights) EXPECT_TRUE(Same(outputs.at(name), weight)) << name;
  }
  EXPECT_ERROR(LoadNet(folder / "model.pbtxt"), "ONNX", "LoadOnnx");
  EXPECT_ERROR(LoadOnnx(folder / "net.pb"), "net.pb", "ONNX model");
}

TEST(OnnxFileTest, AWeightIsHeldOnce) {
  const Model model = Import("g () => (float[2] y) <float[2] w = {1.0, 2.0}> { y = Neg(w) }");
  Workspace workspace;
  RunInitNet(model.init_net, workspace);
  EXPECT_EQ(workspace.Fetch("w").raw_data(),
            model.init_net.operators.at(0).arguments.at("value").as<Tensor>().raw_data());
}

TEST(OnnxFileTest, TheCommandsRunAndSaveAModel) {
  const TemporaryFolder folder;
  folder.Write("m.onnx",
               Proto("g () => (int32[2] y) <float[2] w = {41.0, 7.0}> { y = Cast<to = 6>(w) }")
                   .SerializeAsString());
  const std::string script = StrCat(
      "cd ", folder / "", " && ", std::quoted(NET_RUNNER), " --net=m.onnx >direct && ",
      std::quoted(IMPORT_ONNX), " --net=m.onnx --output_net=n.pbtxt --output_init_net=i.pb && ",
      std::quoted(NET_RUNNER), " --net=n.pbtxt --init_net=i.pb >saved");
  ASSERT_EQ(std::system(script.c_str()), 0);
  EXPECT_THAT(folder.Read("direct"), HasSubstr("41"));
  EXPECT_EQ(folder.Read("direct"), folder.Read("saved"));
}

TEST(OnnxFileTest, ExternalDataStaysInTheFolder) {
  const TemporaryFolder folder;
  const Tensor values = Make({2}, {3, 4});
  const std::string bytes =
      "skip" + std::string(static_cast<const char*>(values.raw_data()), values.bytes());
  std::filesystem::create_directories(folder / "model/data");
  folder.Write("model/data/w", bytes);
  const std::filesystem::path outside = folder.Write("outside", bytes);
  std::filesystem::create_symlink(outside, folder / "model/out");
  std::filesystem::create_symlink("data/w", folder / "model/in");
  std::filesystem::create_directory_symlink("..", folder / "model/up");
  const auto load = [&](const std::string& location, const std::string& offset = "4") {
    onnx::ModelProto proto = Proto("g () => (float[2] y) { y = Neg(w) }");
    onnx::TensorProto& weight = AddWeight(proto, "w", 1, values);
    weight.clear_raw_data();
    weight.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", offset}}) {
      weight.add_external_data()->set_key(key);
      weight.mutable_external_data()->rbegin()->set_value(value);
    }
    const Model model = LoadOnnx(folder.Write("model/m.onnx", proto.SerializeAsString()));
    return Predictor(model.init_net, model.net).Run({}).at("y");
  };
  for (const char* location : {"data/w", "./data/w", "in"})
    EXPECT_TRUE(Same(load(location), Make({2}, {-3, -4})));
  for (const char* location :
       {"../outside", "data/../../outside", "out", "up/outside", outside.c_str()})
    EXPECT_ERROR(load(location), "\"w\"", "outside the model's folder");
  EXPECT_ERROR(load("gone"), "\"gone\"", "beside the model");
  EXPECT_ERROR(load("data"), "not a regular file");
  EXPECT_ERROR(load("data/w", "5"), "cut short");
  EXPECT_ERROR(load("data/w", "-4"), "count of bytes");
  EXPECT_ERROR(ParseOnnx(folder.Read("model/m.onnx")), "from its file");
}

TEST(OnnxFileTest, AModelLoadsFromHuggingFacesCacheOfLinks) {
  const TemporaryFolder folder;
  onnx::ModelProto proto = Proto("g () => (float[N] y) { y = Concat<axis = 0>(none, w) }");
  for (const auto& [name, size] : {std::pair{"none", 0}, {"w", 1}}) {
    onnx::TensorProto& weight = AddWeight(proto, name, 1, Make({size}, Reals(size)));
    weight.clear_raw_data();
    weight.set_data_location(onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] :
         {std::pair<std::string, std::string>{"location", "data"}, {"length", StrCat(4 * size)}}) {
      weight.add_external_data()->set_key(key);
      weight.mutable_external_data()->rbegin()->set_value(value);
    }
  }
  std::filesystem::create_directories(folder / "snapshots/1");
  std::filesystem::create_directories(folder / "blobs");
  folder.Write("blobs/a", proto.SerializeAsString());
  folder.Write("blobs/b", std::string("\0\0\0\x40", 4));
  std::filesystem::create_symlink("../../blobs/a", folder / "snapshots/1/m.onnx");
  std::filesystem::create_symlink("../../blobs/b", folder / "snapshots/1/data");
  const Model model = LoadOnnx(folder / "snapshots/1/m.onnx");
  EXPECT_TRUE(Same(Predictor(model.init_net, model.net).Run({}).at("y"), Make({1}, {2})));
}

TEST(OnnxFileTest, RefusalsNameEveryCause) {
  EXPECT_ERROR(Import(R"(g (bool c, float[2] x) => (float[2] y) {
      a = Det(x)
      b = Det(a)
      d = own.Mystery(b)
      e = Relu<alpha = 0.5>(d)
      y = If(c) <then_branch = t () => (float[2] f) { f = Gelu(e) }, else_branch = u () => (float[2] e) {}>
    })"),
               "m.onnx", "3 unsupported operators", "Det (opset 17), in 2 nodes",
               "own.Mystery (opset 1)", "Gelu (opset 17; supported from opset 20)",
               "`alpha` is not supported");
  const auto refusal = [](const std::string& node, int opset = 17) {
    return ErrorOf([&] { Import("g (float[2] x) => (float[2] y) {" + node + "}", opset); });
  };
  EXPECT_THAT(refusal("y = Relu(x)", 6), HasSubstr("no error"));
  EXPECT_THAT(refusal("y = Add(x, x)", 6), HasSubstr("Add (opset 6; supported from opset 7)"));
  EXPECT_THAT(refusal("y = Relu(x)", 30), HasSubstr("opsets 7 to 29"));
  EXPECT_THAT(refusal("y = Relu(z)"), HasSubstr("\"z\" is not an input"));
  EXPECT_THAT(refusal("y = Relu(x) y = Neg(x)"), HasSubstr("defined twice"));
  EXPECT_THAT(refusal("y, z = Relu(x)"), HasSubstr("output 1"));
  EXPECT_THAT(refusal("y = ReduceMax(x, x)"), HasSubstr("input 1"));
  EXPECT_THAT(refusal("y = ReduceMax<axes = [0]>(x)", 18), HasSubstr("`axes`"));
  EXPECT_THAT(refusal("y = Softmax<axis = 1.0>(x)"), HasSubstr("`axis` must be"));
  EXPECT_THAT(refusal("y = Pad<mode = \"mirror\">(x, x)"), HasSubstr("\"mirror\""));
  EXPECT_THAT(refusal("y = Cast<to = 14>(x)"), HasSubstr("complex"));
  EXPECT_ERROR(Import(R"(g (float[2] x) => (float[2] y) { y = own.F(x) }
      <domain: "own", opset_import: ["own": 1]> F(x) => (y) { y = own.F(x) })"),
               "nest past the limit");
  EXPECT_ERROR(ParseOnnx(""), "empty");
  EXPECT_ERROR(ParseOnnx("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
}

TEST(OnnxFileTest, DamageEndsInAnErrorOrAModel) {
  const std::string whole = Proto(R"(g (int64 n, float[1, 1, 4] x) => (float[N] y)
      <float[1, 1, 2] w = {1.0, 2.0}, int64[1] shape = {-1}> {
    c = Conv<pads = [1, 0], strides = [2]>(x, w)
    z = Loop(n, , c) <body = b (int64 i, bool k, float[] p) => (bool k, float[] q) { q = Add(p, c) }>
    y = Reshape(z, shape)
  })")
                                .SerializeAsString();
  for (size_t size = 0; size + 20 < whole.size(); ++size)
    EXPECT_THAT(ErrorOf([&] { ParseOnnx(whole.substr(0, size)); }), Not("no error")) << size;
  SetWarningHandler([](const std::string&) {});
  std::seed_seq seed = {1};
  std::mt19937 random(seed);
  int ran = 0;
  for (int i = 0; i < 3000; ++i) {
    std::string bytes = whole;
    bytes[random() % bytes.size()] = static_cast<char>(random());
    ErrorOf([&] {
      const Model model = ParseOnnx(bytes);
      Predictor(model.init_net, model.net)
          .Run({{"n", Int64({}, {2})}, {"x", Sample({kFloat32, {1, 1, 4}})}});
      ++ran;
    });
  }
  SetWarningHandler(nullptr);
  EXPECT_GT(ran, 100);
}

}  // namespace
}  // namespace doppio::test
