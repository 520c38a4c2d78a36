#include <gmock/gmock.h>

#include <algorithm>
#include <functional>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

using Shapes = OperatorTest;
DOPPIO_TEST_ON(Devices(), Shapes);

// Each element comes from the index of x that `source` makes of its own, or outside x is `filler`.
Tensor Moved(const Tensor& x, const Shape& shape, const std::function<void(Shape&)>& source,
             Real filler = 0) {
  const Reals values = Values(x);
  return Generate({x.dtype(), shape, x.quantization()}, [&](int64_t position) {
    Shape index = detail::IndexAt(position, shape);
    source(index);
    int64_t from = 0;
    for (int d = 0; d < x.rank(); ++d) {
      if (index[d] < 0 || index[d] >= x.shape()[d]) return filler;
      from = from * x.shape()[d] + index[d];
    }
    return values[from];
  });
}

Tensor Longs(const Ints& values) { return Tensor::From({std::ssize(values)}, values); }

Tensor Nhwc(const Tensor& x) {
  const Shape& s = x.shape();
  return Moved(x, {s[0], s[2], s[3], s[1]}, [](Shape& i) { i = {i[0], i[3], i[1], i[2]}; });
}

TEST_P(Shapes, ReshapesKeepTheOrderOfElements) {
  struct Case {
    std::string type;
    Arguments arguments;
    Shape shape;
  };
  const Tensor x = Sample({kInt16, {2, 1, 3, 4}});
  for (const Case& c : std::vector<Case>{
           {"Reshape", {{"shape", Ints{0, -1, 2}}}, {2, 6, 2}},
           {"Flatten", {}, {2, 12}},
           {"Flatten", {{"axis", 4}}, {24, 1}},
           {"Flatten", {{"axis", -1}}, {6, 4}},
           {"FlattenToVec", {}, {24}},
           {"Squeeze", {{"dims", Ints{-3, 1}}}, {2, 3, 4}},
           {"ExpandDims", {{"dims", Ints{-1, 0, 0}}}, {1, 2, 1, 3, 4, 1}},
       }) {
    for (const Tensor& input : {x, Scattered(x, device())}) {
      EXPECT_TRUE(Same(Apply(c.type, {input}, c.arguments), Reshaped(x, c.shape))) << c.type;
    }
  }
  const Tensors outputs = RunAll("Reshape", {x, Make({kInt32, {1}}, {-1})}, 2);
  EXPECT_TRUE(Same(outputs[0], Reshaped(x, {24})));
  EXPECT_TRUE(Same(outputs[1], Make({kInt32, {4}}, {2, 1, 3, 4})));
  EXPECT_EQ(Apply("Reshape", {Make({0, 4}, {})}, {{"shape", Ints{0, -1}}}).shape(), (Shape{0, 0}));
}

TEST_P(Shapes, TellsShapes) {
  const Tensor x = Sample({kFloat32, {2, 3, 4}});
  EXPECT_TRUE(Same(Apply("Shape", {x}), Longs({2, 3, 4})));
  EXPECT_TRUE(Same(Apply("Shape", {x}, {{"axes", Ints{-1, 0}}}), Longs({4, 2})));
  EXPECT_TRUE(Same(Apply("Shape", {Make(Shape{}, {1})}), Longs({})));
  EXPECT_TRUE(Same(Apply("Size", {x}), Make({kInt64, {}}, {24})));
  EXPECT_TRUE(Same(Apply("IsEmpty", {x}), Make({kBool, {}}, {0})));
  EXPECT_TRUE(Same(Apply("IsEmpty", {Make({3, 0}, {})}), Make({kBool, {}}, {1})));
}

