#include <gmock/gmock.h>

#include "doppio/tests/support/operator_test.h"

namespace doppio::test {
namespace {

Tensor Ones(const Shape& shape, DType dtype = kFloat32, float scale = 1) {
  TensorSpec spec = {dtype, shape};
  if (kQuantizedTypes.contains(dtype)) spec.quantization = {{scale}, {0}};
  return Generate(spec, [](int64_t) { return 1; });
}

struct Refusal {
  std::string type;
  Tensors inputs;
  Arguments arguments;
  std::string cause;
  Strings outputs = {"Y"};
};

class Refusals : public OperatorTest {
 protected:
  static void Check(const std::vector<Refusal>& refusals) {
    for (const Refusal& r : refusals) {
      const Operator op = {.type = r.type, .outputs = r.outputs, .arguments = r.arguments};
      EXPECT_THAT([&] { RunOperator(op, r.inputs, 0, options()); },
                  testing::ThrowsMessage<Error>(
                      testing::AllOf(testing::HasSubstr(r.type), testing::HasSubstr(r.cause))));
    }
  }

  const Tensor vector_ = Ones({3});
  const Tensor matrix_ = Ones({2, 3});
};
DOPPIO_TEST_ON(Devices(), Refusals);

TEST_P(Refusals, Broadcasts) {
  Check({
      {"Add", {Ones({0, 3}), matrix_}, {}, "[0,3] and [2,3]"},
      {"Add", {matrix_, Ones({2})}, {{"broadcast", 1}}, "[2] is not a part of [2,3]"},
      {"Add", {matrix_, Ones({2})}, {{"axis", 0}}, "need `broadcast: 1`"},
      {"Add", {matrix_, vector_}, {{"broadcast", 1}, {"axis", 1}, {"axis_str", "C"}}, "not both"},
      {"Add", {matrix_, vector_}, {{"align_axis", 2}}, "align_axis 2"},
      {"Add", {vector_, matrix_}, {}, "may not overwrite", {"X0"}},
      {"Sub", {matrix_, matrix_}, {{"broadcast", 1}}, "may not overwrite", {"X1"}},
      {"Sum", {matrix_, matrix_, vector_}, {}, "may not overwrite", {"X2"}},
      {"Where", {Ones({3}, kBool), matrix_, matrix_}, {}, "may not overwrite", {"X0"}},
      {"Where", {Ones({3}, kBool), matrix_, matrix_}, {{"broadcast_on_rows", 1}}, "each row"},
  });
}

TEST_P(Refusals, DTypes) {
  Check({
      {"Add", {vector_, Ones({3}, kInt32)}, {}, "Cast"},
      {"Max", {vector_, vector_, Ones({3}, kFloat64)}, {}, "Cast"},
      {"And", {vector_, vector_}, {}, "bool"},
      {"Exp", {Ones({3}, kInt32)}, {}, "int32"},
      {"Cast", {vector_}, {{"to", "quaternion"}}, "must name one of"},
      {"Cast", {vector_}, {{"to", 4}}, "must name one of"},
      {"Cast", {vector_}, {{"to", "quint8"}}, "must name one of"},
  });
}

TEST_P(Refusals, IntegerDivisionByZero) {
  for (const DType dtype : kIntegerTypes.members()) {
    const Tensor divisors = Generate({dtype, {kOddSize}}, [](int64_t i) { return i != 330; });
    Check({{"Div", {Ones({kOddSize}, dtype), divisors}, {}, "division by zero"},
           {"Div", {Ones({1}, dtype), Make({dtype, {1}}, {0})}, {}, "division by zero"}});
  }
}

TEST_P(Refusals, PointwiseArguments) {
  Check({
      {"Pow", {vector_}, {}, "give the exponent once"},
      {"Pow", {vector_, vector_}, {{"exponent", 2.0}}, "give the exponent once"},
      {"Pow", {Ones({3}, kInt32)}, {{"exponent", 0.5}}, "whole `exponent`"},
      {"Clip", {vector_}, {{"min", kNaN}}, "must not be NaN"},
      {"ReluN", {vector_}, {{"n", 0.0}}, "must be positive"},
      {"Logit", {vector_}, {{"eps", 0.5}}, "between 0 and 0.5"},
      {"PRelu", {matrix_, Ones({2})}, {}, "one for each channel"},
      {"PRelu", {vector_, vector_}, {}, "one for each channel"},
      {"PRelu", {matrix_, vector_}, {{"order", "CHWN"}}, "NCHW or NHWC"},
      {"Triu", {vector_}, {}, "two or more dimensions"},
      {"Print", {vector_}, {{"every_n", 0}}, "1 or more", {}},
      {"Print", {vector_}, {{"limit", -1}}, "0 or more", {}},
  });
}

TEST_P(Refusals, Reductions) {
  Check({
      {"SumReduceLike", {matrix_, Ones({2})}, {}, "is not a part of"},
      {"SumReduceLike", {vector_, matrix_}, {}, "more dimensions"},
      {"SumReduceLike", {matrix_, vector_}, {}, "may not overwrite B", {"X1"}},
      {"ReduceSum", {matrix_}, {{"axes", Ints{2}}}, "out of range"},
      {"ReduceBackSum", {matrix_}, {{"num_reduce_dim", 3}}, "`num_reduce_dim` is 3"},
      {"ReduceBackSum", {matrix_, Ones({3}, kInt32)}, {}, "each of the 2 results"},
  });
}

TEST_P(Refusals, Quantization) {
  const Tensor q = Ones({3}, kQUInt8);
  Check({
      {"Quantize", {vector_}, {{"Y_zero_point", 256}}, "0 to 255"},
      {"Quantize", {vector_}, {{"Y_zero_point", 1LL << 32}, {"dtype", "qint32"}}, "qint32 holds"},
      {"Quantize", {vector_}, {{"Y_scale", 0.0}}, "positive"},
      {"Quantize", {vector_}, {{"Y_scale", Floats{1, 2, 3}}}, "`axis`"},
      {"Quantize", {vector_}, {{"Y_scale", Floats{1, 2}}, {"axis", 0}}, "has 2 values"},
      {"Quantize", {vector_}, {{"dtype", "int8"}}, "must name one of"},
      {"Dequantize", {vector_}, {}, "quint8"},
      {"QuantizedAdd", {q, Ones({3}, kQInt8)}, {}, "one dtype"},
      {"Add", {q, q}, {}, "quint8"},
      {"Where", {Ones({3}, kBool), q, Ones({3}, kQUInt8, 2)}, {}, "different scales"},
  });
}

TEST_P(Refusals, Fills) {
  const Tensor one = Ones({});
  Check({
      {"ConstantFill", {vector_}, {{"shape", Ints{3}}}, "not from both"},
      {"ConstantFill", {}, {{"shape", Ints{3, -4}}}, "negative"},
      {"ConstantFill", {}, {{"extra_shape", Ints{3}}}, "need an input"},
      {"ConstantFill", {vector_}, {{"input_as_shape", 1}}, "integers"},
      {"ConstantFill", {}, {{"value", 300}, {"dtype", "uint8"}}, "0 to 255"},
      {"ConstantFill", {}, {{"value", 0.5}, {"dtype", "int32"}}, "does not hold"},
      {"ConstantFill", {vector_, vector_}, {}, "one element"},
      {"GivenTensorFill", {vector_}, {{"values", Floats{1}}}, "needs 3 values"},
      {"GivenTensorFill", {}, {{"values", Floats{1}}, {"dtype", "int32"}}, "as ints"},
      {"GivenTensorIntFill", {}, {{"values", Ints{1LL << 31}}}, "int32 holds"},
      {"Int8GivenTensorFill", {}, {{"values", "ab"}, {"shape", Ints{3}}}, "needs 3 values"},
      {"UniformFill", {}, {{"min", 2.0}}, "min <= max"},
      {"UniformFill", {}, {{"max", kInf}}, "finite"},
      {"UniformFill", {}, {{"max", 1e5}, {"dtype", "float16"}}, "finite"},
      {"UniformFill", {vector_, one}, {}, "both of the inputs"},
      {"UniformFill", {vector_, one, one}, {{"min", 0.0}}, "not as both"},
      {"UniformIntFill", {}, {{"max", 1LL << 31}}, "int32 holds"},
      {"GaussianFill", {}, {{"std", -1.0}}, "0 or more"},
      {"MSRAFill", {vector_}, {}, "2 or more dimensions"},
  });
}

TEST_P(Refusals, Views) {
  const Strings two = {"A", "B"};
  Check({
      {"Transpose", {matrix_}, {{"axes", Ints{1, 1}}}, "dimensions once"},
      {"Transpose", {matrix_}, {{"axes", Ints{0}}}, "dimensions once"},
      {"Split", {matrix_}, {}, "does not split evenly", two},
      {"Split", {matrix_}, {{"split", Ints{4, -1}}}, "add up to 3", two},
      {"Split", {matrix_}, {{"split", Ints{3}}}, "need one each", two},
      {"Split", {matrix_, Ones({2}, kInt32)}, {{"split", Ints{1, 2}}}, "not as both", two},
      {"Split", {matrix_}, {{"add_axis", 1}}, "one slice"},
  });
}

TEST_P(Refusals, ShapesAndImages) {
  const Tensor image = Ones({1, 3, 2, 2});
  Check({
      {"Reshape", {matrix_}, {{"shape", Ints{4, -1}}}, "do not fill the shape [4,-1]"},
      {"Reshape", {matrix_}, {{"shape", Ints{-1, -1}}}, "may have one -1"},
      {"Reshape", {matrix_}, {}, "give the shape"},
      {"Squeeze", {matrix_}, {{"dims", Ints{1}}}, "has size 3"},
      {"ExpandDims", {matrix_}, {{"dims", Ints{0, -4}}}, "from both ends"},
      {"Slice", {vector_}, {{"starts", Ints{2}}, {"ends", Ints{1}}}, "no slice from 2 to 1"},
      {"Slice", {vector_}, {{"starts", Ints{0}}}, "both as arguments"},
      {"Tile", {vector_}, {{"tiles", -1}}, "`tiles` is -1"},
      {"Concat", {matrix_, Ones({3, 3})}, {}, "[2,3] and [3,3]"},
      {"Concat", {matrix_, vector_}, {}, "[2,3] and [3]"},
      {"Concat", {matrix_, Ones({2, 3}, kInt32)}, {}, "Cast"},
      {"Concat", {Ones({1, 1}, kQUInt8), Ones({1, 1}, kQUInt8, 2)}, {}, "different scales"},
      {"ChannelShuffle", {image}, {{"group", 2}}, "the 3 channels"},
      {"PadImage", {image}, {{"pad", 2}, {"mode", "reflect"}}, "too short"},
      {"PadImage", {image}, {{"pad", -9}}, "crop more"},
      {"PadImage", {image}, {{"mode", "wrap"}}, "constant, reflect or edge"},
      {"ResizeNearest", {image}, {{"width_scale", 0.0F}}, "must be positive"},
      {"ResizeNearest", {matrix_}, {}, "rank 4"},
  });
}

TEST_P(Refusals, IndicesAndNormalizations) {
  const Tensor one = Ones({1}, kInt32);
  Check({
      {"Gather", {matrix_, one}, {{"axis", 1}, {"match_outer", 1}}, "must agree"},
      {"SparseLengthsWeightedSum", {matrix_, vector_, one, one}, {}, "3 weights for 1"},
      {"TopK", {vector_}, {{"k", -1}}, "`k` is -1"},
      {"ArgMax", {Ones({2, 0})}, {}, "no elements"},
      {"LayerNorm", {matrix_}, {{"elementwise_affine", 1}}, "gamma and beta go together"},
      {"LayerNorm", {matrix_, vector_, vector_}, {}, "elementwise_affine"},
      {"GroupNorm", {matrix_, vector_, vector_}, {{"group", 2}}, "the 3 channels"},
      {"InstanceNorm", {matrix_, vector_, matrix_}, {}, "must have 3 elements"},
      {"Dropout", {vector_}, {{"ratio", 1.5F}}, "from 0 to 1"},
      {"DotProduct", {matrix_, vector_}, {}, "[2,3] and [3]"},
  });
}

}  // namespace
}  // namespace doppio::test
