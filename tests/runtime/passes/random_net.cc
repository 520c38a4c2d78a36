// Operators are proposed at random, and join the net if they run alone in every scene.

#include "doppio/tests/runtime/passes/random_net.h"

#include <algorithm>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include "doppio/runtime/runner.h"
#include "doppio/tests/support/test_operators.h"

namespace doppio::test {
namespace {

struct Family {
  DTypeSet dtypes;
  Strings types;
};

const std::vector<Family> kUnary = {
    {kAllTypes, {"Copy", "Alias", "StopGradient"}},
    {kAllTypes, {"TestReverse", "TestReverseInPlace", "TestReverse", "TestDynamic"}},
    {kNumberTypes, {"Negative", "Abs", "Sign", "Sqr", "Relu"}},
    {kFloatTypes, {"Exp", "Log", "Sin", "Tanh", "Erf", "Sqrt", "Sigmoid", "Gelu", "Softplus"}},
    {kFloatTypes, {"Floor", "Round", "Reciprocal", "LeakyRelu", "HardSigmoid", "IsNaN"}},
    {kBoolType, {"Not"}},
    {kQuantizedTypes, {"Dequantize", "QuantizedRelu", "QuantizedRelu6"}}};
const std::vector<Family> kBinary = {{kNumberTypes, {"Add", "Sub", "Mul"}},
                                     {kNumberTypes, {"Add", "Max", "Min", "Sum"}},
                                     {kFloatTypes, {"Div", "Mul", "Pow", "Mean"}},
                                     {kUnquantizedTypes, {"EQ", "NE", "LT", "LE", "GT", "GE"}},
                                     {kBoolType, {"And", "Or", "Xor"}},
                                     {kIntegerTypes, {"BitwiseAnd", "BitwiseOr", "BitwiseXor"}},
                                     {kQuantizedTypes, {"QuantizedAdd", "QuantizedAddRelu"}}};
const Strings kOverAxes = {"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2"};
const Strings kOverEnds = {"SumElements", "SumSqrElements", "ReduceFrontSum", "ReduceBackMax"};
const Strings kAlongAnAxis = {"TestConcat", "TestFlatten", "TestFlip",
                              "TestUnzip",  "TestRepeat",  "TestDerived"};
const Strings kFills = {"ConstantFill", "UniformFill", "UniformIntFill", "GaussianFill"};

bool IsReduction(const std::string& type) {
  return type.find("Reduce") != std::string::npos || type.ends_with("Elements");
}

class Generator {
 public:
  Generator(uint64_t seed, bool mix_devices) : dice_(seed), mix_devices_(mix_devices) {}

  RandomNet Generate() && {
    std::string x = FirstFeed();
    for (const int64_t length = dice_.Between(1, dice_.Percent(5) ? 80 : 16);
         std::ssize(made_.net.operators) < length;) {
      Propose(x);
      x = dice_.Percent(60) && !latest_.empty() ? latest_ : dice_.Pick(blobs_).first;
    }
    if (dice_.Percent(10)) return std::move(made_);  // Every blob is kept.
    for (const auto& [name, specs] : blobs_) {
      if (name == latest_ || made_.sums.contains(name) || dice_.Percent(20)) {
        made_.net.external_outputs.push_back(name);
      }
    }
    return std::move(made_);
  }

 private:
  void Propose(const std::string& x) {
    const int64_t roll = dice_.Below(120);
    if (roll < 20) return AddUnary(x);
    if (roll < 44) return AddBinary(x);
    if (roll < 50) return AddWhere(x);
    if (roll < 58) return AddConversion(x);
    if (roll < 64) return AddMask(x);
    if (roll < 77) return AddView(x);
    if (roll < 87) return AddReduction(x);
    if (roll < 92) return AddFill(x);
    if (roll < 94) return AddIntegerDivision(x);
    if (roll < 95) return AddComputedShape();
    if (roll < 115) return AddComposite(x);
    AddDuplicate();
  }

  const TensorSpec& spec(const std::string& name) const { return blobs_.at(name)[0]; }
  std::string NewName() { return StrCat('v', names_++); }

  std::string Feed(Specs specs, DType dtype) {
    const Quantization quantization = {{dice_.Pick({0.1F, 0.5F})}, {dice_.Pick({0, 3, 100})}};
    for (TensorSpec& one : specs) {
      one = {dtype, one.shape, kQuantizedTypes.contains(dtype) ? quantization : Quantization{}};
    }
    const std::string name = NewName();
    blobs_[name] = made_.feeds[name] = specs;
    return name;
  }