TEST_P(Shapes, ShapeArithmeticFoldsAway) {
  Net net;
  net.Add("Relu", {"X"}, {"R"});
  net.Add("Shape", {"R"}, {"shape"});
  net.Add("GivenTensorInt64Fill", {}, {"zero"}, {{"shape", Ints{}}, {"values", Ints{0}}});
  net.Add("GivenTensorInt64Fill", {}, {"rest"}, {{"shape", Ints{1}}, {"values", Ints{-1}}});
  net.Add("Gather", {"shape", "zero"}, {"batch"});
  net.Add("ExpandDims", {"batch"}, {"batch"}, {{"dims", Ints{0}}});
  net.Add("Concat", {"batch", "rest"}, {"flat", "sizes"}, {{"axis", 0}});
  net.Add("Reshape", {"R", "flat"}, {"Y", "old"});
  net.external_outputs = {"Y"};
  Runner runner(net, options());
  Workspace workspace;
  for (const int64_t batch : {2, 5}) {
    const Tensor x = Generate({kFloat32, {batch, 3, 4}}, [](int64_t i) { return i; });
    workspace.Feed("X", x);
    runner.Run(workspace);
    EXPECT_TRUE(Same(workspace.Fetch("Y"), Reshaped(x, {batch, 12})));
  }
  if (options().optimize) {
    EXPECT_THAT(runner.Explain(workspace), testing::HasSubstr("1 step"));
  }
}

TEST_P(Shapes, CutsRepeatsAndJoinsEveryWidth) {
  for (const TensorSpec& spec : std::vector<TensorSpec>{
           {kQUInt8, {2, 3, 5}, {{0.5F}, {3}}}, {kBFloat16, {2, 3, 5}}, {kFloat64, {2, 3, 5}}}) {
    SCOPED_TRACE(spec);
    const Tensor x = Sample(spec);
    EXPECT_TRUE(Same(Apply("Slice", {x, Longs({1, -3}), Longs({9, -1})}),
                     Moved(x, {1, 2, 5}, [](Shape& i) { i = {1, i[1] + 1, i[2]}; })));
    EXPECT_TRUE(Same(Apply("Expand", {x, Longs({2, -1, 1, 5})}),
                     Moved(x, {2, 2, 3, 5}, [](Shape& i) { i.erase(i.begin()); })));
    EXPECT_TRUE(Same(Apply("Tile", {x}, {{"tiles", 3}, {"axis", -2}}),
                     Moved(x, {2, 9, 5}, [](Shape& i) { i[1] %= 3; })));
    EXPECT_TRUE(Same(Apply("Concat", {x, x}, {{"axis", -1}, {"add_axis", true}}),
                     Moved(x, {2, 3, 5, 2}, [](Shape& i) { i.pop_back(); })));
  }
  const Tensors joined =
      RunAll("Concat", {Make({2, 1}, {1, 4}), Make({2, 0}, {}), Make({2, 2}, {2, 3, 5, 6})}, 2);
  EXPECT_TRUE(Same(joined[0], Make({2, 3}, {1, 2, 3, 4, 5, 6})));
  EXPECT_TRUE(Same(joined[1], Make({kInt32, {3}}, {1, 0, 2})));
}

TEST_P(Shapes, ConcatenatesWhatIsComputedRepeatedAndNested) {
  Net net;
  net.Add("Negative", {"X"}, {"N"});
  net.Add("Concat", {"N", "X", "N"}, {"inner"});
  net.Add("Abs", {"inner"}, {"A"});
  net.Add("Concat", {"inner", "A", "N"}, {"Y"});
  Workspace workspace;
  workspace.Feed("X", Make({2, 1}, {1, 2}));
  Runner(net, options()).Run(workspace);
  EXPECT_TRUE(
      Same(workspace.Fetch("Y"), Make({2, 7}, {-1, 1, -1, 1, 1, 1, -1, -2, 2, -2, 2, 2, 2, -2})));
}

