#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "doppio/core/api.h"
#include "doppio/core/arguments.h"
#include "doppio/core/composer.h"
#include "doppio/core/expr.h"
#include "doppio/core/kernel.h"
#include "doppio/core/op_context.h"

namespace doppio {

class Backward;
struct Operator;
struct SchemaInfo;

// An output that shares the memory of input 0, from `offset` elements on.
struct TensorView {
  TensorSpec spec{};
  Strides strides{};
  int64_t offset = 0;
};

// Each of these is a pure function, and returns at least as many outputs as the net names.
using ExpressionFunction = std::function<Exprs(const OpContext&, const Exprs& inputs)>;
using ShapeFunction = std::function<std::vector<TensorSpec>(const OpContext&)>;
using ViewFunction = std::function<std::vector<TensorView>(const OpContext&, const Strides&)>;

using CompositeFunction = std::function<Parts(Composer&)>;
using GradientFunction = std::function<void(Backward&)>;

// One operand of a kernel, as the runtime would like to lay it out.
struct LayoutQuery {
  DeviceType device;
  bool is_output;
  int index;
  const TensorSpec& spec;
  const Strides& strides;
};

// All that Doppio knows of an operator type. The reference in docs/ is generated from it. A type
// that starts with an underscore is only for composite operators to use.
class DOPPIO_API Schema {
 public:
  explicit Schema(std::string type);

  Schema& Doc(std::string text);

  // In order: the required ones, then the optional ones or one list of one or more.
  Schema& Input(std::string name, DTypeSet dtypes = kAllTypes, std::string doc = "");
  Schema& OptionalInput(std::string name, DTypeSet dtypes = kAllTypes, std::string doc = "");
  Schema& InputList(std::string name, DTypeSet dtypes = kAllTypes, std::string doc = "");
  Schema& Output(std::string name, std::string doc = "");
  Schema& OptionalOutput(std::string name, std::string doc = "");
  Schema& OutputList(std::string name, std::string doc = "");

  // An argument has the kind of its default, or one of `kinds`.
  Schema& Arg(std::string name, ArgumentValue default_value, std::string doc);
  Schema& RequiredArg(std::string name, std::vector<ArgumentKind> kinds, std::string doc);
  Schema& OptionalArg(std::string name, std::vector<ArgumentKind> kinds, std::string doc);
  // Arguments that Caffe2 writes and that change nothing here. Any other is an error.
  Schema& IgnoredArgs(const std::vector<std::string>& names);
  // The number that was declared last must lie in this range, and so is no NaN.
  Schema& Within(double lowest, double highest = std::numeric_limits<float>::max());
  // Called when a net is loaded, to refuse arguments that are wrong for inputs of any shape.
  Schema& Validate(std::function<void(const Operator&)> check);

  // What the operator computes. Give one of these six, after the inputs.
  //
  // The inputs arrive lined up, and every output is broadcast to their common shape. With two
  // inputs the operator also takes `broadcast`, `axis`, `axis_str`, `order` and `align_axis`.
  Schema& Pointwise(ExpressionFunction function);
  // The inputs arrive as they are, and each output has the shape of its expression.
  Schema& Expression(ExpressionFunction function);
  // The outputs are views of input 0, whose strides the function is given.
  Schema& Views(ViewFunction function);
  // It is made of views, expressions and other operators.
  Schema& Composite(CompositeFunction function);
  // Kernels fill outputs of these specs.
  Schema& Shapes(ShapeFunction function);
  // Dynamic kernels size the outputs. Memory planning and CUDA Graphs split around the operator.
  Schema& Dynamic();

  // Writes the operators that compute the inputs' gradients. Without it, an expression or a view is
  // differentiated, and any other operator has no gradient.
  Schema& Gradient(GradientFunction function);

  // The expression gets one more input, after the net's: an int64 scalar that is a hash of the
  // seed, the operator and the number of the run.
  Schema& Random();
  // The operator keeps state. It is never removed, merged or replayed, and runs on one thread at a
  // time. A plan with checkpoints refuses it, unless it takes the next form.
  Schema& Stateful();
  // The same, for kernels whose state is all in State<T>(). Checkpoints hold what `save` returns.
  template <class T>
  Schema& Stateful(const std::function<std::string(const T&)>& save,
                   const std::function<T(std::string_view)>& restore) {
    return SavedState([save](const void* state) { return save(*static_cast<const T*>(state)); },
                      [restore](std::string_view bytes, std::shared_ptr<void>& state) {
                        if (state == nullptr) {
                          state = std::make_shared<T>(restore(bytes));
                        } else {
                          *static_cast<T*>(state.get()) = restore(bytes);
                        }
                      });
  }
  // It is treated as a stateful one, for an effect such as printing, but has nothing to save.
  Schema& HasEffect();
  // The kernels work if this output is given this input's memory. Whatever the schema says, a net
  // may give an output the name of an input.
  Schema& InPlace(int input, int output);
  // The layouts, besides the contiguous one, that the kernels take without a copy.
  Schema& Layouts(std::function<bool(const LayoutQuery&)> accepts);
  // A composite that has no CUDA form. In a net on the GPU it runs on the CPU, with one warning.
  Schema& CpuOnly();
  // The kernels compute Y[..., o] = X times W[o, ...], + B[o], for inputs (X, W, B), where W may
  // have passed through one kernel that packs it. They also take a fourth input of Y's spec, which
  // they add, and then clamp to [0, `ceiling`] if the argument `relu` is set. The runtime folds
  // channel scales into W and B, and moves what follows the operator into it.
  Schema& LinearLayer();
  // The operator belongs on this kind of device, wherever the net puts it, and draws no warning.
  Schema& RunsOn(DeviceType device);
  // The input is a parameter to train only if it is named as one, or the argument `unless` is set.
  Schema& Frozen(int input, std::string unless = "");

  // The rest is what the runtime must know of some built-in operators.
  //
  // The kernels refuse some data. A plug-in's are always taken to.
  Schema& MayFail();
  // It adds one to its last input, so the host can follow the count without waiting for a GPU.
  Schema& Increments();
  // It does nothing unless input 0, a count, is a multiple of this argument.
  Schema& Periodic(std::string argument);
  // Where `applies`, it may leave its outputs as they are, and write blobs that it does not list.
  Schema& WritesAnyBlob(bool (*applies)(const Operator&));
  // If the last input is left out, it is the output of the operator that `maker` returns. That runs
  // only if the workspace lacks the blob, which then stays there.
  Schema& KeptInput(Operator (*maker)(const Operator&));
  // Its effect is an exchange among ranks, which may be replayed if all keep to one order. The
  // ranks compare this argument first.
  Schema& Collective(std::string description_argument);

  const SchemaInfo& info() const { return *info_; }

 private:
  SchemaInfo& Edit();
  Schema& SavedState(std::function<std::string(const void*)> save,
                     std::function<void(std::string_view, std::shared_ptr<void>&)> restore);

  std::shared_ptr<SchemaInfo> info_;
};

}  // namespace doppio