  std::string FirstFeed() {
    Specs specs;
    const int64_t budget = dice_.Percent(8) ? kMostElements : dice_.Pick({30, 300, 3000});
    const int64_t rank = dice_.Pick({0, 1, 2, 2, 2, 3, 3, 4, 5});
    int64_t size = 1;
    for (int64_t d = 0, room = budget; d < rank; ++d, room /= std::max<int64_t>(size, 1)) {
      if (!dice_.Percent(30)) size = dice_.Pick({1, 2, 3, 4, 7, 8, 16, 17, 33, 64, 130, 256});
      size = d + 1 == rank && dice_.Percent(50) ? room : std::min(size, room);
      if (dice_.Percent(2)) size = 0;
      const int64_t place = dice_.Below(d + 1);
      const int64_t other = dice_.Percent(60) ? size : dice_.Between(size > 8 ? 1 : 0, size);
      specs[0].shape.insert(specs[0].shape.begin() + place, size);
      specs[1].shape.insert(specs[1].shape.begin() + place, other);
    }
    return Feed(specs, dice_.Percent(40) ? DType::kFloat32 : dice_.Pick(kAllTypes.members()));
  }

  // A feed with dimensions [begin, end) of x, some of them as ones.
  std::string PartOf(const std::string& x, DType dtype, int64_t begin, int64_t end) {
    Specs specs;
    for (int64_t d = begin; d < end; ++d) {
      const bool is_one = dice_.Percent(25);
      const int64_t stretched = dice_.Pick({1, 1, 3});
      for (int scene = 0; scene < kScenes; ++scene) {
        const int64_t size = blobs_.at(x)[scene].shape[d];
        specs[scene].shape.push_back(is_one ? 1 : size == 1 ? stretched : size);
      }
    }
    const bool fits = std::max(specs[0].size(), specs[1].size()) <= kMostElements;
    return fits ? Feed(specs, dtype) : PartOf(x, dtype, begin, end);
  }

  // A blob of this dtype that may well broadcast against x.
  std::string Partner(const std::string& x, DType dtype) {
    Strings fitting;
    for (const auto& [name, specs] : blobs_) {
      if (specs[0].dtype == dtype) fitting.push_back(name);
    }
    if (!fitting.empty() && dice_.Percent(70)) return dice_.Pick(fitting);
    const int rank = spec(x).rank();
    return PartOf(x, dtype, dice_.Percent(60) ? 0 : dice_.Between(0, rank), rank);
  }

  std::string TypeFor(const std::string& x, const std::vector<Family>& families) {
    while (true) {
      const Family family = dice_.Pick(families);
      if (family.dtypes.contains(spec(x).dtype)) return dice_.Pick(family.types);
    }
  }

  // With one of the three kinds of broadcast.
  void AddBroadcasting(const std::string& type, const std::string& x) {
    const DType dtype = spec(x).dtype;
    Operator op = {.type = type, .inputs = {x}};
    if (type.starts_with("Quantized")) op.arguments = {{"Y_scale", 0.3F}, {"Y_zero_point", 5}};
    const bool is_list = type == "Sum" || type == "Max" || type == "Min" || type == "Mean";
    if (is_list || dice_.Percent(70)) {
      for (int64_t more = is_list ? dice_.Below(5) : 1; more > 0; --more) {
        op.inputs.push_back(Partner(x, dtype));
      }
    } else {
      const int64_t axis = dice_.Between(0, spec(x).rank());
      op.inputs.push_back(PartOf(x, dtype, axis, dice_.Between(axis, spec(x).rank())));
      const bool as_caffe2 = dice_.Percent(50);
      op.arguments[as_caffe2 ? "axis" : "align_axis"] = axis;
      if (as_caffe2) op.arguments["broadcast"] = 1;
    }
    if (dice_.Percent(25)) std::ranges::reverse(op.inputs);
    Add(op);
  }

  void AddUnary(const std::string& x) { Add({TypeFor(x, kUnary), {x}}); }
  void AddBinary(const std::string& x) { AddBroadcasting(TypeFor(x, kBinary), x); }

  void AddWhere(const std::string& x) {
    Strings inputs = {Partner(x, DType::kBool), x, Partner(x, spec(x).dtype)};
    if (dice_.Percent(50)) std::swap(inputs[1], inputs[2]);
    Add({"Where", inputs});
  }

  void AddConversion(const std::string& x) {
    const bool quantizes = kFloatTypes.contains(spec(x).dtype) && dice_.Percent(30);
    const std::string to(Name(dice_.Pick((quantizes ? kQuantizedTypes : kPlainTypes).members())));
    if (!quantizes) return void(Add({"Cast", {x}, {}, {{"to", to}}}));
    Operator op = {"Quantize", {x}, {}, {{"dtype", to}, {"Y_scale", 0.25F}, {"Y_zero_point", 7}}};
    if (spec(x).rank() > 0 && dice_.Percent(40)) {
      const int64_t axis = dice_.Below(spec(x).rank());
      Floats scales(std::min<int64_t>(spec(x).shape[axis], 64));
      for (float& scale : scales) scale = dice_.Pick({0.1F, 0.25F, 2.0F});
      op.arguments["axis"] = axis;
      op.arguments["Y_scale"] = scales;
    }
    Add(op);
  }

