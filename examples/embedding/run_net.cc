// Loads a net, feeds it, runs it and fetches the result; then builds another net in code.

#include <iostream>

#include "doppio/runtime/files.h"
#include "doppio/runtime/runner.h"

using namespace doppio;

static void RunNets(const char* net_file) {
  Workspace workspace;
  workspace.Feed("x", Tensor::From<float>({2, 2}, {1, -5, -3, 4}));
  workspace.Feed("bias", Tensor::From<float>({2}, {1, 2}));
  Runner runner(LoadNet(net_file));
  runner.Run(workspace);
  std::cout << workspace.Fetch("y") << '\n';

  try {
    workspace.Feed("x", Tensor::From<float>({3}, {1, 2, 3}));
    runner.Run(workspace);
  } catch (const Error& error) {
    std::cout << "refused: " << error.what() << '\n';
  }

  Net net;
  net.Add("Triu", {"y"}, {"upper"}, {{"k", 0}});
  net.Add("SumElements", {"upper"}, {"total"});
  Runner(net, {.outputs = {"total"}}).Run(workspace);
  std::cout << "total: " << workspace.Fetch("total") << '\n';
}

int main(int argc, char** argv) try {
  Require(argc == 2, "usage: run_net layer.pbtxt");
  RunNets(argv[1]);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
