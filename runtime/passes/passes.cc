#include "doppio/runtime/passes/passes.h"

#include <cstdlib>

#include "doppio/runtime/graph/verify.h"
#include "doppio/runtime/io/place.h"

namespace doppio {

namespace {

auto RunnerOfPasses(const CheckedNet& net, Graph& graph) {
  return [&](const char* name, bool is_wanted, const std::function<void(Graph&)>& pass) {
    constexpr size_t kLeastNodesToPoll = 256;
    static const bool kVerifies = std::getenv("DOPPIO_VERIFY") != nullptr;
    if (!is_wanted) return;
    if (graph.nodes.size() >= kLeastNodesToPoll) net.Poll();
    pass(graph);
    if (kVerifies) io::At(StrCat("the graph is unsound after ", name), [&] { Verify(graph); });
  };
}

}  // namespace

void RunPasses(const CheckedNet& net, Graph& graph, Folding folding) {
  const bool optimize = net.options().optimize;
  const auto run = RunnerOfPasses(net, graph);
  const auto with_net = [&](void (*pass)(const CheckedNet&, Graph&)) {
    return std::bind_front(pass, std::cref(net));
  };
  run("BuildGraph", true, [](Graph&) {});
  run("RemoveDeadNodes", optimize, RemoveDeadNodes);
  run("FoldConstants", optimize, FoldConstants);
  run("ForwardCopies", optimize, ForwardCopies);
  run("MergeCommonSubexpressions", optimize, MergeCommonSubexpressions);
  run("RecognizeAttention", optimize, with_net(RecognizeAttention));
  run("FuseLinearLayers", optimize, [&](Graph&) { FuseLinearLayers(net, graph, folding); });
  run("RemoveDeadNodes", optimize, RemoveDeadNodes);
  run("WriteThroughTransposes", optimize, WriteThroughTransposes);
  run("JoinProducts", optimize, JoinProducts);
  run("LowerPrecision", optimize, with_net(LowerPrecision));
  run("Materialize", true, with_net(Materialize));
  run("HoistDerivations", true, HoistDerivations);
  run("InlineConcats", optimize, InlineConcats);
  run("AlignDomains", optimize, AlignDomains);
  run("AbsorbViews", optimize, AbsorbViews);
  run("Fuse", optimize, Fuse);
  run("ReadThroughViews", optimize, ReadThroughViews);
  run("Recompute", optimize, Recompute);
  run("FuseRows", optimize, FuseRows);
  run("SplitEpilogues", optimize, SplitEpilogues);
  run("JoinEpilogues", optimize, with_net(JoinEpilogues));
  run("JoinPrologues", optimize && !net.gpus().empty(), with_net(JoinPrologues));
  run("MarkMaxima", optimize, with_net(MarkMaxima));
  run("AdvanceUpdates", optimize, AdvanceUpdates);
  run("HoistHostWork", optimize && !net.gpus().empty(), HoistHostWork);
  run("TakeUsedValues", true, [](Graph& whole) { whole.TakeUsedValues(whole.values); });
}

void RunLastPasses(const CheckedNet& net, Graph& graph) {
  const auto run = RunnerOfPasses(net, graph);
  run("PlaceConcats", true, [&](Graph&) { PlaceConcats(graph, net.options().optimize); });
  run("RemoveEmptyNodes", true, RemoveEmptyNodes);
  run("DelayUpdatesPastChecks", true, DelayUpdatesPastChecks);
  run("BundleLoops", net.options().optimize && !net.gpus().empty(), BundleLoops);
}

}  // namespace doppio
