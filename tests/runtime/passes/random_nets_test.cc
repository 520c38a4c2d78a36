// Holds random nets, optimized and not, to the results of their operators run one at a time on
// fresh contiguous tensors. A sum of floats must lie within the summation bound; the reference then
// goes on from the net's own sum, so that everything else must match bit for bit.
//
// DOPPIO_RANDOM_NETS is the number of nets for each target, and DOPPIO_RANDOM_SEED the first seed.

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <tuple>
#include <utility>

#include "doppio/runtime/testing.h"
#include "doppio/tests/runtime/passes/random_net.h"
#include "doppio/tests/support/devices.h"

namespace doppio::test {
namespace {

void RequireSame(const Tensor& actual, const Tensor& expected, const std::string& what) {
  const Tensor host = actual.To(kCpu).Contiguous();
  if (host.spec() == expected.spec() &&
      std::memcmp(host.raw_data(), expected.raw_data(), host.bytes()) == 0) {
    return;
  }
  const std::string difference = Difference(host, expected, {.signed_zeros = true});
  Require(difference.empty(), what, ": ", difference);
}

// Random elements, of which feeds are views or copies.
class Pools {
 public:
  // It starts at any element. It may be permuted, reversed, repeated or have gaps.
  Tensor View(const TensorSpec& spec, Device device, Dice& dice) {
    Strides strides = ContiguousStrides(spec.shape);
    int64_t offset = dice.Pick({0, 64, 1, 3, 20});
    if (dice.Percent(50)) {
      int64_t stride = dice.Pick({1, 1, 2});
      for (const int64_t d : dice.Permutation(spec.rank())) {
        strides[d] = stride * dice.Pick({1, 1, 1, 1, 1, -1, 0});
        if (strides[d] < 0 && spec.shape[d] > 0) offset += stride * (spec.shape[d] - 1);
        stride *= spec.shape[d] + (stride <= 2 && spec.shape[d] > 1 ? dice.Below(2) : 0);
      }
    }
    const Tensor view = Pool(spec.dtype, dice.Percent(30), device).View(spec, strides, offset);
    return dice.Percent(50) ? view : Tensor::Borrow(view.raw_data(), spec, device, strides);
  }

 private:
  static Tensor Draw(bool wild) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    Dice dice(0);
    std::vector<double> values(10 * kMostElements);
    for (double& value : values) {
      value = static_cast<double>(dice.Between(-40'000, 40'000)) / 9973;
      if (wild && dice.Percent(20)) {
        value = dice.Pick({0.0, -0.0, 0.5, 2.5, 127.0, -128.0, 65504.0, 0x1p31, -0x1p63, 1e-40,
                           value * 1e4, kInfinity, -kInfinity, std::nan("")});
      }
    }
    return Tensor::From({std::ssize(values)}, values);
  }

  const Tensor& Pool(DType dtype, bool wild, Device device) {
    Tensor& pool = pools_[{StorageOf(dtype), wild, device}];
    if (pool.defined()) return pool;
    if (!device.is_cpu()) return pool = Pool(dtype, wild, kCpu).To(device);
    if (dtype == DType::kFloat64) return pool = Draw(wild);
    const Tensor& reals = Pool(DType::kFloat64, wild, kCpu);
    if (dtype != DType::kBool) return pool = reals.Cast(StorageOf(dtype));
    return pool = RunOperator({"LT"}, {reals, Tensor::From<double>({}, {0})}, 1)[0];
  }

  std::map<std::tuple<DType, bool, Device>, Tensor> pools_;
};

// Two orders of summation differ by a few roundings of the sum of the magnitudes.
void RequireWithinBound(const Operator& op, Tensors inputs, const Tensor& actual,
                        const Tensor& expected) {
  if (op.type.ends_with("Max") || op.type.ends_with("Min") || actual.spec() != expected.spec()) {
    const std::string difference = Difference(actual, expected);
    return Require(difference.empty(), op.outputs[0], ": ", difference);
  }
  const DType dtype = actual.dtype();
  const double step = dtype == DType::kFloat64 ? 0x1p-53 : 0x1p-24;
  const double last_step = dtype == DType::kFloat16    ? 0x1p-10
                           : dtype == DType::kBFloat16 ? 0x1p-7
                                                       : 0;
  const double smallest = dtype == DType::kFloat16   ? 0x1p-24
                          : dtype == DType::kFloat64 ? 0
                                                     : 0x1p-133;
  const int64_t terms = inputs[0].size() / std::max<int64_t>(actual.size(), 1);
  const double relative = 2 * std::min(static_cast<double>(terms + 1), 64.0) * step + last_step;

  const auto doubles = [](const Tensor& x) { return x.Cast(DType::kFloat64).ToVector<double>(); };
  inputs[0] = RunOperator({"Abs"}, {inputs[0]}, 1)[0];
  const auto magnitudes =
      doubles(RunOperator({.type = op.type, .arguments = op.arguments}, inputs, 1)[0]);
  const auto got = doubles(actual);
  const auto wanted = doubles(expected);
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isinf(magnitudes[i])) continue;  // Whether it overflows depends on the order.
    Require(std::isnan(magnitudes[i])
                ? std::isnan(got[i])
                : std::abs(got[i] - wanted[i]) <= relative * magnitudes[i] + smallest,
            op.outputs[0], ": the sum ", i, " is ", std::setprecision(17), got[i],
            ", and should be near ", wanted[i]);
  }
}

