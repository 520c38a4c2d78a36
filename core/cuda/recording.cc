#include "doppio/core/cuda/recording.h"

#include <algorithm>
#include <mutex>

#include "doppio/core/cuda/runtime.h"

#if CUDART_VERSION < 13000
#undef cudaStreamGetCaptureInfo
#define cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_v3                        // NOLINT
#define cudaStreamUpdateCaptureDependencies cudaStreamUpdateCaptureDependencies_v2  // NOLINT
#endif

namespace doppio::cuda {
namespace {

using Graph = Owned<cudaGraph_t, cudaGraphDestroy>;
using Nodes = std::vector<cudaGraphNode_t>;

constexpr std::string_view kRecord = "record a CUDA Graph";

// A stream of its own that turns the work queued on it into a graph.
class Capture {
 public:
  // The relaxed mode lets every thread go on allocating and releasing memory.
  Capture() { Check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeRelaxed), kRecord); }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() {
    if (ended_) return;
    cudaGraph_t graph = nullptr;
    Ignore(cudaStreamEndCapture(stream(), &graph));
    if (graph != nullptr) Ignore(cudaGraphDestroy(graph));
  }

  cudaStream_t stream() const { return stream_.get(); }

  void ContinueAfter(Nodes nodes) {
    std::ranges::sort(nodes);
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    Check(cudaStreamUpdateCaptureDependencies(stream(), nodes.data(), nullptr, nodes.size(),
                                              cudaStreamSetCaptureDependencies),
          kRecord);
  }

  // What the next work on the stream would wait for.
  Nodes LastNodes() const {
    cudaStreamCaptureStatus status{};
    const cudaGraphNode_t* nodes = nullptr;
    const cudaGraphEdgeData* edges = nullptr;
    size_t count = 0;
    Check(cudaStreamGetCaptureInfo(stream(), &status, nullptr, nullptr, &nodes, &edges, &count),
          kRecord);
    Require(status == cudaStreamCaptureStatusActive, "cannot ", kRecord,
            ": a kernel waited for the GPU; one that must wait should be a dynamic kernel");
    return {nodes, nodes + count};
  }

  Graph End() {
    ended_ = true;
    cudaGraph_t graph = nullptr;
    Check(cudaStreamEndCapture(stream(), &graph), kRecord);
    return Own<cudaGraphDestroy>(graph);
  }

 private:
  OwnedStream stream_ = NewStream();
  bool ended_ = false;
};

class GraphRecording final : public Recording {
 public:
  explicit GraphRecording(const Graph& graph) {
    cudaGraphExec_t executable = nullptr;
    Check(cudaGraphInstantiate(&executable, graph.get()), kRecord);
    executable_ = Own<cudaGraphExecDestroy>(executable);
  }

  void Replay(CudaStream stream) override {
    const std::lock_guard lock(mutex_);
    Check(cudaGraphLaunch(executable_.get(), stream), "launch a CUDA Graph");
  }

 private:
  std::mutex mutex_;  // CUDA's graph objects are not thread safe.
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
};

}  // namespace

std::unique_ptr<Recording> RecordGraph(std::span<const std::vector<int>> after,
                                       const std::function<void(size_t, CudaStream)>& queue) {
  Capture capture;
  // A step that queues nothing ends with the nodes that it waited for, and so passes them on.
  std::vector<Nodes> ends(after.size());
  for (size_t step = 0; step < after.size(); ++step) {
    Nodes earlier;
    for (const int i : after[step]) earlier.insert(earlier.end(), ends[i].begin(), ends[i].end());
    capture.ContinueAfter(std::move(earlier));
    queue(step, capture.stream());
    ends[step] = capture.LastNodes();
  }
  return std::make_unique<GraphRecording>(capture.End());
}

}  // namespace doppio::cuda
