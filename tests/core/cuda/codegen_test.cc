// The generator and NVRTC need no GPU.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>
#include <utility>

#include "doppio/core/cuda/codegen/generate.h"
#include "doppio/core/cuda/codegen/needs.h"
#include "doppio/core/cuda/compiler.h"
#include "doppio/core/error.h"
#include "doppio/tests/core/cuda/nest_builder.h"
#include "doppio/tests/core/cuda/samples.h"

#include "doppio/operators/nn/cuda/generated.h"

namespace doppio::cuda {
namespace {

using namespace doppio::test;
using enum DType;
using enum Primitive;
using testing::HasSubstr;

constexpr int kMultiprocessors = 132;

GeneratedKernel Generate(const LoopNest& nest) {
  return GenerateKernel(nest, {kMultiprocessors, 8}).value();
}

void ExpectCompiles(const std::string& source, int architecture = 90) {
  EXPECT_THAT(Compile(StrCat(Prelude(), source), architecture, DiskCache()),
              testing::StartsWith("\177ELF"));
}

TEST(CodegenTest, EverySampleCompiles) {
  std::set<std::string> seen;
  for (const Sample& sample : Samples()) {
    SCOPED_TRACE(sample.name);
    const std::string source = Generate(sample.nest).source;
    if (seen.insert(source).second) ExpectCompiles(source);
  }
}

// Each kind of kernel that is not a plain loop's.
std::vector<GeneratedKernel> OtherKernels() {
  const auto generate = [](DType dtype, int64_t pixels, int64_t taps,
                           const std::optional<Weights>& narrow) {
    Layer layer = {{1, {{{}, {}, {pixels + taps - 1, pixels, taps}}}, 64, 64, 64, 64},
                   {dtype, Precision::kFp32, 16},
                   taps > 1 ? 64 : 1,
                   false,
                   {.bias = true}};
    Programs programs = {.epilogue = CopyNest(dtype, {pixels, 64}, {64, 1}), .has_epilogue = true};
    programs.epilogue.inputs.resize(5, {dtype, {0, 0}});
    if (pixels == 2) programs.prologue = programs.epilogue;
    return GenerateLayer(layer, programs, narrow, kMultiprocessors).value();
  };
  return {
      GenerateBundle(std::array{AddNest(kFloat16, {37, 67}, {0, 1}), TriuNest(kBool, {99, 99})}),
      generate(kBFloat16, 2, 1, std::nullopt),
      generate(kFloat16, 9, 1, Weights{kUInt8, 4, 32, 8, kFloat16}),
      generate(kFloat16, 1 << 16, 1, std::nullopt), generate(kFloat32, 99, 3, std::nullopt)};
}

TEST(CodegenTest, TheTransposesOfABundleShareTheirTiles) {
  const LoopNest transpose = CopyNest(kFloat64, {300, 300}, {1, 300});
  const GeneratedKernel bundle = GenerateBundle(std::vector(8, transpose));
  EXPECT_EQ(bundle.shared_bytes, Generate(transpose).shared_bytes);
  ExpectCompiles(bundle.source);
}

TEST(CodegenTest, CompilesForEveryCurrentGpu) {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 120}) {
    const Target target = {kMultiprocessors, architecture >= 90 ? 8 : 1};
    std::vector<GeneratedKernel> kernels = OtherKernels();
    for (const LoopNest& nest :
         {SumNest(kBFloat16, {37, 64}, {0, 1}), CenteringNest(kFloat32, {64, 30'000}, {1, 0})})
      kernels.push_back(GenerateKernel(nest, target).value());
    // An older NVRTC gives PTX for the newest.
    for (const GeneratedKernel& kernel : kernels)
      EXPECT_THAT(Compile(StrCat(Prelude(), kernel.source), architecture, DiskCache()),
                  HasSubstr(kKernelName));
  }
}

TEST(CodegenTest, AGpuThatIsNewerThanNvrtcGetsPtx) {
  const std::string source = Generate(AddNest(kFloat32, {7}, {})).source;
  const std::string ptx = Compile(StrCat(Prelude(), source), 990, DiskCache());
  EXPECT_THAT(ptx, HasSubstr(StrCat(".entry ", kKernelName)));
  EXPECT_THAT(ptx, HasSubstr("add.rn.f32"));  // Which the driver may not merge with a product.
  EXPECT_EQ(ptx.back(), '\0');
}

TEST(CodegenTest, IndicesAre64BitsOnlyWhereTheyMustBe) {
  EXPECT_THAT(Generate(TriuNest(kBool, {46340, 46340})).source, HasSubstr("Index = u32"));
  for (const LoopNest& nest :
       {TriuNest(kBool, {46341, 46341}), CopyNest(kUInt8, {3}, {-(int64_t{1} << 31)}),
        CopyNest(kUInt8, {65537, 65537}, {1, 65537}), SumNest(kUInt8, {65537, 65537}, {0, 1})}) {
    const std::string source = Generate(nest).source;
    EXPECT_THAT(source, HasSubstr("Index = u64"));
    ExpectCompiles(source);
  }
}

TEST(CodegenTest, NewSizesAndScalesReuseTheSource) {
  const std::vector<std::pair<LoopNest, LoopNest>> pairs = {
      {AddNest(kFloat32, {7}, {}), AddNest(kFloat32, {1 << 26}, {})},
      {AddNest(kFloat16, {2, 64, 3136}, {0, 1, 0}), AddNest(kFloat16, {255, 64, 3136}, {0, 1, 0})},
      {QuantizedAddNest(100, 0.1F), QuantizedAddNest(4096, 0.25F)},
      {CopyNest(kInt32, {2, 64, 64}, {4096, 1, 64}),
       CopyNest(kInt32, {9, 128, 96}, {12288, 1, 128})},
      {SumNest(kFloat32, {2, 1000}, {0, 1}), SumNest(kFloat32, {50'001, 1000}, {0, 1})},
      {SumNest(kFloat32, {2, 1000}, {1, 0}), SumNest(kFloat32, {50'001, 1000}, {1, 0})},
      {MaskedColumnSumNest(64), MaskedColumnSumNest(8192)}};
  for (const auto& [small, large] : pairs) {
    EXPECT_EQ(Generate(small).source, Generate(large).source);
    EXPECT_NE(Generate(small).parameters, Generate(large).parameters);
  }
}

TEST(CodegenTest, ReductionsOfAnyShapeFillTheGpu) {
  constexpr int64_t kSize = 1 << 24;
  std::vector<LoopNest> nests = {SumNest(kFloat32, {kSize + 1}, {0})};
  for (const int64_t side : {2, 3, 16, 49, 1000, 4096, 100'003, 1 << 23}) {
    nests.push_back(SumNest(kFloat32, {side, kSize / side}, {0, 1}));
    nests.push_back(SumNest(kFloat32, {side, kSize / side}, {1, 0}));
    nests.push_back(SumNest(kFloat32, {side, 3, kSize / side}, {0, 1, 0}));
  }
  for (const LoopNest& nest : nests) {
    const GeneratedKernel kernel = Generate(nest);
    EXPECT_GE(kernel.blocks * kernel.threads, 512 * kMultiprocessors) << StrCat(nest.sizes);
    EXPECT_LE(kernel.scratch_bytes, kSize / 8) << StrCat(nest.sizes);
  }
}

TEST(CodegenTest, ARowStaysInRegistersAsFarAsAClusterHoldsIt) {
  EXPECT_EQ(Generate(CenteringNest(kFloat16, {64, 8192}, {1, 0})).cluster, 1);
  const LoopNest vocabulary = CenteringNest(kFloat32, {64, 151'936}, {1, 0});
  EXPECT_GT(Generate(vocabulary).cluster, 1);
  EXPECT_FALSE(GenerateKernel(vocabulary, {kMultiprocessors, 1}));
}

TEST(CodegenTest, ASmallReductionIsNotSplit) {
  EXPECT_EQ(Generate(MaskedColumnSumNest(64)).counters, 0);
}

TEST(CodegenTest, RefusesMoreInputsThanAKernelCanTake) {
  NestBuilder nest({8});
  int sum = nest.Load(kFloat32);
  for (int i = 1; i < 5000; ++i) sum = nest.Add(kAdd, {sum, nest.Load(kFloat32)});
  EXPECT_THAT([&] { Generate(nest.Store(sum)); },
              testing::ThrowsMessage<Error>(HasSubstr("cannot take 5000 inputs")));
}

TEST(NeedsTest, FollowsEachSideOfEachMask) {
  NestBuilder nest({4, 4});
  const int upper = nest.Mask({0, {-1, 1}});
  const int lower = nest.Mask({0, {1, -1}});
  const int both = nest.Load(kInt32);
  const int never = nest.Load(kInt32);
  const int either = nest.Load(kInt32);
  const int above = nest.Add(kSelect, {lower, nest.Add(kSelect, {upper, both, never}), either});
  const std::vector<Need> needs =
      FindNeeds(nest.Store(nest.Add(kSelect, {upper, above, either})).program);
  EXPECT_EQ(needs[upper], Need{MaskValues{}});
  EXPECT_EQ(needs[both], (Need{MaskValues{{0, true}, {1, true}}}));
  EXPECT_EQ(needs[never], Need{});
  EXPECT_EQ(needs[either], (Need{MaskValues{{0, false}}, MaskValues{{0, true}, {1, false}}}));
}

}  // namespace
}  // namespace doppio::cuda
