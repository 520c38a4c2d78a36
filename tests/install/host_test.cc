// Doppio inside a program that has its own glog, gflags and Caffe2 messages.

#include <gflags/gflags.h>
#include <glog/logging.h>
#include <gmock/gmock.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string>
#include <vector>

#include "caffe2/proto/caffe2.pb.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/predictor.h"

// gflags ends a program that defines a flag twice, and net_runner has these.
DEFINE_string(net, "the host's", "");
DEFINE_string(device, "the host's", "");
DEFINE_int32(threads, 99, "");

namespace doppio {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

caffe2::NetDef ReluNet() {
  caffe2::NetDef net;
  caffe2::OperatorDef& op = *net.add_op();
  op.set_type("Relu");
  op.add_input("x");
  op.add_output("y");
  return net;
}

std::string ReluText() {
  std::string text;
  EXPECT_TRUE(google::protobuf::TextFormat::PrintToString(ReluNet(), &text));
  return text;
}

std::vector<float> Predict(const Net& net, Device device = kCpu) {
  const Predictor predictor(Net{}, net, {.device = device});
  return predictor.Run({{"x", Tensor::From<float>({2}, {-1, 2})}}).at("y").ToVector<float>();
}

TEST(Host, RunsTheHostsOwnMessages) {
  EXPECT_THAT(Predict(ParseNet(ReluNet().SerializeAsString())), ElementsAre(0, 2));
  EXPECT_THAT(Predict(ParseNet(ReluText())), ElementsAre(0, 2));
  EXPECT_EQ(ReluNet().GetTypeName(), "caffe2.NetDef");
}

TEST(Host, KeepsItsFlags) {
  EXPECT_THAT(Predict(ParseNet(ReluText())), ElementsAre(0, 2));
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  for (const gflags::CommandLineFlagInfo& flag : flags) {
    EXPECT_TRUE(flag.is_default) << flag.name;
    EXPECT_NE(flag.name, "init_net");
  }
}

struct Sink : google::LogSink {
  void send(google::LogSeverity, const char*, const char*, int, const google::LogMessageTime&,
            const char* message, size_t size) override {
    text.append(message, size);
  }
  std::string text;
};

TEST(Host, StartsGlogItselfAndGetsTheWarnings) {
  const gflags::FlagSaver saver;
  // This aborts if glog has been started already.
  google::InitGoogleLogging("host");
  FLAGS_logtostderr = true;
  Sink sink;
  google::AddLogSink(&sink);
  Workspace workspace;
  PlanRunner(ParsePlan(R"(network { name: "n" }
                          execution_step { network: "n" concurrent_substeps: true })"))
      .Run(workspace);
  google::RemoveLogSink(&sink);
  google::ShutdownGoogleLogging();
  EXPECT_THAT(sink.text, HasSubstr("only substeps run concurrently"));
}

std::vector<sighandler_t> SignalHandlers() {
  std::vector<sighandler_t> handlers;
  for (int signal = 1; signal <= SIGSYS; ++signal) {
    struct sigaction action = {};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

// An executable's first initializers run before those of its libraries.
std::array<sighandler_t, SIGSYS> handlers_at_start;
void NoteHandlers(int, char**, char**) {
  std::ranges::copy(SignalHandlers(), handlers_at_start.begin());
}
[[gnu::used, gnu::section(".preinit_array")]] void (*note_handlers)(int, char**,
                                                                    char**) = NoteHandlers;

TEST(Host, KeepsItsSignalHandlers) {
  const Net net = ParseNet(ReluText());
  Predict(net);
  if (WhyUnavailable(kCuda).empty()) Predict(net, kCuda);
  EXPECT_THROW(ParseNet("op {"), Error);
  EXPECT_THAT(SignalHandlers(), testing::ElementsAreArray(handlers_at_start));
}

}  // namespace
}  // namespace doppio
