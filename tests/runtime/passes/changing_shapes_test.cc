// Sends random nets long series of shapes from several threads. Each answer, and each error, must
// be that of a Predictor that has seen no other shape, and of the plain executor.

#include <algorithm>
#include <atomic>
#include <map>
#include <thread>

#include "doppio/runtime/predictor.h"
#include "doppio/tests/runtime/passes/random_net.h"
#include "doppio/tests/support/net_test.h"
#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

// Dimensions that are alike in both of the net's scenes stay alike.
NamedTensors FeedsOfNewSizes(const RandomNet& random, Dice& dice) {
  std::map<std::pair<int64_t, int64_t>, int64_t> sizes;
  NamedTensors feeds;
  for (const auto& [name, specs] : random.feeds) {
    TensorSpec spec = specs[0];
    for (int d = 0; d < spec.rank(); ++d) {
      const std::pair scenes(specs[0].shape[d], specs[1].shape[d]);
      const int64_t size = dice.Percent(12) ? dice.Below(2) : dice.Between(2, 12);
      const bool changes = scenes.first != scenes.second || scenes.first > 8;
      if (changes) spec.shape[d] = sizes.emplace(scenes, size).first->second;
    }
    feeds[name] =
        Generate(spec, [&](int64_t) { return dice.Between(0, spec.dtype == kBool ? 1 : 5); });
  }
  return feeds;
}

struct Answer {
  Answer(const Predictor& predictor, const NamedTensors& feeds) {
    try {
      outputs = predictor.Run(feeds);
    } catch (const Error& refusal) {
      error = refusal.what();
    }
  }

  std::string DifferenceFrom(const Answer& expected) const {
    if (error != expected.error) return StrCat("'", error, "' in place of '", expected.error, "'");
    for (const auto& [name, tensor] : outputs) {
      const std::string difference = Difference(tensor, expected.outputs.at(name));
      if (!difference.empty()) return StrCat(name, ": ", difference);
    }
    return "";
  }

  NamedTensors outputs;
  std::string error;
};

class ChangingShapes : public NetTest {};

TEST_P(ChangingShapes, RandomNetsAnswerAsIfEachShapeWereTheFirst) {
  constexpr int kThreads = 3;
  constexpr int kShapesAThread = 8;
  const uint64_t first = FromEnvironment("DOPPIO_RANDOM_SEED", 0);
  const uint64_t count = FromEnvironment("DOPPIO_RANDOM_NETS", device().is_cpu() ? 200 : 12);
  const auto predictor = [](const RandomNet& random, bool optimize) {
    return Predictor(Net(), random.net, {.device = device(), .threads = 1, .optimize = optimize});
  };
  const auto is_random = [](const Operator& op) {
    return op.type.starts_with("Uniform") || op.type.starts_with("Gaussian");
  };
  for (uint64_t seed = first; seed < first + count && !HasFailure(); ++seed) {
    const RandomNet random = MakeRandomNet(seed, false);
    if (std::ranges::any_of(random.net.operators, is_random)) continue;
    const Predictor shared = predictor(random, true);
    const Predictor plain = predictor(random, false);
    const auto send = [&](Dice dice) {
      for (int i = 0; i < kShapesAThread; ++i) {
        NamedTensors feeds = FeedsOfNewSizes(random, dice);
        std::erase_if(feeds, [&](const auto& feed) {
          return std::ranges::none_of(random.net.operators, [&](const Operator& op) {
            return std::ranges::count(op.inputs, feed.first) > 0;
          });
        });
        const Answer answer(shared, feeds);
        // Only the order of a sum differs from the plain executor's.
        const Answer expected = random.sums.empty() && answer.error.empty()
                                    ? Answer(plain, feeds)
                                    : Answer(predictor(random, true), feeds);
        ASSERT_EQ(answer.DifferenceFrom(expected), "") << "DOPPIO_RANDOM_SEED=" << seed << '\n'
                                                       << random;
      }
    };
    std::vector<std::jthread> threads;
    threads.reserve(kThreads);
    for (int t = 0; t < kThreads; ++t) threads.emplace_back(send, Dice(seed * kThreads + t));
  }
}

