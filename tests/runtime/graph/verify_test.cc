#include "doppio/runtime/graph/verify.h"

#include <functional>

#include "doppio/tests/support/errors.h"

namespace doppio::test {
namespace {

// Verifies two copies in a row, after `damage`. Values 0 to 2 are the blob and the copies.
void VerifyCopies(const std::function<void(Graph&)>& damage) {
  Graph graph;
  ValueId value =
      graph.AddRoot({.spec = {DType::kFloat32, {2, 3}}, .source = Value::Source::kBlob});
  for (int i = 0; i < 2; ++i) value = graph.AddCopy(value, graph.nodes);
  graph.outputs = {{.value = value}};
  damage(graph);
  Verify(graph);
}

TEST(Verify, FindsWhatAPassMayBreak) {
  VerifyCopies([](Graph&) {});
  const std::pair<std::function<void(Graph&)>, const char*> damages[] = {
      {[](Graph& g) { std::swap(g.nodes[0], g.nodes[1]); }, "read before it is written"},
      {[](Graph& g) { g.nodes.pop_back(); }, "read before it is written"},
      {[](Graph& g) { g.nodes[1].outputs = {1}; }, "written twice"},
      {[](Graph& g) { g.nodes[1].outputs = {0}; }, "not one to compute"},
      {[](Graph& g) { g.nodes[1].device = kCuda; }, "another device"},
      {[](Graph& g) { g.values[1].spec.shape[0] = 1; }, "does not fit the domain"},
      {[](Graph& g) { g.values[1].spec.dtype = DType::kInt8; }, "do not match its outputs"},
      {[](Graph& g) { g.nodes[1].inputs = {g.AddView(1, g.values[1].spec, {3, 1}, 1)}; },
       "outside its root"}};
  for (const auto& damage : damages) EXPECT_ERROR(VerifyCopies(damage.first), damage.second);
}

}  // namespace
}  // namespace doppio::test
