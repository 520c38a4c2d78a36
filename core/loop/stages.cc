#include "doppio/core/loop/stages.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "doppio/core/base/integers.h"

namespace doppio {
namespace {

constexpr int64_t kTemporaryAlignment = 256;

class Splitter {
 public:
  Splitter(const LoopNest& nest, const Shape& box, Cuts cuts)
      : nest_(nest),
        whole_{0, ContiguousStrides(nest.sizes)},
        last_phase_(LastPhase(nest)),
        cuts_(cuts) {
    nest_.sizes = box;
    all_ = nest_.AxesOf(whole_.steps);
    extents_ = Extents(nest_);
    phases_ = Phases(nest_.program);
    homes_.assign(code().size(), kNowhere);
    is_stored_.resize(nest.outputs.size());
    stages_.num_inputs = static_cast<int>(nest.inputs.size());
    stages_.num_outputs = static_cast<int>(nest.outputs.size());
    operands_ = nest.inputs;
    operands_.insert(operands_.end(), nest.outputs.begin(), nest.outputs.end());
  }

  Stages Split() && {
    std::vector<Roots> planned = PlanCuts();
    // The outputs that no stage has stored by then come last.
    for (const bool per_row : {true, false}) {
      Roots& roots = planned.emplace_back();
      for (size_t i = 0; i < nest_.outputs.size(); ++i) {
        if (nest_.IsOnePerRow(nest_.outputs[i]) == per_row) roots.push_back(result(i));
      }
    }
    for (size_t i = 0; i + 2 < planned.size(); ++i)
      AddStage(planned[i], std::span(planned).subspan(i + 1));
    for (const bool per_row : {true, false}) AddLastStage(per_row);
    return std::move(stages_);
  }

 private:
  static constexpr int kNowhere = -1;
  using Roots = std::vector<int32_t>;
  using Stores = std::vector<std::pair<int32_t, int>>;  // An instruction, and its operand.

  const std::vector<Instruction>& code() const { return nest_.program.code; }
  int32_t result(size_t output) const { return nest_.program.results[output]; }
  bool IsComputed(int32_t i) const { return code()[i].args[0] >= 0; }
  AxisSet DomainOf(int32_t i) const { return extents_[i] | (code()[i].reduces() ? nest_.row : 0); }

  // Whether `user` must find its operand in memory.
  bool IsCut(int32_t operand, int32_t user) const {
    if (cuts_ == Cuts::kBetweenPhases) {
      return phases_[operand] > 0 && (extents_[operand] & nest_.row) == 0 &&
             ((DomainOf(user) & nest_.row) != 0 || phases_[user] > phases_[operand]);
    }
    if (code()[user].is_indexed()) return code()[operand].primitive != Primitive::kLoad;
    return IsComputed(operand) && extents_[operand] != 0 && extents_[operand] != DomainOf(user);
  }

  // What each stage is there to store, in order.
  std::vector<Roots> PlanCuts() const {
    const bool by_phase = cuts_ == Cuts::kBetweenPhases;
    const auto size = static_cast<int32_t>(code().size());
    std::vector<bool> is_cut(size);
    const auto stands_alone = [&](int32_t i) {
      return !by_phase && (code()[i].reduces() || code()[i].is_indexed());
    };
    for (int32_t i = 0; i < size; ++i) {
      is_cut[i] = stands_alone(i);
      for (const int32_t operand : code()[i].operands())
        is_cut[operand] = is_cut[operand] || IsCut(operand, i);
    }
    for (const int32_t i : nest_.program.results) {
      if (by_phase && phases_[i] > 0 && (extents_[i] & nest_.row) == 0) is_cut[i] = true;
    }

    std::vector<int> levels(size);
    std::map<std::tuple<int, AxisSet, int32_t>, Roots> stages;
    for (int32_t i = 0; i < size; ++i) {
      for (const int32_t operand : code()[i].operands())
        levels[i] = std::max(levels[i], levels[operand] + (is_cut[operand] ? 1 : 0));
      if (!is_cut[i]) continue;
      stages[by_phase ? std::tuple(phases_[i], AxisSet{0}, 0)
                      : std::tuple(levels[i], DomainOf(i), stands_alone(i) ? i + 1 : 0)]
          .push_back(i);
    }
    std::vector<Roots> planned;
    planned.reserve(stages.size() + 2);
    for (auto& [key, roots] : stages) planned.push_back(std::move(roots));
    return planned;
  }

