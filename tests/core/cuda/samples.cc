#include "doppio/tests/core/cuda/samples.h"

#include "doppio/tests/core/cuda/nest_builder.h"

namespace doppio::test {
namespace {

using enum DType;
using enum Primitive;

int Widen(NestBuilder& nest, DType dtype, int value) {
  if (kHalfTypes.contains(dtype)) return nest.Add(kCast, kFloat32, {value});
  return SizeOf(dtype) < 4 ? nest.Add(kCast, kInt32, {value}) : value;
}

Affine UpperTriangleOf(const Shape& sizes) {
  Affine affine = {.steps = Strides(sizes.size())};
  affine.steps.end()[-2] = -1;
  affine.steps.back() = 1;
  return affine;
}

LoopNest MisalignedNest(size_t input_alignment, size_t output_alignment) {
  NestBuilder nest({5003});
  return nest.Store(nest.Load(kInt16, {}, input_alignment), {}, output_alignment);
}

LoopNest PositionNest(int64_t base) {
  NestBuilder nest({33, 35});
  return nest.Store(nest.Index({base, {-1000, 3}}));
}

// With 300, the arguments pass the 4 KB that CUDA once allowed.
LoopNest ManyInputsNest(int count) {
  NestBuilder nest({9, 40});
  int sum = nest.Load(kInt32);
  for (int i = 1; i < count; ++i) {
    sum = nest.Add(kAdd, {sum, nest.Load(kInt32, i % 2 == 0 ? Strides{80, 2} : Strides{0, 1})});
  }
  return nest.Store(sum);
}

LoopNest TwoTransposedNest() {
  NestBuilder nest({3, 70, 44});
  const int wide = nest.Load(kFloat64, {3080, 1, 70});
  const int narrow = nest.Load(kFloat32, {0, -1, 70});
  const int sum = nest.Add(kAdd, {wide, nest.Add(kCast, kFloat64, {narrow})});
  nest.Store(sum);
  return nest.Store(nest.Add(kLt, kBool, {sum, nest.Load(kFloat64, {0, 0, 1})}), {3080, 1, 70});
}

LoopNest ExtremeNest(DType dtype, Primitive reduction, const Shape& sizes, const Strides& result) {
  NestBuilder nest(sizes);
  const int x = nest.Load(dtype);
  const int square = nest.Add(kMul, {x, x});
  nest.Store(square);
  return nest.Reduce(square, result, reduction);
}

// The sums of x - row and of (x - row) * y.
LoopNest TwoSumsNest(const Shape& sizes, const Strides& first, const Strides& second, bool stores) {
  NestBuilder nest(sizes);
  Strides row(sizes.size());
  row.back() = 1;
  const int centered = nest.Add(kSub, {nest.Load(kFloat32), nest.Load(kFloat32, row)});
  if (stores) nest.Store(centered);
  nest.Reduce(centered, first);
  return nest.Reduce(nest.Add(kMul, {centered, nest.Load(kFloat32)}), second);
}

// Only the second input's rows are aligned as those of the first.
LoopNest UnlikeRowsNest(const Strides& result) {
  NestBuilder nest({301, 67});
  const int x = nest.Load(kInt32);
  const int alike = nest.Add(kCast, kInt32, {nest.Load(kInt8, {71, 1})});
  const int unlike = nest.Add(kAdd, {nest.Load(kInt32, {68, 1}), nest.Load(kInt32, {}, 4)});
  const int sum = nest.Add(kAdd, {nest.Add(kMul, {x, alike}), unlike});
  return nest.Reduce(nest.Add(kMul, {sum, nest.Load(kInt32, {1, 0})}), result);
}

}  // namespace

LoopNest AddNest(DType dtype, const Shape& sizes, const Strides& b, const Strides& a) {
  NestBuilder nest(sizes);
  const int x = Widen(nest, dtype, nest.Load(dtype, a));
  const int sum = nest.Add(kAdd, {x, Widen(nest, dtype, nest.Load(dtype, b))});
  return nest.Store(SizeOf(dtype) < 4 ? nest.Add(kCast, dtype, {sum}) : sum);
}

LoopNest CopyNest(DType dtype, const Shape& sizes, const Strides& from, const Strides& to) {
  NestBuilder nest(sizes);
  return nest.Store(nest.Load(dtype, from), to);
}

LoopNest TriuNest(DType dtype, const Shape& sizes, const Strides& from) {
  NestBuilder nest(sizes);
  return nest.Store(nest.Add(kSelect, {nest.Mask(UpperTriangleOf(sizes)), nest.Load(dtype, from),
                                       nest.Constant(dtype, 0)}));
}

LoopNest SumNest(DType dtype, const Shape& sizes, const Strides& result) {
  NestBuilder nest(sizes);
  return nest.Reduce(Widen(nest, dtype, nest.Load(dtype)), result);
}

LoopNest QuantizedAddNest(int64_t size, float scale) {
  NestBuilder nest({size});
  const auto real = [&](uint64_t zero_point) {
    return nest.Add(kDequantize, kFloat32,
                    {nest.Load(kUInt8), nest.Constant(scale), nest.Constant(kInt32, zero_point)});
  };
  const int sum = nest.Add(kAdd, {real(100), real(140)});
  return nest.Store(
      nest.Add(kQuantize, kUInt8, {sum, nest.Constant(0.5F / scale), nest.Constant(kInt32, 128)}));
}

LoopNest MaskedColumnSumNest(int64_t size) {
  NestBuilder nest({size, size});
  const int a = nest.Load(kFloat32);
  const int b = nest.Load(kFloat32);
  const int s = nest.Add(kAdd, {a, b});
  const int both = nest.Add(
      kAnd, {nest.Add(kLt, kBool, {s, nest.Load(kFloat32, {0, 1})}), nest.Add(kLt, kBool, {b, a})});
  const int chosen = nest.Add(kSelect, {both, nest.Add(kMul, {s, a}), s});
  const int mask = nest.Mask(UpperTriangleOf({size, size}));
  return nest.Reduce(nest.Add(kSelect, {mask, chosen, nest.Constant(0)}), {0, 1});
}

LoopNest CenteringNest(DType dtype, const Shape& sizes, const Strides& per_row) {
  NestBuilder nest(sizes);
  const int x = Widen(nest, dtype, nest.Load(dtype));
  const int shifted = nest.Add(kSub, {x, nest.Fold(x, per_row, kRowMax)});
  const int total = nest.Fold(nest.Add(kMul, {shifted, shifted}), per_row);
  const int y = nest.Add(kMul, {shifted, total});
  nest.Store(SizeOf(dtype) < 4 ? nest.Add(kCast, dtype, {y}) : y);
  return nest.Store(total, per_row);
}

std::vector<Sample> Samples() {
  return {
      {"dense_with_tail", AddNest(kFloat32, {10'003}, {})},
      {"one_element", AddNest(kFloat64, {1}, {})},
      {"row", AddNest(kFloat16, {37, 64}, {0, 1})},
      {"odd_row", AddNest(kBFloat16, {37, 67}, {0, 1})},
      {"row_just_shorter_than_a_chunk", AddNest(kUInt8, {37, 15}, {1, 0})},
      {"tiny_rows", AddNest(kInt8, {50, 7, 3}, {3, 0, 1})},
      {"channel", AddNest(kFloat32, {3, 5, 49}, {0, 1, 0})},
      {"both_broadcast", AddNest(kFloat32, {45, 61}, {0, 1}, {1, 0})},
      {"rows_of_half_chunks", AddNest(kFloat32, {4, 3, 5, 6}, {0, 6, 0, 1}, {5, 0, 1, 0})},
      {"reversed_and_sliced", AddNest(kInt64, {21, 10}, {-10, -1}, {30, 2})},
      {"misaligned_input", MisalignedNest(2, 16)},
      {"partly_aligned", MisalignedNest(4, 8)},
      {"misaligned_output", MisalignedNest(16, 2)},
      {"into_a_slice", CopyNest(kFloat32, {40, 12}, {}, {14, 1})},
      {"position", PositionNest(-7)},
      {"position_past_32_bits", PositionNest(int64_t{1} << 40)},
      {"quantized_add", QuantizedAddNest(9001, 0.1F)},
      {"many_inputs", ManyInputsNest(300)},
      {"triu", TriuNest(kFloat32, {60, 8, 8})},
      {"odd_triu_of_bool", TriuNest(kBool, {3, 45, 51})},
      {"transposed", CopyNest(kFloat32, {132, 72}, {1, 132})},
      {"transposed_odd_bytes", CopyNest(kUInt8, {2, 67, 131}, {8777, 1, 67})},
      {"transposed_output", CopyNest(kFloat16, {72, 136}, {}, {1, 72})},
      {"three_channels_first", CopyNest(kFloat32, {2, 3, 1500}, {4500, 1, 3})},
      {"three_channels_last", CopyNest(kFloat32, {2, 1500, 3}, {4500, 1, 1500})},
      {"transposed_triu", TriuNest(kInt16, {80, 96}, {1, 80})},
      {"two_transposed", TwoTransposedNest()},
      {"sum_to_scalar", SumNest(kFloat32, {100'000}, {0})},
      {"odd_sum_of_bytes", SumNest(kUInt8, {100'003}, {0})},
      {"long_rows", SumNest(kFloat16, {3, 50'000}, {1, 0})},
      {"short_rows", SumNest(kFloat64, {1000, 6}, {1, 0})},
      {"wide_columns", SumNest(kFloat32, {300, 520}, {0, 1})},
      {"few_rows_of_columns", SumNest(kInt8, {3, 5008}, {0, 1})},
      {"narrow_columns", SumNest(kFloat32, {10'000, 16}, {0, 1})},
      {"three_columns", SumNest(kInt64, {20'001, 3}, {0, 1})},
      {"middle_axis", SumNest(kFloat32, {5, 2000, 6}, {6, 0, 1})},
      {"transposed_result", SumNest(kFloat32, {5, 30, 8}, {1, 0, 5})},
      {"outer_axes", SumNest(kFloat32, {40, 5, 784}, {0, 1, 0})},
      {"outer_axes_in_short_runs", SumNest(kFloat32, {700, 70, 2}, {0, 1, 0})},
      {"odd_outer_axes", SumNest(kFloat32, {41, 5, 55}, {0, 1, 0})},
      {"odd_middle_axis", SumNest(kFloat16, {3, 1001, 45}, {1, 0, 3})},
      {"odd_narrow_columns", SumNest(kFloat32, {9001, 13}, {0, 1})},
      {"unlike_rows", UnlikeRowsNest({1, 0})},
      {"unlike_columns", UnlikeRowsNest({0, 1})},
      {"two_column_sums", TwoSumsNest({3000, 24}, {0, 1}, {0, 2}, true)},
      {"two_odd_column_sums", TwoSumsNest({900, 131}, {0, 1}, {0, 1}, false)},
      {"two_odd_row_sums", TwoSumsNest({30, 3, 999}, {0, 1, 0}, {0, 1, 0}, false)},
      {"short_rows_in_stages", CenteringNest(kFloat32, {500, 8}, {1, 0})},
      {"a_warp_to_a_row", CenteringNest(kFloat16, {37, 768}, {1, 0})},
      {"a_block_to_an_odd_row", CenteringNest(kFloat32, {5, 3001}, {1, 0})},
      {"a_cluster_to_a_row", CenteringNest(kBFloat16, {3, 50'264}, {1, 0})},
      {"columns_in_stages", CenteringNest(kFloat32, {3, 100, 44}, {44, 0, 1})},
      {"a_cluster_to_columns", CenteringNest(kFloat64, {700, 40}, {0, 1})},
      {"groups_of_last_channels", CenteringNest(kInt32, {2, 49, 8, 6}, {8, 0, 1, 0})},
      {"masked_columns", MaskedColumnSumNest(64)},
      {"odd_masked_columns", MaskedColumnSumNest(257)},
      {"max_with_side_output", ExtremeNest(kFloat32, kRowMax, {900, 36}, {0, 1})},
      {"min_with_side_output", ExtremeNest(kInt32, kRowMin, {2, 30'002}, {1, 0})},
  };
}

}  // namespace doppio::test
