#pragma once

// doppio._core: the public C++ interface, much as it is. The package makes it Pythonic.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace doppio::python {

namespace nb = nanobind;

void BindTensor(nb::module_& module);
void BindNet(nb::module_& module);
void BindRunning(nb::module_& module);
void BindTraining(nb::module_& module);
void BindPlans(nb::module_& module);
void BindDistributed(nb::module_& module);

}  // namespace doppio::python