// Two layers of attention, with their shape arithmetic as exporters write it.
Net AttentionLayers() {
  Net net = {.external_outputs = {"x"}};
  net.Add("GivenTensorInt64Fill", {}, {"heads"}, {{"shape", Ints{2}}, {"values", Ints{2, 4}}});
  for (int layer = 0; layer < 2; ++layer) {
    net.Add("Shape", {"x"}, {"rows"}, {{"axes", Ints{0, 1}}});
    net.Add("Concat", {"rows", "heads"}, {"split"}, {{"axis", 0}});
    net.Add("BatchMatMul", {"x", StrCat('w', layer)}, {"q"});
    net.Add("Reshape", {"q", "split"}, {"q", "joined"});
    net.Add("Transpose", {"q"}, {"q"}, {{"axes", Ints{0, 2, 1, 3}}});
    net.Add("BatchMatMul", {"q", "q"}, {"scores"}, {{"trans_b", 1}});
    net.Add("Add", {"scores", "mask"}, {"scores"});
    net.Add("Softmax", {"scores"}, {"scores"}, {{"axis", -1}});
    net.Add("BatchMatMul", {"scores", "q"}, {"mixed"});
    net.Add("Transpose", {"mixed"}, {"mixed"}, {{"axes", Ints{0, 2, 1, 3}}});
    net.Add("Reshape", {"mixed", "joined"}, {"mixed"});
    net.Add("Add", {"x", "mixed"}, {"x"});
    net.Add("LayerNorm", {"x"}, {"x"}, {{"axis", -1}});
  }
  return net;
}

TEST_P(ChangingShapes, ANewShapeSkipsThePassesAndKeepsItsErrors) {
  Runner runner(AttentionLayers(), options());
  workspace.Feed({{"w0", RandomTensor({8, 8})}, {"w1", RandomTensor({8, 8})}});
  int resized = 0;
  for (int64_t i = 0; i < 20; ++i) {
    const int64_t batch = 2 + i % 3;
    const int64_t length = 9 + i * 7 % 20;
    const NamedTensors feeds = {{"x", RandomTensor({batch, length, 8})},
                                {"mask", RandomTensor({batch, 1, 1, length})}};
    workspace.Feed(feeds);
    resized += runner.Explain(workspace).find("resized") != std::string::npos;
    runner.Run(workspace);
    const Tensor y = workspace.Fetch("x");
    workspace.Feed(feeds);
    Runner(AttentionLayers(), options()).Run(workspace);
    EXPECT_TRUE(Same(y, workspace.Fetch("x"), {.absolute = device().is_cpu() ? 0 : 1e-4}));
  }
  EXPECT_GE(resized, 14);
  workspace.Feed("mask", RandomTensor({2, 1, 1, 5}));
  workspace.Feed("x", RandomTensor({2, 11, 8}));
  EXPECT_ERROR(runner.Run(workspace), "operator 7", "[2,2,11,11]", "[2,1,1,5]");
}

TEST_P(ChangingShapes, AFaultInATwinNamesThatOperatorAndTheNewSizes) {
  Runner runner =
      Load({{"GatherElements", {"x", "i"}, {"a"}}, {"GatherElements", {"x", "j"}, {"b"}}});
  for (int size = 3; size < 9; ++size) {
    workspace.Feed({{"x", Full({size}, 1)}, {"i", Int32s({0, 1})}, {"j", Int32s({0, size - 1})}});
    runner.Run(workspace);
    workspace.Feed("j", Int32s({0, size}));
    EXPECT_ERROR(runner.Run(workspace), "operator 1", StrCat("float32[", size, "]"),
                 StrCat(-size, " to ", size - 1));
  }
}

TEST(EndlessShapes, AFaultKeepsItsOperatorAndShapesOnceNoMoreCausesAreKept) {
  constexpr int kSizes = 17000;
  const Predictor predictor(Net(), MakeNet({{"GatherElements", {"x", "i"}, {"y"}}}));
  const Tensor all = Full({kSizes}, 1);
  for (int size = 1; size < kSizes; ++size)
    predictor.Run({{"x", all.View({kFloat32, {size}}, {1})}, {"i", Int32s({0})}});
  EXPECT_ERROR(predictor.Run({{"x", all}, {"i", Int32s({kSizes})}}), "operator 0", "float32[17000]",
               "another value that is out of range");
}

