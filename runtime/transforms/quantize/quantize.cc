#include "doppio/runtime/quantize.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/transforms/quantize/rewrite.h"

#include "doppio/runtime/graph/calls.h"
#include "doppio/runtime/transforms/quantize/products.h"

namespace doppio {
namespace quantize {
namespace {

Workspace RunOn(Runner& runner, const Workspace& weights, const NamedTensors& feeds) {
  Workspace workspace = weights.Child();
  workspace.Feed(feeds);
  runner.Run(workspace);
  return workspace;
}

// The float net, with each watched version kept under a name of its own.
class WatchedNet {
 public:
  WatchedNet(Dataflow& flow, const std::set<int>& watched, Runner& plain, const Options& options)
      : flow_(flow), plain_(plain), runner_(WithProbes(flow, watched, options)) {}

  std::map<int, Tensor> Run(const Workspace& weights, const NamedTensors& feeds,
                            const std::string& batch) {
    try {
      RequireSameInputs(feeds);
      const Workspace workspace = RunProbed(weights, feeds);
      std::map<int, Tensor> tensors;
      for (const auto& [id, probe] : probes_) tensors[id] = workspace.Fetch(probe);
      return tensors;
    } catch (const Error& error) {
      Fail("on ", batch, ": ", error.what());
    }
  }

 private:
  Runner WithProbes(Dataflow& flow, const std::set<int>& watched, Options options) {
    Net net = flow.net;
    net.operators.clear();
    const auto probe = [&](int id) {
      if (!watched.contains(id)) return;
      const std::string& blob = flow.versions[id].blob;
      options.outputs.push_back(probes_[id] = flow.names.Take(blob + "_observed"));
      net.Add("Alias", {blob}, {probes_[id]});
    };
    for (const int id : watched) {
      if (flow.versions[id].writer < 0) probe(id);
    }
    for (size_t op = 0; op < flow.writes.size(); ++op) {
      net.operators.push_back(flow.net.operators[op]);
      std::ranges::for_each(flow.writes[op], probe);
    }
    return Runner(std::move(net), std::move(options));
  }

  void RequireSameInputs(const NamedTensors& feeds) const {
    for (const Version& version : flow_.versions) {
      Require(version.writer >= 0 || version.readers.empty() ||
                  version.is_fed == feeds.contains(version.blob),
              "it ", version.is_fed ? "lacks " : "has ", Quoted(version.blob),
              ", unlike the first batch; all must feed the same blobs");
    }
  }

  Workspace RunProbed(const Workspace& weights, const NamedTensors& feeds) {
    try {
      return RunOn(runner_, weights, feeds);
    } catch (const Error&) {
      RunOn(plain_, weights, feeds);  // Its message counts the operators as the user does.
      throw;
    }
  }

  const Dataflow& flow_;
  Runner& plain_;
  std::map<int, std::string> probes_;
  Runner runner_;
};

struct Squares {
  double signal = 0;
  double noise = 0;

  void Add(const Tensor& real, const Tensor& quantized) {
    // A part of the net whose shapes depend on data may have gone another way.
    if (real.shape() != quantized.shape()) return;
    const Floats reals = real.ToVector<float>();
    const std::vector<uint8_t> bytes = quantized.ToVector<uint8_t>();
    const double scale = quantized.quantization().scales[0];
    const int zero_point = quantized.quantization().zero_points[0];
    for (size_t i = 0; i < reals.size(); ++i) {
      const double error = scale * (bytes[i] - zero_point) - reals[i];
      signal += double{reals[i]} * reals[i];
      noise += error * error;
    }
  }
};

class Quantizer {
 public:
  Quantizer(const Net& net, const Workspace& weights, const std::vector<CalibrationBatch>& batches,
            const QuantizeOptions& options)
      : weights_(weights),
        batches_(batches),
        options_(options),
        run_options_{.device = kCpu, .threads = options.threads},
        plain_(net, run_options_),
        flow_(BlobVersions(net), weights, batches[0].load()),
        groups_(FindGroups(flow_, options.exclude)) {}

  QuantizedModel Run() {
    // An init net often holds a placeholder for the input, on which the net would run.
    Require(std::ranges::any_of(flow_.versions, &Version::is_fed), batches_[0].name,
            " feeds no blob that the net reads; name its arrays as the net's inputs", FirstInput());
    Rewritten rewritten = Rewrite(flow_, groups_, Calibrate(), weights_);
    MeasureErrors(rewritten);
    return std::move(rewritten.model);
  }

