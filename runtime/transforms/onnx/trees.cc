// Ensembles of decision trees, in both of ONNX's forms.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <set>

#include "doppio/runtime/transforms/onnx/classical.h"

namespace doppio::onnx {
namespace {

// In ONNX's numbering.
enum class Test : uint8_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember, kLeaf };

struct Decision {
  Test test = Test::kLeaf;
  double feature = 0;
  double threshold = 0;
  bool missing_is_true = false;
  size_t if_true = 0;
  size_t if_false = 0;
  std::map<double, double> values{};  // Of a leaf, by target.
};

struct Trees {
  std::vector<Decision> nodes{};
  std::vector<size_t> roots{};
};

// The nodes that can be reached, each before its children, and the leaves last.
std::vector<size_t> InWalkingOrder(const Trees& trees) {
  std::vector<size_t> order;
  std::vector<bool> is_seen(trees.nodes.size());
  std::vector<std::pair<size_t, bool>> visits;
  visits.reserve(trees.roots.size());
  for (const size_t root : trees.roots) visits.emplace_back(root, false);
  while (!visits.empty()) {
    const auto [id, is_over] = visits.back();
    visits.pop_back();
    Require(id < trees.nodes.size(), "a tree names a node that is not there");
    if (is_over) order.push_back(id);
    if (is_seen[id]) continue;
    is_seen[id] = true;
    visits.emplace_back(id, true);
    if (const Decision& node = trees.nodes[id]; node.test != Test::kLeaf)
      visits.insert(visits.end(), {{node.if_true, false}, {node.if_false, false}});
  }
  std::ranges::reverse(order);
  std::ranges::stable_partition(order,
                                [&](size_t id) { return trees.nodes[id].test != Test::kLeaf; });
  return order;
}

std::array<double, 2> RangeOf(const Decision& node) {
  constexpr double kEnd = std::numeric_limits<double>::infinity();
  switch (node.test) {
    case Test::kAtMost: return {-kEnd, node.threshold};
    case Test::kBelow: return {-kEnd, std::nextafter(node.threshold, -kEnd)};
    case Test::kAtLeast: return {node.threshold, kEnd};
    case Test::kAbove: return {std::nextafter(node.threshold, kEnd), kEnd};
    default: return {node.threshold, node.threshold};
  }
}

std::string EnsembleOf(Node& node, const Trees& trees, int64_t targets,
                       const std::string& aggregate) {
  const std::vector<size_t> order = InWalkingOrder(trees);
  Require(!order.empty() && targets > 0 && NumElements({targets, std::ssize(order)}) < INT32_MAX,
          "it has no trees or no targets, or too many");
  Reals places(trees.nodes.size());
  for (size_t i = 0; i < order.size(); ++i) places[order[i]] = static_cast<double>(i);
  const bool is_dense =
      std::ranges::any_of(trees.nodes, [](const Decision& leaf) { return leaf.values.size() > 1; });
  const int64_t width = is_dense ? targets : 1;
  Reals links;
  Reals ranges;
  Reals values;
  for (const size_t id : order) {
    const Decision& own = trees.nodes[id];
    std::ranges::copy(RangeOf(own), std::back_inserter(ranges));
    if (own.test != Test::kLeaf) {
      const bool is_negated = own.test == Test::kUnequal;
      const double yes = places[own.if_true];
      const double no = places[own.if_false];
      links.insert(links.end(), {own.feature, is_negated ? yes : no, is_negated ? no : yes,
                                 own.missing_is_true || is_negated ? yes : no});
      continue;
    }
    const double first = is_dense || own.values.empty() ? 0 : own.values.begin()->first;
    links.insert(links.end(), {first, places[id], places[id], places[id]});
    // Only the sum and the mean count what a leaf lacks.
    values.resize(values.size() + width, aggregate == "min" || aggregate == "max" ? NAN : 0);
    for (const auto& [target, value] : own.values) {
      Require(0 <= target && target < static_cast<double>(targets), "a leaf names the target ",
              target, " of ", targets);
      values.end()[static_cast<int64_t>(target - first) - width] = value;
    }
  }
  Reals roots;
  for (const size_t root : trees.roots) roots.push_back(places[root]);
  return node.Add("TreeEnsemble",
                  {node.input(0), ConstantOf(node, links, {std::ssize(order), 4}, DType::kInt32),
                   ConstantOf(node, ranges, {std::ssize(order), 2}, DType::kFloat64),
                   ConstantOf(node, roots, {std::ssize(roots)}, DType::kInt32),
                   ConstantOf(node, values, {std::ssize(values) / width, width}, DType::kFloat64)},
                  {{"targets", targets}, {"aggregate", aggregate}});
}

// Lists that have one length. The last is all zeros if it is not given.
template <size_t kCount>
std::array<Reals, kCount> Columns(Node& node, const std::string& prefix,
                                  const std::array<const char*, kCount>& names) {
  std::array<Reals, kCount> columns;
  for (size_t i = 0; i < kCount; ++i) {
    columns[i] = NumbersOf(node, prefix + names[i]);
    if (i + 1 == kCount && columns[i].empty()) columns[i].resize(columns[0].size());
    Require(columns[i].size() == columns[0].size(), '`', prefix, names[i], "` and `", prefix,
            names[0], "` differ in length");
  }
  return columns;
}

// The older form, in which a tree and a number name a node. `leaves` begins the leaves' attributes.
Trees ReadNumberedTrees(Node& node, const std::string& leaves) {
  NumbersOf(node, "nodes_hitrates");
  const auto [tree, number, feature, threshold, yes, no, missing] =
      Columns<7>(node, "nodes_",
                 {"treeids", "nodeids", "featureids", "values", "truenodeids", "falsenodeids",
                  "missing_value_tracks_true"});
  const Strings& modes = node.Get("nodes_modes", ArgumentKind::kStrings).as<Strings>();
  Require(modes.size() == tree.size(), "`nodes_modes` and `nodes_treeids` differ in length");
  std::map<std::pair<double, double>, size_t> places;
  Trees trees;
  std::set<double> seen;
  for (size_t i = 0; i < tree.size(); ++i) {
    places[{tree[i], number[i]}] = i;
    if (seen.insert(tree[i]).second) trees.roots.push_back(i);
  }
  const auto place = [&](double of_tree, double own) {
    const auto found = places.find({of_tree, own});
    Require(found != places.end(), "tree ", of_tree, " has no node ", own);
    return found->second;
  };
  const Strings tests = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                         "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  for (size_t i = 0; i < tree.size(); ++i) {
    const int64_t test = std::ranges::find(tests, modes[i]) - tests.begin();
    Require(test < std::ssize(tests) || modes[i] == "LEAF", "a node has the mode ",
            Quoted(modes[i]));
    trees.nodes.push_back(modes[i] == "LEAF"
                              ? Decision{}
                              : Decision{static_cast<Test>(test), feature[i], threshold[i],
                                         missing[i] != 0, place(tree[i], yes[i]),
                                         place(tree[i], no[i])});
  }
  const auto [of_tree, leaf, target, weight] =
      Columns<4>(node, leaves, {"treeids", "nodeids", "ids", "weights"});
  for (size_t i = 0; i < leaf.size(); ++i)
    trees.nodes[place(of_tree[i], leaf[i])].values[target[i]] += weight[i];
  return trees;
}

