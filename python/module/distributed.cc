// Training in several processes. Each call returns changed copies.

#include "doppio/runtime/distributed.h"

#include "gil.h"
#include "module.h"

namespace doppio::python {

void BindDistributed(nb::module_& module) {
  module.def("join_world", [] {
    const Rank rank = WithoutGil([] { return JoinWorld(); });
    return std::tuple(rank.index, rank.count, rank.local_index);
  });
  nb::class_<DataParallelOptions>(module, "DataParallel")
      .def(nb::init<Strings, bool, Strings, Strings, bool, int64_t>())
      .def("of_nets",
           [](const DataParallelOptions& options, Net init_net, Net net) {
             WithoutGil([&] { MakeDataParallel(init_net, net, options); });
             return std::pair(std::move(init_net), std::move(net));
           })
      .def("of_plan", [](const DataParallelOptions& options, ExecutionPlan plan) {
        WithoutGil([&] { MakeDataParallel(plan, options); });
        return plan;
      });
}

}  // namespace doppio::python