TEST_P(Shapes, MovesPixelsInEveryLayout) {
  struct Case {
    std::string type;
    Arguments arguments;
    Shape shape;
    std::function<void(Shape&)> source;
  };
  const auto padding = [](int64_t (*inside)(int64_t at, int64_t last)) {
    return [=](Shape& i) { i = {i[0], i[1], inside(i[2] - 2, 3), inside(i[3] - 1, 4)}; };
  };
  const std::vector<Case> cases = {
      {"ChannelShuffle",
       {{"group", 2}},
       {2, 6, 4, 5},
       [](Shape& i) { i[1] = i[1] % 2 * 3 + i[1] / 2; }},
      {"ResizeNearest",
       {{"height_scale", 2.0F}, {"width_scale", 3.0F}},
       {2, 6, 8, 15},
       [](Shape& i) { i = {i[0], i[1], i[2] / 2, i[3] / 3}; }},
      {"ResizeNearest",
       {{"height_scale", 0.5F}, {"width_scale", 1.5F}},
       {2, 6, 2, 7},
       [](Shape& i) { i = {i[0], i[1], i[2] * 2, i[3] * 2 / 3}; }},
      {"PadImage",
       {{"pad", 1}, {"pad_t", 2}, {"value", 7.0F}},
       {2, 6, 7, 7},
       padding([](int64_t at, int64_t) { return at; })},
      {"PadImage",
       {{"pads", Ints{2, 1, 0, 3}}, {"mode", "edge"}},
       {2, 6, 6, 9},
       padding([](int64_t at, int64_t last) { return std::clamp<int64_t>(at, 0, last); })},
      {"PadImage",
       {{"pads", Ints{2, 1, 3, 0}}, {"mode", "reflect"}},
       {2, 6, 9, 6},
       padding([](int64_t at, int64_t last) { return last - std::abs(last - std::abs(at)); })},
  };
  const Tensor x = Sample({kFloat32, {2, 6, 4, 5}});
  for (const Case& c : cases) {
    SCOPED_TRACE(StrCat(c.type, c.shape));
    const Tensor expected = Moved(x, c.shape, c.source, 7);
    EXPECT_TRUE(Same(Apply(c.type, {x}, c.arguments), expected));
    EXPECT_TRUE(
        Same(Apply(c.type, {LaidOut(x, device(), 0, {120, 1, 30, 6})}, c.arguments), expected));
    Arguments channels_last = c.arguments;
    channels_last["order"] = "NHWC";
    EXPECT_TRUE(Same(Apply(c.type, {Nhwc(x)}, channels_last), Nhwc(expected)));
  }
  EXPECT_TRUE(Same(Apply("NCHW2NHWC", {x}), Nhwc(x)));
  EXPECT_TRUE(Same(Apply("NHWC2NCHW", {Nhwc(x)}), x));
}

TEST_P(Shapes, PadsAQuantizedImageWithItsZero) {
  const Quantization quantization = {{0.5F}, {3}};
  EXPECT_TRUE(
      Same(Apply("PadImage", {Make({kQUInt8, {1, 1, 1, 2}, quantization}, {8, 9})}, {{"pad_l", 1}}),
           Make({kQUInt8, {1, 1, 1, 3}, quantization}, {3, 8, 9})));
}

TEST_P(Shapes, ResizeFollowsScalesThatAreFedOrComputed) {
  for (const char* source : {"Alias", "Abs"}) {
    Net net;
    net.Add(source, {"fed"}, {"scales"});
    net.Add("ResizeNearest", {"X", "scales"}, {"Y"});
    Runner runner(net, options());
    Workspace workspace;
    workspace.Feed("X", Make({1, 1, 1, 2}, {1, 2}));
    workspace.Feed("fed", Make({2}, {1, 2}));
    runner.Run(workspace);
    EXPECT_TRUE(Same(workspace.Fetch("Y"), Make({1, 1, 1, 4}, {1, 1, 2, 2})));
    workspace.Feed("fed", Make({2}, {2, 0.5}));
    runner.Run(workspace);
    EXPECT_TRUE(Same(workspace.Fetch("Y"), Make({1, 1, 2, 1}, {1, 1})));
  }
}

}  // namespace
}  // namespace doppio::test