  void AddMask(const std::string& x) {
    Add({dice_.Pick({"Triu", "Tril"}), {x}, {}, {{"k", dice_.Pick({0, 0, 1, -1, 5, -20, 999})}}});
  }

  void AddView(const std::string& x) {
    const int rank = spec(x).rank();
    if (rank == 0 || dice_.Percent(60)) {
      return void(Add({"Transpose", {x}, {}, {{"axes", dice_.Permutation(rank)}}}));
    }
    const int64_t axis = dice_.Below(rank);
    const int64_t size = spec(x).shape[axis];
    Operator op = {"Split", {x}, {}, {{"axis", axis}}};
    const int64_t first = dice_.Between(0, size);
    if (dice_.Percent(50)) op.arguments["split"] = Ints{first, size - first};
    if (size == 2 && dice_.Percent(50)) op.arguments["add_axis"] = 1;
    Add(op, 2);
  }

  void AddComposite(const std::string& x) {
    const std::string type = dice_.Percent(40) ? kAlongAnAxis[0] : dice_.Pick(kAlongAnAxis);
    Operator op = {type, {x}, {}, {{"axis", dice_.Below(std::max(spec(x).rank(), 1))}}};
    for (const auto& [name, specs] : blobs_) {
      const bool may_fit = specs[0].dtype == spec(x).dtype && specs[0].rank() == spec(x).rank();
      if (type != kAlongAnAxis[0] || !may_fit || !dice_.Percent(40)) continue;
      op.inputs.insert(op.inputs.begin() + dice_.Between(0, std::ssize(op.inputs)), name);
    }
    Add(op);
  }

  void AddReduction(const std::string& x) {
    if (dice_.Percent(30)) return AddBroadcasting("SumReduceLike", x);
    if (dice_.Percent(25)) return void(Add({dice_.Pick(kOverEnds), {x}}));
    Ints axes = dice_.Permutation(spec(x).rank());
    axes.resize(dice_.Between(0, std::ssize(axes)));
    Add({dice_.Pick(kOverAxes), {x}, {}, {{"axes", axes}, {"keepdims", dice_.Percent(70)}}});
  }

  void AddFill(const std::string& x) {
    const std::string dtype(Name(spec(x).dtype));
    Operator op = {dice_.Percent(60) ? kFills[0] : dice_.Pick(kFills), {x}, {}, {{"dtype", dtype}}};
    if (op.type == kFills[0]) op.arguments["value"] = dice_.Pick({0, 1, 3});
    if (dice_.Percent(30)) {
      Ints values(dice_.Percent(50) || spec(x).rank() == 0 ? 1 : spec(x).shape.back() % 20);
      for (int64_t& value : values) value = dice_.Below(2);
      op = {"GivenTensorFill"};
      op.arguments = {{"dtype", dtype}, {"values", values}, {"shape", Ints{std::ssize(values)}}};
    }
    op.random_seed = dice_.Below(2);
    Add(op);
  }

  // By an odd number, which is never zero.
  void AddIntegerDivision(const std::string& x) {
    if (!kIntegerTypes.contains(spec(x).dtype)) return;
    const Arguments one = {{"dtype", std::string(Name(spec(x).dtype))}, {"value", 1}};
    const std::string y = Partner(x, spec(x).dtype);
    if (Add({"ConstantFill", {}, {}, one}) && Add({"BitwiseOr", {y, latest_}})) {
      Add({"Div", {x, latest_}});
    }
  }

  // A shape that is always [1], which only a run can tell. The net is compiled in two parts.
  void AddComputedShape() {
    const TensorSpec one = {DType::kFloat32, {1}};
    Add({"Clip", {Feed({one, one}, DType::kInt32)}, {}, {{"min", 1}, {"max", 1}}});
    Append({"ConstantFill", {latest_}, {NewName()}, {{"input_as_shape", 1}}}, {{one, one}});
  }

  void AddDuplicate() {
    if (made_.net.operators.empty()) return;
    const Operator op = dice_.Pick(made_.net.operators);
    // Other values may have taken the names of these two's inputs.
    if (op.type == "Div" || op.arguments.contains("input_as_shape")) return;
    Add(op, op.outputs.size());
  }

