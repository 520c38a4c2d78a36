// A program as it was written for version 0.1. It reads the files that version wrote.

#include <filesystem>
#include <iostream>

#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "doppio/runtime/gradients.h"
#include "doppio/runtime/plan_runner.h"
#include "doppio/runtime/predictor.h"
#include "doppio/runtime/runner.h"
#include "doppio/runtime/training_files.h"

using namespace doppio;
namespace fs = std::filesystem;

namespace {

void Expect(const Tensor& tensor, const Floats& values, const char* what) {
  Require(tensor.Cast(DType::kFloat32).ToVector<float>() == values, what, " is ", tensor);
}

void RunTheNet(const fs::path& folder) {
  for (const char* file : {"net.pbtxt", "net.pb"}) {
    const Predictor predictor(LoadNet(folder / "init_net.pb"), LoadNet(folder / file),
                              {.threads = 1});
    const NamedTensors outputs = predictor.Run(LoadTensors(folder / "feeds.npz"));
    Expect(outputs.at("head"), {-1, 2, 5}, "head");
    Expect(outputs.at("positives"), {2, 5}, "positives");
  }
  Expect(LoadTensor(folder / "head.pb"), {-1, 2, 5}, "the saved blob");
}

void DifferentiateTheNet(const fs::path& folder) {
  Net net = LoadNet(folder / "net.pbtxt");
  const Gradients gradients = AddGradients(net, "head", {.parameters = {"x"}});
  Workspace workspace;
  workspace.Feed(LoadTensors(folder / "feeds.npz"));
  RunInitNet(LoadNet(folder / "init_net.pb"), workspace);
  Runner(net).Run(workspace);
  Expect(workspace.Fetch(gradients.at("x").values), {3, 0, 1, 0}, "the gradient");
}

// The plan adds a row of rows.db to `total`, halved, in each of five iterations.
void ResumeThePlan(const fs::path& folder) {
  Workspace saved;
  LoadCheckpoint(folder / "checkpoint.db", saved);
  Expect(saved.Fetch("total"), {1.5, 15}, "the saved total");

  fs::copy_file(folder / "rows.db", "rows.db", fs::copy_options::overwrite_existing);
  Workspace workspace;
  RunPlan(LoadPlan(folder / "plan.pbtxt"), workspace, {.outputs = {"total", "iteration"}},
          {.resume_from = folder / "checkpoint.db"});
  Expect(workspace.Fetch("iteration"), {5}, "the iteration");
  Expect(workspace.Fetch("total"), {5, 50}, "the total");
}

}  // namespace

int main(int argc, char** argv) try {
  Require(argc == 3, "usage: program PLUGIN FOLDER");
  LoadPlugin(argv[1]);
  RunTheNet(argv[2]);
  DifferentiateTheNet(argv[2]);
  ResumeThePlan(argv[2]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
