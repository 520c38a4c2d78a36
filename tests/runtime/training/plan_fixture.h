#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "doppio/runtime/files.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/tests/support/net_test.h"

namespace doppio::test {

// Runs in an empty folder, with counters and a few nets on them.
class PlanFixture : public NetTest {
 protected:
  void SetUp() override {
    NetTest::SetUp();
    std::string name = std::filesystem::temp_directory_path() / "doppio-plan-XXXXXX";
    ASSERT_NE(mkdtemp(name.data()), nullptr);
    std::filesystem::current_path(folder_ = name);
    Reset();
  }

  void TearDown() override {
    std::filesystem::current_path(home_);
    std::filesystem::remove_all(folder_);
    NetTest::TearDown();
  }

  void Reset() {
    workspace = {};
    workspace.Feed({{"a", Count(0)}, {"b", Count(0)}, {"one", Count(1)}, {"three", Count(3)}});
  }

  static ExecutionPlan Plan(const std::string& text) {
    return ParsePlan(text + R"(
        network { name: "a" op { type: "Add" input: ["a", "one"] output: "a" } }
        network { name: "b" op { type: "Add" input: ["b", "one"] output: "b" } }
        network { name: "enough" op { type: "GE" input: ["a", "three"] output: "stop" } })",
                     "plan.pbtxt");
  }

  PlanResult Run(const std::string& text, Strings outputs = {}, PlanControl control = {}) {
    Options chosen = options();
    chosen.outputs = std::move(outputs);
    return RunPlan(Plan(text), workspace, chosen, std::move(control));
  }

  void RunNet(std::vector<Operator> operators) { Load(std::move(operators)).Run(workspace); }
  Ints Integers(const std::string& name) const {
    return workspace.Fetch(name).Cast(DType::kInt64).ToVector<int64_t>();
  }
  int64_t Integer(const std::string& name) const { return Integers(name).at(0); }

 private:
  const std::filesystem::path home_ = std::filesystem::current_path();
  std::filesystem::path folder_;
};

}  // namespace doppio::test