 private:
  std::string FirstInput() const {
    const auto input = std::ranges::find(flow_.versions, -1, &Version::writer);
    return input == flow_.versions.end() ? "" : ", such as " + Quoted(input->blob);
  }

  Observers Calibrate() {
    std::set<int> watched;
    for (const Group& group : groups_) {
      if (group.kind == Group::Kind::kLayer)
        watched.insert(group.inputs.begin(), group.inputs.end());
      if (group.observes_output()) watched.insert(group.outputs.begin(), group.outputs.end());
    }
    Observers observers;
    for (const int id : watched) observers.emplace(id, options_.observer);
    WatchedNet net(flow_, watched, plain_, run_options_);
    ForEachBatch([&](const NamedTensors& feeds, const std::string& batch) {
      for (const auto& [id, tensor] : net.Run(weights_, feeds, batch))
        observers.at(id).Observe(tensor, batch);
    });
    return observers;
  }

  void MeasureErrors(Rewritten& rewritten) {
    std::set<int> watched;
    Options options = run_options_;
    for (const auto& [id, blob] : rewritten.layer_outputs) {
      watched.insert(id);
      options.outputs.push_back(blob);
    }
    WatchedNet float_net(flow_, watched, plain_, run_options_);
    Runner quantized_net(rewritten.model.net, options);
    Workspace quantized_weights;
    RunInitNet(rewritten.model.init_net, quantized_weights, run_options_);
    std::map<int, Squares> squares;
    ForEachBatch([&](const NamedTensors& feeds, const std::string& batch) {
      const std::map<int, Tensor> reals = float_net.Run(weights_, feeds, batch);
      const Workspace results = RunOn(quantized_net, quantized_weights, feeds);
      for (const auto& [id, blob] : rewritten.layer_outputs)
        squares[id].Add(reals.at(id), results.Fetch(blob));
    });
    for (size_t i = 0; i < rewritten.layer_outputs.size(); ++i) {
      const auto [signal, noise] = squares[rewritten.layer_outputs[i].first];
      rewritten.model.layers[i].error = noise == 0 ? 0 : std::sqrt(noise / signal);
    }
  }

  void ForEachBatch(const std::function<void(const NamedTensors&, const std::string&)>& run) {
    for (const CalibrationBatch& batch : batches_) {
      run(batch.load(), batch.name);
      if (options_.progress) options_.progress(++runs_, 2 * batches_.size());
    }
  }

  const Workspace& weights_;
  const std::vector<CalibrationBatch>& batches_;
  const QuantizeOptions& options_;
  Options run_options_;
  Runner plain_;  // It checks the net before anything else reads it.
  Dataflow flow_;
  std::vector<Group> groups_;
  size_t runs_ = 0;
};

}  // namespace
}  // namespace quantize

QuantizedModel QuantizeNet(const Net& net, const Workspace& weights,
                           const std::vector<CalibrationBatch>& batches,
                           const QuantizeOptions& options) {
  if (std::ranges::any_of(net.operators, HasBody))
    return QuantizeNet(WithBodiesWrittenOut(net), weights, batches, options);
  if (options.scheme != QuantizationScheme::kStatic) {
    Require(batches.empty(), "only the static scheme takes calibration data; leave it out");
    return quantize::QuantizeWeights(net, weights, options);
  }
  Require(!batches.empty(), "there is no calibration data; give at least one batch of real inputs");
  const Runner checked(net, {.device = kCpu});
  quantize::Dataflow flow(BlobVersions(net), weights, batches[0].load());
  Workspace with_rows = weights.Child();
  const Net layers =
      quantize::WithProductsAsFC(flow, quantize::FindExcluded(net, options.exclude), with_rows);
  QuantizeOptions by_number = options;
  by_number.exclude.clear();
  for (size_t op = 0; const bool is_excluded : quantize::FindExcluded(net, options.exclude)) {
    if (is_excluded) by_number.exclude.push_back(StrCat('#', op));
    ++op;
  }
  return quantize::Quantizer(layers, with_rows, batches, by_number).Run();
}

}  // namespace doppio
