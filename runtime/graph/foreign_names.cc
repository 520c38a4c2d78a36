#include "doppio/runtime/graph/foreign_names.h"

#include <array>
#include <utility>

#include "doppio/core/base/text.h"

namespace doppio {
namespace {

// Ours, and the others in lower case, without underscores or a "2d".
constexpr auto kForeignNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"Alias", " identity "},
    {"Attention", " scaleddotproductattention sdpa "},
    {"AveragePool", " avgpool adaptiveavgpool globalaveragepool "},
    {"BatchMatMul", " bmm "},
    {"BooleanMask", " compress maskedselect "},
    {"Cast", " to astype "},
    {"Clip", " clamp hardtanh "},
    {"Concat", " cat concatenate stack "},
    {"ConstantFill", " constantofshape full zeros ones "},
    {"Conv", " convolution "},
    {"DepthToSpace", " pixelshuffle "},
    {"Div", " divide "},
    {"EQ", " equal "},
    {"ExpandDims", " unsqueeze "},
    {"FC", " linear gemm dense fullyconnected innerproduct addmm "},
    {"FindUnique", " unique "},
    {"GE", " greaterorequal greaterequal "},
    {"GRULayer", " gru "},
    {"GT", " greater "},
    {"Gather", " embedding indexselect "},
    {"GaussianFill", " randn randomnormal "},
    {"GroupNorm", " groupnormalization "},
    {"InstanceNorm", " instancenormalization "},
    {"LE", " lessorequal lessequal "},
    {"LSTMLayer", " lstm "},
    {"LT", " less "},
    {"LayerNorm", " layernormalization "},
    {"MaxPool", " globalmaxpool adaptivemaxpool "},
    {"Mul", " multiply "},
    {"NE", " notequal "},
    {"Negative", " neg "},
    {"RMSNorm", " rmsnormalization "},
    {"RNNLayer", " rnn "},
    {"Range", " arange "},
    {"ReluN", " relu6 "},
    {"Remainder", " mod fmod "},
    {"Reshape", " view "},
    {"Resize", " upsample interpolate "},
    {"SigmoidCrossEntropyWithLogits", " bcewithlogitsloss "},
    {"SoftmaxWithLoss", " crossentropyloss softmaxcrossentropyloss "},
    {"SparseLengthsSum", " embeddingbag "},
    {"SpatialBN", " batchnorm batchnormalization "},
    {"Sqr", " square "},
    {"SquaredL2Distance", " mseloss "},
    {"StopGradient", " detach "},
    {"Sub", " subtract "},
    {"Swish", " silu "},
    {"Transpose", " permute "},
    {"Triu", " trilu "},
    {"UniformFill", " rand randomuniform "},
});

}  // namespace

std::string OwnNameFor(std::string_view name, const Strings& types) {
  std::string plain = Lowercase(name.substr(name.find_last_of(".:") + 1));
  std::erase(plain, '_');
  if (plain.ends_with("1d") || plain.ends_with("2d") || plain.ends_with("3d"))
    plain.resize(plain.size() - 2);
  for (const auto& [ours, others] : kForeignNames) {
    if (others.find(StrCat(' ', plain, ' ')) != std::string_view::npos) return std::string(ours);
  }
  for (const std::string& type : types) {
    if (Lowercase(type) == plain) return type;
  }
  return "";
}

}  // namespace doppio