  // The instructions that the roots need, but none behind one at which it `stops`.
  template <class Stops>
  std::vector<bool> Reach(const Roots& roots, const Stops& stops) const {
    std::vector<bool> reached(code().size());
    for (const int32_t root : roots) reached[root] = true;
    for (auto i = static_cast<int32_t>(code().size()); i-- > 0;) {
      if (!reached[i] || homes_[i] != kNowhere || stops(i)) continue;
      for (const int32_t operand : code()[i].operands()) reached[operand] = true;
    }
    return reached;
  }
  std::vector<bool> Reach(const Roots& roots) const {
    return Reach(roots, [](int32_t) { return false; });
  }

  void AddStage(const Roots& roots, std::span<const Roots> later) {
    const std::vector<bool> own = Reach(roots);
    const auto computes = [&](int32_t i) { return own[i] && homes_[i] == kNowhere; };
    Roots wanted;
    for (const Roots& others : later) wanted.insert(wanted.end(), others.begin(), others.end());
    const std::vector<bool> is_wanted = Reach(wanted, computes);
    AxisSet domain = 0;
    for (int32_t i = 0; i < std::ssize(own); ++i) domain |= computes(i) ? DomainOf(i) : 0;
    const bool is_last = later.size() == 2 && std::ranges::all_of(later.back(), [&](int32_t i) {
                           return computes(i) && IsComputed(i) && extents_[i] == all_ &&
                                  std::ranges::count(later.back(), i) == 1;
                         });

    Stores stores;
    for (int32_t i = 0; i < std::ssize(own); ++i) {
      const bool is_root = std::ranges::count(roots, i) > 0;
      if (!computes(i) || (!is_root && (!IsComputed(i) || extents_[i] != domain))) continue;
      if (const int output = TakeOutput(i, is_last); output != kNowhere) {
        stores.emplace_back(i, output);
      } else if (is_root || (is_wanted[i] && cuts_ == Cuts::kPlainAndShared)) {
        stores.emplace_back(i, AddTemporary(i));
      }
    }
    Write(stores, domain);
  }

  // An output that can hold the value from now on. One that may lie over an input must wait.
  int TakeOutput(int32_t value, bool is_last_stage) {
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      const Access& output = nest_.outputs[i];
      if (result(i) != value || nest_.AxesOf(output.strides) != extents_[value]) continue;
      if (!is_last_stage && !nest_.IsOnePerRow(output) && phases_[value] == last_phase_) continue;
      is_stored_[i] = true;
      return stages_.num_inputs + static_cast<int>(i);
    }
    return kNowhere;
  }

  int AddTemporary(int32_t value) {
    Access& access =
        operands_.emplace_back(Access{code()[value].dtype, Strides(nest_.sizes.size())});
    int64_t size = 1;
    for (size_t d = nest_.sizes.size(); d-- > 0;) {
      if ((extents_[value] & AxisBit(d)) != 0)
        access.strides[d] = std::exchange(size, size * nest_.sizes[d]);
    }
    stages_.temporary_offsets.push_back(stages_.temporary_bytes);
    stages_.temporary_bytes +=
        RoundUp(size * static_cast<int64_t>(SizeOf(access.dtype)), kTemporaryAlignment);
    return static_cast<int>(operands_.size()) - 1;
  }

  void AddLastStage(bool per_row) {
    Stores stores;
    for (size_t i = 0; i < nest_.outputs.size(); ++i) {
      if (!is_stored_[i] && nest_.IsOnePerRow(nest_.outputs[i]) == per_row)
        stores.emplace_back(result(i), stages_.num_inputs + i);
    }
    if (!stores.empty()) Write(stores, per_row ? all_ & ~nest_.row : all_);
  }

