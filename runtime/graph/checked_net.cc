#include "doppio/runtime/graph/checked_net.h"

#include <algorithm>
#include <new>
#include <set>
#include <unordered_set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/graph/check_operator.h"

namespace doppio {
namespace {

constexpr size_t kMostLinesShown = 20;

// `hidden` more lines were left out.
[[noreturn]] void FailWithLines(Strings lines, size_t hidden) {
  if (hidden > 0) lines.push_back(StrCat("and ", hidden, " more"));
  Fail(Join(lines, "\n"));
}

std::string BlobList(const Strings& names, std::span<const TensorSpec> specs) {
  constexpr size_t kMostBlobsShown = 12;
  Strings parts;
  for (size_t i = 0; i < std::min(names.size(), kMostBlobsShown); ++i) {
    const bool has_spec = i < specs.size() && specs[i] != NotATensor();
    parts.push_back(Quoted(names[i]) + (has_spec ? StrCat(' ', specs[i]) : ""));
  }
  if (names.size() > parts.size()) parts.emplace_back("...");
  return Join(parts, ", ");
}

std::string WhyUnknown(const std::string& type) {
  if (type.empty()) return "it has no `type`";
  return UnknownOperator(type);
}

}  // namespace

CheckedNet::CheckedNet(Net net, Options options)
    : flat_(Flatten(std::move(net))), options_(std::move(options)) {
  constexpr int kMaxThreads = 1024;
  Require(options_.threads >= 0 && options_.threads <= kMaxThreads, "cannot run on ",
          options_.threads, " threads; give 1 to ", kMaxThreads, ", or 0 for the default");
  CheckOperators();
  TraceBlobs();
  FindOutputs();
  FindStateEnd();
}

void CheckedNet::CheckOperators() {
  Strings unknown;
  Strings faults;
  size_t hidden = 0;
  std::set<std::string> reported;
  for (const Operator& def : net_.operators) {
    CheckedOperator& op = operators_.emplace_back();
    op.def = &def;
    op.index = size() - 1;
    op.schema = IsInternal(def.type) ? nullptr : FindSchema(def);
    op.jump = flat_.origins[op.index].jump;
    if (op.jump) continue;
    if (op.schema == nullptr) {
      if (reported.insert(def.type).second)
        unknown.push_back(Message(op.index, {}, WhyUnknown(def.type)));
      continue;
    }
    try {
      CheckAgainstSchema(def, *op.schema);
      WarnOnce(op.index, Place(op, net_, options_));
      if (op.device.is_cpu() || std::ranges::count(gpus_, op.device) > 0) continue;
      gpus_.push_back(op.device);
      const std::string why = WhyUnavailable(op.device);
      Require(why.empty(), "it needs the GPU ", op.device, ": ", why,
              ". To run the net on the CPU, use --device=cpu");
    } catch (const Error& error) {
      if (faults.size() == kMostLinesShown)
        ++hidden;
      else
        faults.push_back(Message(op.index, {}, error.what()));
    }
  }
  if (!unknown.empty())
    unknown.emplace_back("--list_ops shows the known operators; --plugins adds more");
  faults.insert(faults.begin(), unknown.begin(), unknown.end());
  if (!faults.empty()) FailWithLines(faults, hidden);
}

BlobId CheckedNet::Intern(const std::string& name) {
  const auto [entry, is_new] = blob_ids_.emplace(name, num_blobs());
  if (is_new) {
    blob_names_->push_back(name);
    first_writer_.push_back(-1);
    first_reader_.push_back(-1);
    last_reader_.push_back(-1);
  }
  return entry->second;
}

// Between two jumps the last reader of each value is exact. A value that is still there at a jump
// lives on if any stretch reads its blob before writing it. A Load that may write any blob, or
// none, is like a branch.
void CheckedNet::TraceBlobs() {
  struct Writer {
    BlobId blob;
    int op;
    size_t output;
  };
  std::unordered_map<BlobId, Writer> latest;
  std::vector<Writer> at_jumps;
  std::unordered_set<BlobId> read_across_jumps;
  bool has_jumps = false;
  bool follows_open_load = false;
  const auto end_stretch = [&] {
    for (const auto& [blob, writer] : std::exchange(latest, {})) at_jumps.push_back(writer);
  };
  for (CheckedOperator& op : operators_) {
    const bool needs_inputs =
        !follows_open_load && (!op.jump || op.jump->when != Jump::When::kInputExists);
    const bool is_open_load = WritesAnyBlob(*op.def);
    for (const std::string& name : op.def->inputs) {
      const BlobId blob = op.inputs.emplace_back(Intern(name));
      if (needs_inputs && !is_written(blob) && first_reader_[blob] < 0) feeds_.push_back(blob);
      if (first_reader_[blob] < 0) first_reader_[blob] = op.index;
      last_reader_[blob] = op.index;
      if (const auto writer = latest.find(blob); writer != latest.end()) {
        operators_[writer->second.op].last_reader[writer->second.output] = op.index;
      } else if (has_jumps) {
        read_across_jumps.insert(blob);
      }
    }
    if (is_open_load) end_stretch();
    for (const std::string& name : op.def->outputs) {
      const BlobId blob = Intern(name);
      if (latest.contains(blob) && latest[blob].op == op.index) {
        Fail(Message(op.index, {}, "it has two outputs named " + Quoted(name)));
      }
      if (!is_written(blob)) first_writer_[blob] = op.index;
      latest[blob] = {blob, op.index, op.outputs.size()};
      op.outputs.push_back(blob);
    }
    op.last_reader.assign(op.outputs.size(), -1);
    op.is_final.assign(op.outputs.size(), false);
    if (op.jump || is_open_load) end_stretch();
    has_jumps |= op.jump || is_open_load;
    follows_open_load |= is_open_load;
  }
  const size_t before_last_stretch = at_jumps.size();
  end_stretch();
  for (size_t i = 0; i < at_jumps.size(); ++i) {
    const auto [blob, op, output] = at_jumps[i];
    operators_[op].is_final[output] = true;
    if (i < before_last_stretch && read_across_jumps.contains(blob))
      operators_[op].last_reader[output] = size();
  }
}

void CheckedNet::FindOutputs() {
  const bool follows_open_load = std::ranges::any_of(net_.operators, WritesAnyBlob);
  std::set<BlobId> seen;
  for (const Strings* names : {&net_.external_outputs, &options_.outputs}) {
    for (const std::string& name : *names) {
      const BlobId blob = Intern(name);
      if (!seen.insert(blob).second) continue;
      outputs_.push_back(blob);
      if (!follows_open_load && !is_written(blob) && first_reader_[blob] < 0)
        feeds_.push_back(blob);
    }
  }
}

void CheckedNet::FindStateEnd() {
  for (const CheckedOperator& op : operators_) {
    const bool repeats_a_write = op.jump && op.jump->target < state_end_;
    if (repeats_a_write || std::ranges::any_of(op.outputs, [&](BlobId b) { return is_state(b); }))
      state_end_ = op.index + 1;
  }
}

namespace {
thread_local bool is_callers_thread = true;
}  // namespace

void CheckedNet::NeverPollOnThisThread() { is_callers_thread = false; }

void CheckedNet::Poll() const {
  if (options_.poll && is_callers_thread) options_.poll();
}

BlobId CheckedNet::FindBlob(std::string_view name) const {
  const auto found = blob_ids_.find(name);
  return found != blob_ids_.end() ? found->second : kNoBlob;
}

void CheckedNet::FailMissing(std::span<const BlobId> blobs, Strings present) const {
  for (BlobId blob = 0; blob < num_blobs(); ++blob) {
    if (is_written(blob)) present.push_back(name(blob));
  }
  Strings lines;
  for (const BlobId blob : blobs.first(std::min(blobs.size(), kMostLinesShown))) {
    const std::string named = Quoted(name(blob));
    const int reader = first_reader_[blob];
    if (reader < 0) {
      lines.push_back(StrCat(net_.file, net_.file.empty() ? "" : ": ", "the output ", named,
                             " is neither fed nor written by the net",
                             DidYouMean(name(blob), present)));
    } else if (is_written(blob)) {
      lines.push_back(Message(
          reader, {},
          StrCat("the blob ", named, " is read before operator ", label(first_writer_[blob]),
                 " writes it; feed it, make it in the init net, or reorder them")));
    } else {
      const bool is_inside_do = label(reader).find(".net.") != std::string::npos;
      lines.push_back(
          Message(reader, {},
                  StrCat("there is no blob ", named, DidYouMean(name(blob), present),
                         is_inside_do ? "; a Do sees only the outer blobs that its `inner_blobs` "
                                        "names, and those must be fed or made"
                                      : "; feed it (--input_file), or make it in the init net")));
    }
  }
  FailWithLines(lines, blobs.size() - lines.size());
}

std::string CheckedNet::Message(int op, std::span<const TensorSpec> inputs,
                                std::string_view cause) const {
  const Operator& def = net_.operators[op];
  return StrCat(PlaceOf(net_, def), "operator ", label(op),
                def.name.empty() ? "" : ' ' + Quoted(def.name), ", ", Escaped(def.type), '(',
                BlobList(def.inputs, inputs), ')', def.outputs.empty() ? "" : " -> ",
                BlobList(def.outputs, {}), ": ", cause);
}

void CheckedNet::Rethrow(int op, std::span<const TensorSpec> inputs) const {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error(Message(op, inputs, "out of memory on the host"));
  } catch (const std::exception& error) {
    throw Error(Message(op, inputs, error.what()));
  } catch (...) {
    throw Error(Message(op, inputs, "it threw something that is not a std::exception"));
  }
}