// One net, run several times on one workspace.
class Trial {
 public:
  Trial(const RandomNet& random, uint64_t seed, const Options& options, Pools& pools)
      : random_(random),
        dice_(~seed),
        feed_device_(options.device.value_or(kCuda)),
        pools_(pools),
        runner_(random.net, options) {
    for (Operator op : random.net.operators) {
      for (size_t i = 0; i < op.inputs.size(); ++i) op.inputs[i] = StrCat('X', i);
      for (size_t i = 0; i < op.outputs.size(); ++i) op.outputs[i] = StrCat('Y', i);
      alone_.emplace_back(Net{.operators = {op}},
                          Options{.device = options.device, .threads = 1, .optimize = false});
    }
  }

  // The third run of a scene replays what the second recorded.
  void RunAll() {
    for (const int scene : {0, 0, 0, 1, 1, 0}) {
      log_ += StrCat("run in scene ", scene, '\n');
      for (const auto& [name, specs] : random_.feeds) {
        const bool is_state = expected_.contains(name) && expected_[name].spec() == specs[scene];
        if (!is_state) Feed(name, specs[scene]);
      }
      if (dice_.Percent(30)) {
        const auto [name, specs] = dice_.Pick(random_.feeds);
        Feed(name, specs[scene]);
      }
      Run();
      for (size_t op = 0; op < alone_.size(); ++op) RunAlone(op);
      CheckWorkspace();
    }
    for (const auto& [name, tensor, copy] : held_) RequireSame(tensor, copy, "the held " + name);
  }

  const std::string& log() const { return log_; }

 private:
  void Feed(const std::string& name, const TensorSpec& spec) {
    const Tensor view = pools_.View(spec, dice_.Percent(50) ? feed_device_ : kCpu, dice_);
    expected_[name] = view.To(kCpu).Clone();
    const bool is_handed_over = dice_.Percent(40);  // So the net may write over it.
    workspace_.Feed(name, is_handed_over ? view.Clone() : view);
    if (is_handed_over) return;
    held_.emplace_back(name, view, expected_[name]);
    log_ += StrCat("  ", name, " on ", view.device(), " has the strides ", view.strides(), '\n');
  }

  // Looking at a net changes nothing.
  void Run() {
    if (dice_.Percent(10)) runner_.Prepare(workspace_);
    if (dice_.Percent(5)) {
      Require(!runner_.Explain(workspace_).empty() && !runner_.Dot(workspace_).empty(), "no text");
    }
    if (dice_.Percent(5)) {
      runner_.Profile(workspace_);
    } else {
      runner_.Run(workspace_);
    }
  }

  void RunAlone(size_t index) {
    const Operator& op = random_.net.operators[index];
    Workspace scratch;
    Tensors inputs;
    for (const std::string& name : op.inputs) {
      scratch.Feed(StrCat('X', inputs.size()), expected_.at(name));
      inputs.push_back(expected_.at(name));
    }
    alone_[index].Run(scratch);
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      expected_[op.outputs[i]] = scratch.Fetch(StrCat('Y', i)).Clone();
    }
    if (const std::string& name = op.outputs[0]; random_.sums.contains(name)) {
      const Tensor sum = workspace_.Fetch(name).Clone();
      RequireWithinBound(op, inputs, sum, expected_[name]);
      expected_[name] = sum;
    }
  }

  void CheckWorkspace() {
    const Strings& outputs = random_.net.external_outputs;
    for (const auto& [name, expected] : expected_) {
      const bool is_kept =
          outputs.empty() || random_.feeds.contains(name) || std::ranges::count(outputs, name) > 0;
      Require(workspace_.Has(name) == is_kept, name, is_kept ? " is missing" : " was kept");
      if (!is_kept) continue;
      const Tensor actual = workspace_.Get(name).tensor();
      RequireSame(actual, expected, name);
      if (dice_.Percent(10)) held_.emplace_back(name, actual, expected);
    }
  }

  const RandomNet& random_;
  Dice dice_;
  Device feed_device_;
  Pools& pools_;
  Runner runner_;
  Workspace workspace_;
  std::vector<Runner> alone_;
  NamedTensors expected_;
  // Feeds and results, with what they held. No run may change them.
  std::vector<std::tuple<std::string, Tensor, Tensor>> held_;
  std::string log_;
};

class RandomNets : public TargetTest {};

TEST_P(RandomNets, MatchTheirOperatorsRunOneAtATime) {
  constexpr int kMostFailures = 3;
  const uint64_t first = FromEnvironment("DOPPIO_RANDOM_SEED", 0);
  const uint64_t count = FromEnvironment("DOPPIO_RANDOM_NETS", device().is_cpu() ? 300 : 25);
  Pools pools;
  int failures = 0;
  for (uint64_t seed = first; seed < first + count && failures < kMostFailures; ++seed) {
    const bool mix_devices = !device().is_cpu() && seed % 3 == 0;
    const RandomNet random = MakeRandomNet(seed, mix_devices);
    Options chosen = options();
    if (mix_devices) chosen.device.reset();
    Trial trial(random, seed, chosen, pools);
    try {
      trial.RunAll();
    } catch (const Error& error) {
      ++failures;
      ADD_FAILURE() << error.what() << "\nDOPPIO_RANDOM_SEED=" << seed << " DOPPIO_RANDOM_NETS=1\n"
                    << random << trial.log();
    }
  }
}

DOPPIO_TEST_ON(Devices(), RandomNets);

// An operator that always failed would otherwise drop out of the nets unnoticed.
TEST(RandomNetGenerator, UsesEveryTypeThatItKnows) {
  std::set<std::string> unused = RandomOperatorTypes();
  for (uint64_t seed = 0; seed < 3000 && !unused.empty(); ++seed) {
    for (const Operator& op : MakeRandomNet(seed, false).net.operators) unused.erase(op.type);
  }
  EXPECT_EQ(unused, std::set<std::string>());
}

}  // namespace
}  // namespace doppio::test