  // The specs of the outputs, or nothing if the operator does not take these inputs.
  std::optional<std::vector<Specs>> Infer(const Operator& op) const {
    static constexpr int64_t kNonzero = 0x0101010101010101;
    std::vector<Specs> outputs(op.outputs.size());
    try {
      Runner runner({.operators = {op}}, {.device = kCpu, .threads = 1, .optimize = false});
      for (int scene = 0; scene < kScenes; ++scene) {
        Workspace workspace;
        for (const std::string& name : op.inputs) {
          const TensorSpec& input = blobs_.at(name)[scene];
          workspace.Feed(name, Tensor::Borrow(&kNonzero, input, kCpu, Strides(input.rank())));
        }
        if (MayBeHuge(op, scene)) return std::nullopt;
        runner.Run(workspace);
        for (size_t i = 0; i < outputs.size(); ++i) {
          outputs[i][scene] = workspace.Fetch(op.outputs[i]).spec();
          if (outputs[i][scene].size() > kMostElements) return std::nullopt;
        }
      }
    } catch (const Error&) {
      return std::nullopt;
    }
    return outputs;
  }

  bool MayBeHuge(const Operator& op, int scene) const {
    if (op.arguments.contains("axis") || op.arguments.contains("align_axis")) return false;
    Shape common;
    for (const std::string& name : op.inputs) {
      common = BroadcastShapes(common, blobs_.at(name)[scene].shape);
    }
    return NumElements(common) > kMostElements;
  }

  // A new name, an input's, that of a feed which it can stand for in the next run, or any other.
  std::string OutputName(const Operator& op, const Specs& specs) {
    const int64_t roll = dice_.Below(100);
    Strings names;
    if (roll < 20) names = op.inputs;
    for (const auto& [name, fed] : made_.feeds) {
      if (roll >= 20 && roll < 35 && fed == specs) names.push_back(name);
    }
    if (roll >= 90) names = {dice_.Pick(blobs_).first};
    std::erase_if(names, [&](const std::string& name) { return made_.sums.contains(name); });
    return names.empty() ? NewName() : dice_.Pick(names);
  }

  bool Add(Operator op, size_t num_outputs = 1) {
    op.outputs.clear();
    while (op.outputs.size() < num_outputs) op.outputs.push_back(NewName());
    const std::optional<std::vector<Specs>> outputs = Infer(op);
    if (!outputs) return false;
    if (IsReduction(op.type) && kFloatTypes.contains(spec(op.inputs[0]).dtype)) {
      made_.sums.insert(op.outputs[0]);
    } else {
      Operator renamed = op;
      for (size_t i = 0; i < num_outputs; ++i) renamed.outputs[i] = OutputName(op, (*outputs)[i]);
      if (Infer(renamed)) op = renamed;
    }
    Append(op, *outputs);
    return true;
  }

  void Append(Operator op, const std::vector<Specs>& outputs) {
    const Device device = dice_.Percent(60) ? kCuda : kCpu;
    if (mix_devices_) op.device = device;
    for (size_t i = 0; i < outputs.size(); ++i) blobs_[op.outputs[i]] = outputs[i];
    latest_ = dice_.Pick(op.outputs);
    made_.net.operators.push_back(std::move(op));
  }

  Dice dice_;
  const bool mix_devices_;
  RandomNet made_;
  std::map<std::string, Specs> blobs_;
  std::string latest_;
  int names_ = 0;
};

void PrintNames(std::ostream& out, const Strings& names) {
  for (const std::string& name : names) out << name << ' ';
}

}  // namespace

RandomNet MakeRandomNet(uint64_t seed, bool mix_devices) {
  RegisterTestOperators();
  return Generator(seed, mix_devices).Generate();
}

std::set<std::string> RandomOperatorTypes() {
  std::set<std::string> types = {
      "Where", "Cast",          "Quantize",        "Triu",     "Tril", "Split",
      "Clip",  "SumReduceLike", "GivenTensorFill", "Transpose"};
  for (const Strings& list : {kOverAxes, kOverEnds, kAlongAnAxis, kFills})
    types.insert(list.begin(), list.end());
  for (const std::vector<Family>& families : {kUnary, kBinary}) {
    for (const Family& family : families) types.insert(family.types.begin(), family.types.end());
  }
  return types;
}

std::ostream& operator<<(std::ostream& out, const RandomNet& random) {
  for (const auto& [name, specs] : random.feeds) {
    out << "feed " << name << ": " << specs[0] << ", then " << specs[1] << '\n';
  }
  for (const Operator& op : random.net.operators) {
    PrintNames(out, op.outputs);
    out << "= " << op.type << "( ";
    PrintNames(out, op.inputs);
    out << ')';
    for (const auto& [name, value] : op.arguments) out << ' ' << name << '=' << value;
    out << (op.device ? StrCat(" on ", *op.device) : "") << '\n';
  }
  out << "outputs: ";
  PrintNames(out, random.net.external_outputs);
  return out << '\n';
}

}  // namespace doppio::test
