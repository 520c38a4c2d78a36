#include "module.h"

#include <exception>

#include "doppio/core/error.h"
#include "doppio/runtime/catalog.h"
#include "doppio/runtime/files.h"
#include "gil.h"

namespace doppio::python {
namespace {

// Unlike nanobind's own translator, it takes a message that quotes bytes which are not UTF-8.
void TranslateError(const std::exception_ptr& exception, void* type) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_Format(static_cast<PyObject*>(type), "%s", error.what());
  }
}

void BindError(nb::module_& module) {
  PyObject* type = PyErr_NewExceptionWithDoc(
      "doppio.Error", "The one way in which Doppio fails. The objects involved still work.",
      PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::handle(type);
  nb::register_exception_translator(TranslateError, type);
}

void BindCatalog(nb::module_& module) {
  module.def("load_plugin", [](const std::filesystem::path& library) {
    WithoutGil([&] { LoadPlugin(library); });
  });
  module.def("register_functions", [](std::string_view prototxt, const std::string& place) {
    RegisterFunctions(ParseNet(prototxt, place));
  });
  module.def("operator_types", OperatorTypes);
  module.def("describe", DescribeOperator);
  module.def("why_unavailable", [](std::string_view device) {
    return WithoutGil([&] { return WhyUnavailable(ParseDevice(device)); });
  });
}

}  // namespace
}  // namespace doppio::python

NB_MODULE(_core, module) {
  using namespace doppio::python;
  // What a daemon thread or an unfinished stream holds at exit is no fault.
  nb::set_leak_warnings(false);
  module.attr("version") = DOPPIO_VERSION;
  WatchProcess();
  BindError(module);
  BindCatalog(module);
  BindTensor(module);
  BindNet(module);
  BindRunning(module);
  BindTraining(module);
  BindPlans(module);
  BindDistributed(module);
}