void CheckedNet::WarnOnce(int op, const std::string& warning) const {
  if (warning.empty()) return;
  std::unique_lock lock(mutex_);
  if (!warnings_.insert(warning).second) return;
  lock.unlock();
  Warn(Message(op, {}, warning));
}

int32_t CheckedNet::DeclareFault(int op, const std::string& cause) const {
  const std::lock_guard lock(mutex_);
  // A cause may state a size, and sizes may never repeat.
  constexpr size_t kMostCauses = 1 << 14;
  Fault fault = {op, cause};
  if (faults_.size() >= kMostCauses + operators_.size() && !fault_codes_.contains(fault))
    fault.second = "an input holds an index or another value that is out of range";
  const auto [entry, is_new] = fault_codes_.emplace(std::move(fault), faults_.size() + 1);
  if (is_new) faults_.push_back(entry->first);
  return entry->second;
}

CheckedNet::Fault CheckedNet::FaultOf(int32_t code) const {
  const std::lock_guard lock(mutex_);
  Require(code >= 1 && code <= std::ssize(faults_), "a kernel reported the status ", code,
          ", which it did not get from DeclareFault");
  return faults_[code - 1];
}

bool CheckedNet::can_fault() const {
  const std::lock_guard lock(mutex_);
  return !faults_.empty();
}

}  // namespace doppio