  void Write(const Stores& stores, AxisSet domain) {
    Stages::Stage stage;
    LoopNest& nest = stage.nest;
    Roots roots;
    for (const auto& [value, operand] : stores) roots.push_back(value);
    const std::vector<bool> needed = Reach(roots);
    std::vector<int32_t> renamed(code().size());
    for (size_t i = 0; i < code().size(); ++i) {
      if (!needed[i]) continue;
      Instruction instruction = code()[i];
      if (homes_[i] != kNowhere)
        instruction = {.primitive = Primitive::kLoad,
                       .dtype = instruction.dtype,
                       .immediate = static_cast<uint64_t>(homes_[i])};
      for (int32_t& operand : instruction.operands()) operand = renamed[operand];
      if (instruction.reads_input()) {
        nest.inputs.push_back(operands_[stage.inputs.emplace_back(instruction.immediate)]);
        instruction.immediate = nest.inputs.size() - 1;
      } else if (instruction.reads_affine()) {
        nest.affines.push_back(nest_.affines[stage.affines.emplace_back(instruction.immediate)]);
        instruction.immediate = nest.affines.size() - 1;
      }
      if (instruction.reduces()) nest.row = nest_.row;
      renamed[i] = static_cast<int32_t>(nest.program.code.size());
      nest.program.code.push_back(instruction);
    }
    for (const auto& [value, operand] : stores) {
      nest.program.results.push_back(renamed[value]);
      nest.outputs.push_back(operands_[stage.outputs.emplace_back(operand)]);
      homes_[value] = operand;
    }
    Require(std::max(stage.inputs.size(), stage.outputs.size()) <= Stages::kMostOperands,
            "an expression with indexed loads may use at most ", Stages::kMostOperands, " tensors");

    for (size_t d = 0; d < nest_.sizes.size(); ++d)
      nest.sizes.push_back((domain & AxisBit(d)) != 0 ? nest_.sizes[d] : 1);
    // Dimensions merge only where they would in the whole nest, so the box changes no sum's order.
    if (nest.row != 0) nest.affines.push_back(whole_);
    nest = Collapse(std::move(nest));
    nest.affines.resize(stage.affines.size());
    stages_.list.push_back(std::move(stage));
  }

  LoopNest nest_;
  const Affine whole_;
  const int last_phase_;
  const Cuts cuts_;
  AxisSet all_;
  std::vector<AxisSet> extents_;
  std::vector<int> phases_;
  std::vector<Access> operands_;
  std::vector<int> homes_;       // The operand that holds each instruction's value.
  std::vector<bool> is_stored_;  // By output.
  Stages stages_;
};

// Gives a stage the scratch memory after the temporaries.
class StageResources final : public KernelResources {
 public:
  explicit StageResources(KernelResources& whole) : whole_(whole) {}

  Device device() const override { return whole_.device(); }
  int threads() const override { return whole_.threads(); }
  void ReserveScratch(size_t bytes) override { scratch_bytes = std::max(scratch_bytes, bytes); }
  void ReserveCounters(size_t count) override { counters = std::max(counters, count); }

  size_t scratch_bytes = 0;
  size_t counters = 0;

 private:
  KernelResources& whole_;
};

}  // namespace

Stages SplitIntoStages(const LoopNest& nest, const Shape& box, Cuts cuts) {
  return Splitter(nest, box, cuts).Split();
}

Kernel ChainStages(Stages stages, KernelResources& resources,
                   const std::function<Kernel(const LoopNest&, KernelResources&)>& prepare) {
  StageResources own(resources);
  std::vector<Kernel> kernels;
  kernels.reserve(stages.list.size());
  for (Stages::Stage& stage : stages.list)
    kernels.push_back(prepare(std::exchange(stage.nest, {}), own));
  resources.ReserveScratch(stages.temporary_bytes + own.scratch_bytes);
  resources.ReserveCounters(own.counters);

  return [stages = std::move(stages), kernels = std::move(kernels)](const KernelCall& call) {
    std::array<void*, Stages::kMostOperands> inputs;
    std::array<void*, Stages::kMostOperands> outputs;
    const KernelCall inner = {inputs.data(),
                              outputs.data(),
                              static_cast<std::byte*>(call.scratch) + stages.temporary_bytes,
                              call.counters,
                              call.status,
                              call.stream};
    const auto address = [&](int operand) { return stages.AddressOf(operand, call); };
    for (size_t i = 0; i < kernels.size(); ++i) {
      std::ranges::transform(stages.list[i].inputs, inputs.begin(), address);
      std::ranges::transform(stages.list[i].outputs, outputs.begin(), address);
      kernels[i](inner);
    }
  };
}

}  // namespace doppio
