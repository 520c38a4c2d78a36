#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "doppio/core/net.h"
#include "doppio/runtime/graph/control_flow.h"
#include "doppio/runtime/graph/operator_table.h"
#include "doppio/runtime/options.h"

namespace doppio {

// A blob's name, as a number within one net.
using BlobId = int;
inline constexpr BlobId kNoBlob = -1;

// Stands, in a list of specs, for a blob that holds something else.
inline TensorSpec NotATensor() { return {.shape = {-1}}; }

// An operator with its schema, device, kernel and blobs looked up.
struct CheckedOperator {
  const Operator* def = nullptr;
  int index = 0;
  const SchemaInfo* schema = nullptr;
  Device device{};
  const KernelEntry* kernel = nullptr;  // Null if the schema alone says what it computes.
  std::optional<Jump> jump{};
  std::vector<BlobId> inputs{};
  std::vector<BlobId> outputs{};
  // For each output: the last operator that may read it, or -1; and whether it may be the blob's
  // last.
  std::vector<int> last_reader{};
  std::vector<bool> is_final{};

  mutable std::shared_ptr<void> state{};
  mutable std::mutex state_mutex{};
  mutable std::atomic<bool> has_stateful_part = false;  // Known once it has been compiled.
  mutable std::atomic<uint64_t> digest = 0;             // Once DigestOf has been asked.

  bool is_dynamic() const { return jump || (kernel != nullptr && kernel->dynamic); }
};

// A net in which all that does not depend on the feeds has been checked. Threads may share it.
class CheckedNet {
 public:
  // Fails with every fault that it finds.
  CheckedNet(Net net, Options options);

  // With the nets of If, While and Do written out.
  const Net& net() const { return net_; }
  // Where the operator stands in the net as it was given.
  const std::string& label(int op) const { return flat_.origins[op].label; }
  const Options& options() const { return options_; }
  const std::deque<CheckedOperator>& operators() const { return operators_; }
  int size() const { return static_cast<int>(operators_.size()); }
  // The GPUs that its operators run on.
  const std::vector<Device>& gpus() const { return gpus_; }

  const std::shared_ptr<std::vector<std::string>>& blob_names() const { return blob_names_; }
  const std::string& name(BlobId blob) const { return (*blob_names_)[blob]; }
  int num_blobs() const { return static_cast<int>(blob_names_->size()); }
  BlobId FindBlob(std::string_view name) const;
  bool is_written(BlobId blob) const { return first_writer_[blob] >= 0; }
  // Whether the net reads it and then writes it, so that one run hands it to the next.
  bool is_state(BlobId blob) const {
    return first_reader_[blob] >= 0 && first_reader_[blob] <= first_writer_[blob];
  }
  // The operator from which on no state is written any more; 0 for a net that has none.
  int state_end() const { return state_end_; }
  bool IsReadOnlyWithin(BlobId blob, int begin, int end) const {
    return !is_written(blob) && first_reader_[blob] >= begin && last_reader_[blob] < end;
  }
  // Blobs that are kept even if nobody asks for them.
  const std::vector<std::string>& made_once() const { return flat_.made_once; }
  // Blobs that must be there before a run: those read before they are written, and outputs that
  // the net never writes.
  const std::vector<BlobId>& feeds() const { return feeds_; }
  // The external outputs, and those of the options.
  const std::vector<BlobId>& outputs() const { return outputs_; }

  // Fails with one line for each of these feeds. `present` are the names that are there.
  [[noreturn]] void FailMissing(std::span<const BlobId> blobs,
                                std::vector<std::string> present) const;
  // The place, the operator, its blobs with their specs where given, and the cause.
  std::string Message(int op, std::span<const TensorSpec> inputs, std::string_view cause) const;
  // Rethrows the exception that is being handled as an Error of the operator.
  [[noreturn]] void Rethrow(int op, std::span<const TensorSpec> inputs) const;

  // Does nothing for an empty warning, or one that the net has given before.
  void WarnOnce(int op, const std::string& warning) const;

  // The codes with which kernels report faults through the status word.
  using Fault = std::pair<int, std::string>;  // The operator and the cause.
  int32_t DeclareFault(int op, const std::string& cause) const;
  Fault FaultOf(int32_t code) const;
  bool can_fault() const;

  // Lets the caller stop the work, by Options::poll.
  void Poll() const;
  // For a thread that no caller waits for.
  static void NeverPollOnThisThread();

  // Counts the runs that draw random numbers, so that each draws others.
  int64_t NextRunNumber() const { return runs_++; }

 private:
  BlobId Intern(const std::string& name);
  void CheckOperators();
  void TraceBlobs();
  void FindOutputs();
  void FindStateEnd();

  const FlatNet flat_;
  const Net& net_ = flat_.net;
  const Options options_;
  std::deque<CheckedOperator> operators_;
  std::vector<Device> gpus_;

  const std::shared_ptr<std::vector<std::string>> blob_names_ =
      std::make_shared<std::vector<std::string>>();
  std::unordered_map<std::string_view, BlobId> blob_ids_;  // Views of net_ and options_.
  std::vector<int> first_writer_;
  std::vector<int> first_reader_;
  std::vector<int> last_reader_;
  std::vector<BlobId> feeds_;
  std::vector<BlobId> outputs_;
  int state_end_ = 0;

  mutable std::mutex mutex_;
  mutable std::set<std::string> warnings_;
  mutable std::map<Fault, int32_t> fault_codes_;
  mutable std::vector<Fault> faults_;
  mutable std::atomic<int64_t> runs_ = 0;
};

}  // namespace doppio
