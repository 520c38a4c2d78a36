# What another project sees of Doppio, whether it is installed or a subproject.

set(DOPPIO_PUBLIC_HEADERS
  core/api.h
  core/arguments.h
  core/backward.h
  core/blob.h
  core/composer.h
  core/device.h
  core/dtype.h
  core/error.h
  core/expr.h
  core/kernel.h
  core/net.h
  core/op_context.h
  core/registry.h
  core/schema.h
  core/shape.h
  core/tensor.h
  runtime/c_api.h
  runtime/catalog.h
  runtime/distributed.h
  runtime/files.h
  runtime/gradients.h
  runtime/options.h
  runtime/plan.h
  runtime/plan_runner.h
  runtime/description.h
  runtime/predictor.h
  runtime/quantize.h
  runtime/runner.h
  runtime/state.h
  runtime/testing.h
  runtime/training_files.h
  runtime/training_loop.h
  runtime/workspace.h)

foreach(library doppio doppio_cuda doppio_mpi)
  if(TARGET ${library})
    set(exports ${CMAKE_CURRENT_LIST_DIR}/exports.map)
    target_link_options(${library} PRIVATE LINKER:--version-script=${exports})
    set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${exports})
  endif()
endforeach()

add_executable(doppio::net_runner ALIAS net_runner)
include(${CMAKE_CURRENT_LIST_DIR}/doppio_add_plugin.cmake)
