#pragma once

#include <functional>
#include <string>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/expr.h"
#include "doppio/core/op_context.h"

namespace doppio {

// A tensor inside a composite operator.
struct Part {
  int id = -1;
  TensorSpec spec{};
  Strides strides{};

  DType dtype() const { return spec.dtype; }
  const Shape& shape() const { return spec.shape; }
  int rank() const { return spec.rank(); }
  bool is_contiguous() const { return IsContiguous(spec.shape, strides); }
};

using Parts = CheckedList<Part>;

// Builds an operator out of views, expressions and other operators. They join the net's graph, and
// are fused and planned with the rest of it.
class DOPPIO_API Composer : public OpContext {
 public:
  virtual Device device() const = 0;
  virtual Precision precision() const = 0;
  virtual Part input_part(int index) = 0;
  // Whether it is a constant, a blob that the net only reads, or derived from those.
  virtual bool is_weight(const Part& part) const = 0;

  // Another operator, which is not dynamic.
  virtual Parts Add(const std::string& type, const Parts& inputs, Arguments arguments,
                    int num_outputs) = 0;
  virtual Parts ComputeAll(const Parts& inputs,
                           const std::function<Exprs(const Exprs&)>& function) = 0;
  // The same memory, from `offset` elements on. It must stay inside the part.
  virtual Part View(const Part& part, TensorSpec spec, Strides strides, int64_t offset) = 0;
  // The part itself, or a copy in row-major order.
  virtual Part Contiguous(const Part& part) = 0;
  // Where they can, the parts' producers write straight into the result.
  virtual Part Concat(const Parts& parts, int axis) = 0;
  // What `build` adds prepares a filter, a bias or a scale. So far as it depends on weights alone,
  // it runs only when one of them has changed. It must not depend on the other inputs' shapes.
  virtual Part Derive(const std::function<Part()>& build) = 0;
  // On the host, if it is a small constant or follows from shapes; else undefined. Unlike
  // input_values, asking makes nothing wait for the run.
  virtual Tensor KnownElements(const Part& part) = 0;

  Part Add(const std::string& type, const Parts& inputs, Arguments arguments = {}) {
    return Add(type, inputs, std::move(arguments), 1)[0];
  }
  Part Compute(const Parts& inputs, const std::function<Expr(const Exprs&)>& function);
  // A view if the strides allow, else a copy.
  Part Reshape(const Part& part, const Shape& shape);
  // Views. Dimension i of a transpose is dimension axes[i] of the part.
  Part Transpose(const Part& part, const Ints& axes);
  Part Slice(const Part& part, int axis, int64_t begin, int64_t size, int64_t step = 1);
  Part Expand(const Part& part, const Shape& shape);
};

}  // namespace doppio