std::string PlusBase(Node& node, const std::string& sums, const Reals& base) {
  const std::string y = node.Add("Cast", {sums}, {{"to", "float32"}});
  return base.empty() ? y : node.Add("Add", {y, ConstantOf(node, base, {std::ssize(base)})});
}

void TreeEnsembleRegressor(Node& node) {
  const std::string aggregate =
      Lowercase(node.Choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"}));
  const std::string sums =
      EnsembleOf(node, ReadNumberedTrees(node, "target_"), node.Int("n_targets"),
                 aggregate == "average" ? "mean" : aggregate);
  node.Emit("Alias", {Transformed(node, PlusBase(node, sums, NumbersOf(node, "base_values")),
                                  PostTransform(node))});
}

// With two classes, exporters give the second one's score alone, under either number.
void TreeEnsembleClassifier(Node& node) {
  Trees trees = ReadNumberedTrees(node, "class_");
  const int64_t classes = CountClasses(node, "classlabels_int64s");
  const Reals ids = NumbersOf(node, "class_ids");
  Reals base = NumbersOf(node, "base_values");
  const std::string transform = PostTransform(node);
  const bool has_one_score =
      classes == 2 && std::ranges::adjacent_find(ids, std::not_equal_to()) == ids.end();
  if (has_one_score) {
    for (Decision& leaf : trees.nodes) {
      if (!leaf.values.empty()) leaf.values = {{0, leaf.values.begin()->second}};
    }
    if (base.size() == 2) base = {base[ids.empty() || ids[0] == 0 ? 0 : 1]};
  }
  std::string scores =
      PlusBase(node, EnsembleOf(node, trees, has_one_score ? 1 : classes, "sum"), base);
  if (has_one_score)
    scores = BothSides(
        node, scores,
        transform == "NONE" && std::ranges::none_of(NumbersOf(node, "class_weights"),
                                                    [](double weight) { return weight < 0; }));
  EmitClasses(node, "classlabels_int64s", scores, Transformed(node, scores, transform));
}

// The newer form. A test of membership becomes a chain of tests of equality.
void TreeEnsemble(Node& node) {
  NumbersOf(node, "nodes_hitrates");
  const auto [mode, feature, threshold, yes, no, yes_is_leaf, no_is_leaf, missing] =
      Columns<8>(node, "nodes_",
                 {"modes", "featureids", "splits", "truenodeids", "falsenodeids", "trueleafs",
                  "falseleafs", "missing_value_tracks_true"});
  const auto [target, weight] = Columns<2>(node, "leaf_", {"targetids", "weights"});
  const auto place = [branches = mode.size(), leaves = target.size()](double id, double is_leaf) {
    Require(0 <= id && id < static_cast<double>(is_leaf != 0 ? leaves : branches),
            "a tree names a node that is not there");
    return static_cast<size_t>(id) + (is_leaf != 0 ? branches : 0);
  };
  Trees trees;
  for (size_t i = 0; i < mode.size(); ++i) {
    Require(0 <= mode[i] && mode[i] <= static_cast<double>(Test::kMember), "a node has the mode ",
            mode[i]);
    trees.nodes.push_back({static_cast<Test>(static_cast<int>(mode[i])), feature[i], threshold[i],
                           missing[i] != 0, place(yes[i], yes_is_leaf[i]),
                           place(no[i], no_is_leaf[i])});
  }
  for (size_t i = 0; i < target.size(); ++i)
    trees.nodes.push_back({.values = {{target[i], weight[i]}}});
  const Reals members = NumbersOf(node, "membership_values");
  auto member = members.begin();
  for (size_t i = 0; i < mode.size(); ++i) {
    if (trees.nodes[i].test != Test::kMember) continue;
    trees.nodes[i].threshold = NAN;
    for (; member != members.end() && !std::isnan(*member); ++member) {
      const Decision copy = trees.nodes[i];
      trees.nodes.push_back(copy);
      trees.nodes[i].threshold = *member;
      trees.nodes[i].if_false = trees.nodes.size() - 1;
    }
    if (member != members.end()) ++member;
  }
  for (const double root : NumbersOf(node, "tree_roots")) trees.roots.push_back(place(root, 0));
  const auto named = [&](const char* name, int64_t fallback, const Strings& choices) {
    const int64_t number = node.Int(name, fallback);
    Require(0 <= number && number < std::ssize(choices), '`', name, "` is ", number,
            ", which is not supported");
    return choices[number];
  };
  const std::string sums =
      EnsembleOf(node, trees, node.Int("n_targets"),
                 named("aggregate_function", 1, {"mean", "sum", "min", "max"}));
  node.Emit(
      "CastLike",
      {Transformed(node, sums,
                   named("post_transform", 0, {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"})),
       node.input(0)});
}

}  // namespace

Translators TreeTranslators() {
  return {{"ai.onnx.ml.TreeEnsemble", 5, TreeEnsemble},
          {"ai.onnx.ml.TreeEnsembleClassifier", 1, TreeEnsembleClassifier},
          {"ai.onnx.ml.TreeEnsembleRegressor", 1, TreeEnsembleRegressor}};
}

}  // namespace doppio::onnx
