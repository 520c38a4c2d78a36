#include "doppio/runtime/executor/carrier.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "doppio/core/backend/evaluate.h"
#include "doppio/core/base/text.h"
#include "doppio/runtime/executor/declared_inputs.h"

namespace doppio {
namespace {

// What the pattern's star stands for in the name.
std::optional<std::string> StarIn(std::string_view pattern, std::string_view name) {
  const size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name ? std::optional("") : std::nullopt;
  if (name.size() + 1 < pattern.size() || !name.starts_with(pattern.substr(0, star)) ||
      !name.ends_with(pattern.substr(star + 1)))
    return std::nullopt;
  return std::string(name.substr(star, name.size() + 1 - pattern.size()));
}

// The one axis along which the shape has grown, or -1.
int GrownAxis(const Shape& before, const Shape& after) {
  int axis = -1;
  for (size_t d = 0; d < after.size() && after.size() == before.size(); ++d) {
    if (after[d] == before[d]) continue;
    if (axis >= 0 || after[d] < before[d]) return -1;
    axis = static_cast<int>(d);
  }
  return axis;
}

}  // namespace

Carries FindCarries(const Net& net, const Strings& patterns) {
  if (patterns.empty()) return {};
  std::set<std::string> written;
  std::set<std::string> fed;
  for (const Operator& op : Flatten(net).net.operators) {
    for (const std::string& name : op.inputs) {
      if (!written.contains(name)) fed.insert(name);
    }
    written.insert(op.outputs.begin(), op.outputs.end());
  }
  std::map<std::string, std::string> sources;
  for (const std::string& pattern : patterns) {
    const size_t equals = pattern.find('=');
    const std::string from = pattern.substr(0, equals);
    const std::string to = pattern.substr(equals + 1);
    const auto stars = std::ranges::count(from, '*');
    Require(equals != std::string::npos && stars <= 1 && stars == std::ranges::count(to, '*'),
            "state ", Quoted(pattern), ": write OUTPUT=INPUT, with one * in both or in neither");
    // A star finds only declared outputs, if there are any.
    const bool is_open = stars == 0 || net.external_outputs.empty();
    const size_t before = sources.size();
    for (const std::string& output :
         is_open ? written : std::set(net.external_outputs.begin(), net.external_outputs.end())) {
      const std::optional<std::string> star = StarIn(from, output);
      if (!star) continue;
      const std::string input = stars == 0 ? to : std::string(to).replace(to.find('*'), 1, *star);
      Require(fed.contains(input), "state ", Quoted(pattern), ": the net has no input ",
              Quoted(input), DidYouMean(input, {fed.begin(), fed.end()}));
      Require(sources.emplace(input, output).second, "state ", Quoted(pattern), ": ", Quoted(input),
              " is carried twice");
    }
    Require(sources.size() > before, "state ", Quoted(pattern), ": the net has no output ",
            Quoted(from), DidYouMean(from, {written.begin(), written.end()}));
  }
  Carries carries;
  for (const auto& [input, output] : sources) carries.emplace_back(output, input);
  return carries;
}

Carrier::Carrier(const CheckedNet& net, const Carries& carries) : net_(&net) {
  for (const auto& [output, input] : carries)
    slots_.push_back({net.FindBlob(output), net.FindBlob(input), input});
}

void Carrier::Lend(Session& session) {
  BlobTable& blobs = session.blobs();
  std::optional<DeclaredInputs> declared;
  for (Slot& slot : slots_) {
    Held& held = slot.held;
    slot.is_guessed = false;
    if (held.value.defined() && !blobs.is_overridden(slot.input)) {
      MakeRoom(held, session.queues());
      blobs.Override(slot.input, held.value);
      if (held.memory.defined()) blobs.Offer(slot.input, held.room, held.memory);
    } else if (blobs.Read(slot.input).empty()) {
      if (!declared) declared.emplace(*net_, blobs);
      blobs.Override(slot.input, declared->Zeros(slot.input, slot.is_guessed));
    }
    const Blob& given = blobs.Read(slot.input);
    slot.given = given.is_tensor() ? given.tensor().shape() : Shape();
    if (held.spare.defined() && held.spare.is_unique()) blobs.Pin(slot.output, held.spare);
  }
}

// The capacity doubles, so each element moves about once in all.
void Carrier::MakeRoom(Held& held, DeviceQueues& queues) {
  constexpr int64_t kFirstBytes = 1 << 20;
  constexpr int64_t kFirstCapacity = 1024;
  if (held.room.output == kNoBlob || held.memory.defined() || held.value.size() == 0) return;
  TensorSpec spec = held.value.spec();
  const int64_t length = spec.shape[held.room.axis];
  const auto slice_bytes = static_cast<int64_t>(spec.bytes()) / length;
  held.room.capacity = spec.shape[held.room.axis] =
      std::max(2 * length, std::min(kFirstCapacity, kFirstBytes / slice_bytes));
  const Tensor memory(spec, held.value.device());
  const Tensor start = memory.View(held.value.spec(), memory.strides());
  queues.Wait();
  CopyElements(held.value, start);
  held.memory = memory;
  held.value = start;
}

std::vector<Tensor> Carrier::Collect(Session& session) const {
  std::vector<Tensor> outputs;
  outputs.reserve(slots_.size());
  for (const Slot& slot : slots_) {
    const Blob& blob = session.blobs().Read(slot.output);
    if (!blob.is_tensor()) Fail("the state ", Quoted(net_->name(slot.output)), " is not a tensor");
    Tensor& output = outputs.emplace_back(blob.tensor());
    if (slot.is_guessed && output.shape() != slot.given) {
      Fail("the state ", Quoted(slot.name), " changes from ", slot.given, " to ", output.shape(),
           ", so its first size cannot be told; feed its first value");
    }
    if (!output.is_borrowed()) continue;
    output = Tensor(output.spec(), output.device());
    session.queues().Copy(blob.tensor(), output);
  }
  return outputs;
}

void Carrier::Keep(std::vector<Tensor> outputs) {
  for (size_t i = 0; i < slots_.size(); ++i) {
    Held& held = slots_[i].held;
    const Tensor& output = outputs[i];
    if (held.memory.defined() && output.raw_data() == held.memory.raw_data()) {
      held.value = output;
      continue;
    }
    const int axis = GrownAxis(slots_[i].given, output.shape());
    // It had the room, and did not use it.
    const bool cannot_append =
        held.cannot_append ||
        (held.memory.defined() && slots_[i].given == held.value.shape() && axis == held.room.axis &&
         output.shape()[axis] <= held.room.capacity);
    const bool appends = axis >= 0 && !cannot_append && output.quantization().axis < 0;
    const bool takes_turns = held.value.defined() && held.value.spec() == output.spec();
    held = {.value = output,
            .spare = takes_turns && !held.memory.defined() ? held.value : Tensor(),
            .room = appends ? Room{slots_[i].output, axis} : Room(),
            .cannot_append = cannot_append};
  }
}

void Carrier::Reset() {
  for (Slot& slot : slots_) slot.held = {};
}

void Carrier::Detach() {
  for (Slot& slot : slots_) slot.held.spare = slot.held.memory = {};
}

NamedTensors Carrier::tensors() const {
  NamedTensors tensors;
  for (const Slot& slot : slots_) {
    if (slot.held.value.defined()) tensors[slot.name] = slot.held.value;
  }
  return tensors;
}

State::State(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
State::State(const State& other) : impl_(std::make_unique<Impl>(other.impl())) {
  impl_->carrier.Detach();
}
State& State::operator=(const State& other) { return *this = State(other); }
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

State::Impl& State::impl() const {
  Require(impl_ != nullptr, "the State has been moved from");
  return *impl_;
}

void State::Reset() { impl().carrier.Reset(); }
NamedTensors State::tensors() const { return impl().carrier.tensors(); }

}  // namespace doppio