TEST_P(ChangingShapes, ARowsBitsDependOnNeitherBatchNorPaddingNorThreads) {
  if (!device().is_cpu()) GTEST_SKIP() << "The libraries' products change with the shape";
  const auto first_of = [](const Net& net, const NamedTensors& feeds, int threads, int64_t count) {
    Workspace blobs;
    blobs.Feed(feeds);
    Runner(net, {.threads = threads}).Run(blobs);
    const Floats all = blobs.Fetch("x").ToVector<float>();
    return Floats(all.begin(), all.begin() + count);
  };
  const auto corner = [](const Tensor& x, const Shape& shape) {
    return x.View({kFloat32, shape}, x.strides()).Clone();
  };
  const Tensor images = RandomTensor({9, 64, 7, 7});
  const Tensor filter = RandomTensor({64, 64, 3, 3});
  const Net conv = MakeNet({{"Conv", {"x", "w"}, {"x"}, {{"kernel", 3}, {"pad", 1}}}});
  const Tensor tokens = RandomTensor({3, 1200, 8}, kFloat32, -1, 1);
  const Tensor w = RandomTensor({8, 8}, kFloat32, -0.5, 0.5);
  for (const int64_t length : {37, 600}) {
    const auto padded = [&](int64_t batch, int64_t to) {
      const Tensor mask = Generate({kFloat32, {batch, 1, 1, to}},
                                   [&](int64_t i) { return i % to < length ? 0 : -1e30; });
      return NamedTensors{
          {"x", corner(tokens, {batch, to, 8})}, {"mask", mask}, {"w0", w}, {"w1", w}};
    };
    for (const int threads : {1, 2, 5}) {
      EXPECT_EQ(first_of(conv, {{"x", corner(images, {threads + 4, 64, 7, 7})}, {"w", filter}},
                         threads, 3136),
                first_of(conv, {{"x", corner(images, {1, 64, 7, 7})}, {"w", filter}}, 1, 3136));
      for (const int64_t to : {length + 11, int64_t{1200}}) {
        EXPECT_EQ(first_of(AttentionLayers(), padded(threads % 4, to), threads, length * 8),
                  first_of(AttentionLayers(), padded(1, length), 1, length * 8));
      }
    }
  }
}

// Neighbours meet, and then those sums.
float SumOfPairs(Floats terms) {
  for (size_t step = 1; step < terms.size(); step *= 2) {
    for (size_t i = 0; i + step < terms.size(); i += 2 * step) terms[i] += terms[i + step];
  }
  return terms[0];
}

// That tree is the same for any batch, and zeros at the end do not change it.
TEST(SteadyBits, ASumAlongOneAxisFollowsOneTreeOnEveryInstructionSet) {
  Dice dice(1);
  const Net plain = MakeNet({{"ReduceSum", {"x"}, {"y"}, {{"axes", Ints{1}}}}});
  Net fused = MakeNet({{"Abs", {"x"}, {"t"}}, {"ReduceSum", {"t"}, {"y"}, {{"axes", Ints{1}}}}});
  fused.external_outputs = {"y"};
  const Ints widths = {1, 1, 1, 2, 3, 13, 16, 384, 5000};
  for (int round = 0; round < 150; ++round) {
    const int64_t batch = dice.Between(1, 5);
    const int64_t width = widths[round % widths.size()];
    const int64_t length = dice.Between(1, std::max<int64_t>((4 << dice.Below(17)) / width, 20));
    const Tensor x = RandomTensor({batch, length, width}, kFloat32, 0, 1);
    const Floats all = x.ToVector<float>();
    Floats expected;
    for (int64_t sum = 0; sum < batch * width; ++sum) {
      Floats terms(length);
      for (int64_t i = 0; i < length; ++i)
        terms[i] = all[(sum / width * length + i) * width + sum % width];
      expected.push_back(SumOfPairs(terms));
    }
    for (const std::string& set : CpuInstructionSets()) {
      CapCpuInstructionSet(set);
      Workspace blobs;
      blobs.Feed("x", x);
      Runner(round % 2 == 0 ? plain : fused, {.threads = 1 + round % 4}).Run(blobs);
      EXPECT_EQ(blobs.Fetch("y").ToVector<float>(), expected) << set << ' ' << x.spec();
    }
    CapCpuInstructionSet("");
  }
}

Net LongChain() {
  Net net = {.external_outputs = {"x"}};
  for (int i = 0; i < 2000; ++i) net.Add("Tanh", {"x"}, {"x"});
  return net;
}

TEST_P(ChangingShapes, NoCallWaitsForAnothersCompilationAndAStopEndsOne) {
  std::atomic<int> polls = 0;
  std::atomic<bool> is_released = false;
  const std::thread::id main_thread = std::this_thread::get_id();
  Options stalling = options();
  stalling.poll = [&] {
    if (std::this_thread::get_id() == main_thread || ++polls < 2) return;
    is_released.wait(false);
    Fail("stopped");
  };
  const Predictor predictor(Net(), LongChain(), stalling);
  std::jthread other([&] { EXPECT_ERROR(predictor.Run({{"x", Full({2, 2}, 0)}}), "stopped"); });
  while (polls < 2) std::this_thread::yield();
  EXPECT_EQ(predictor.Run({{"x", Vector({0})}}).at("x").ToVector<float>(), Floats{0});
  is_released = true;
  is_released.notify_all();
}

DOPPIO_TEST_ON((std::vector{Target{kCpu}, Target{kCuda}}), ChangingShapes);

}  // namespace
}  // namespace doppio::test
