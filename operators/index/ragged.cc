// Moves rows between ragged lists and padded tensors. The data decide the shapes, so most of these
// run on the host, and copy a run of rows at a time.

#include <algorithm>
#include <limits>
#include <numeric>
#include <unordered_map>

#include "doppio/core/schema/schema_info.h"
#include "doppio/operators/builtin.h"
#include "doppio/operators/common/dimensions.h"
#include "doppio/operators/common/dtypes.h"
#include "doppio/operators/index/indices.h"

namespace doppio {
namespace {

Ints HostIntegers(const Tensor& tensor) { return tensor.Cast(DType::kInt64).ToVector<int64_t>(); }

Ints HostLengths(const Tensor& tensor) {
  Ints lengths = HostIntegers(tensor);
  const auto is_length = [](int64_t length) {
    return std::in_range<int32_t>(length) && length >= 0;
  };
  Require(tensor.rank() == 1 && std::ranges::all_of(lengths, is_length),
          "the lengths must be a vector, and none may be negative");
  return lengths;
}

void RequireTotal(const Ints& lengths, int64_t rows) {
  const int64_t total = std::reduce(lengths.begin(), lengths.end());
  Require(total == rows, "the lengths add up to ", total, ", and there are ", rows, " rows");
}

// Copies rows of an input, whose first `outer` dimensions count them, into output 0.
class RowMover {
 public:
  RowMover(DynamicCall& call, int input, int outer, Shape counts)
      : from_(call.input_tensor(input).Contiguous()) {
    Require(from_.rank() >= outer, "input ", input, " is ", from_.spec(), ", and must have rank ",
            outer, " or more");
    counts.insert(counts.end(), from_.shape().begin() + outer, from_.shape().end());
    to_ = call.AllocateOutput(0, {from_.dtype(), counts});
    row_bytes_ = SizeFrom(from_.shape(), outer) * static_cast<int64_t>(SizeOf(from_.dtype()));
  }

  // Repeats the pattern all over the output.
  void Fill(const Tensor& pattern) const {
    auto* to = static_cast<char*>(to_.raw_data());
    if (to_.bytes() > 0)
      std::copy_n(static_cast<const char*>(pattern.raw_data()), pattern.bytes(), to);
    for (size_t done = pattern.bytes(); done < to_.bytes(); done *= 2)
      std::copy_n(to, std::min(done, to_.bytes() - done), to + done);
  }

  void Move(int64_t from, int64_t to, int64_t rows) const {
    std::copy_n(static_cast<const char*>(from_.raw_data()) + from * row_bytes_, rows * row_bytes_,
                static_cast<char*>(to_.raw_data()) + to * row_bytes_);
  }

 private:
  Tensor from_;
  Tensor to_;
  int64_t row_bytes_;
};

int64_t RowsOfInput(const DynamicCall& call, int input) {
  Require(call.input_tensor(input).rank() > 0, "input ", input, " must have rows");
  return call.input_tensor(input).shape()[0];
}

void BooleanMask(DynamicCall& call) {
  const Tensor mask = call.input_tensor(1).Contiguous();
  Require(mask.shape() == Shape{RowsOfInput(call, 0)},
          "the mask must have an element for each row");
  Ints kept;
  for (int64_t row = 0; row < mask.size(); ++row) {
    if (mask.data<bool>()[row]) kept.push_back(row);
  }
  const RowMover rows(call, 0, 1, {std::ssize(kept)});
  for (int64_t i = 0; i < std::ssize(kept); ++i) rows.Move(kept[i], i, 1);
  if (call.num_outputs() > 1) call.SetOutput(1, Tensor::From({std::ssize(kept)}, kept));
}

void PackSegments(DynamicCall& call) {
  const Ints lengths = HostLengths(call.input_tensor(0));
  RequireTotal(lengths, RowsOfInput(call, 1));
  int64_t width = call.arg<int64_t>("max_length");
  if (width < 0) width = lengths.empty() ? 0 : std::ranges::max(lengths);
  const RowMover rows(call, 1, 1, {std::ssize(lengths), width});
  const DType dtype = call.input_tensor(1).dtype();
  Require(!call.arg<bool>("pad_minf") || kFloatTypes.contains(dtype), "`pad_minf` is for floats");
  rows.Fill(Tensor::From<float>(
                {}, {call.arg<bool>("pad_minf") ? -std::numeric_limits<float>::infinity() : 0})
                .Cast(dtype));
  std::vector<bool> is_present(call.num_outputs() > 1 ? lengths.size() * width : 0);
  for (int64_t s = 0, first = 0; s < std::ssize(lengths); first += lengths[s++]) {
    rows.Move(first, s * width, std::min(lengths[s], width));
    if (!is_present.empty())
      std::fill_n(is_present.begin() + s * width, std::min(lengths[s], width), true);
  }
  if (call.num_outputs() > 1)
    call.SetOutput(1, Tensor::From({std::ssize(lengths), width}, is_present));
}

void UnpackSegments(DynamicCall& call) {
  Ints lengths = HostLengths(call.input_tensor(0));
  const Shape& shape = call.input_tensor(1).shape();
  Require(shape.size() >= 2 && shape[0] == std::ssize(lengths),
          "the data must be [lengths, longest, ...]");
  const int64_t limit = call.arg<int64_t>("max_length");
  Require(limit < 0 || limit == shape[1], "`max_length` is ", limit, ", and the data have ",
          shape[1]);
  for (int64_t& length : lengths) {
    Require(length <= shape[1] || limit >= 0, "a length is ", length, ", and the data have ",
            shape[1]);
    length = std::min(length, shape[1]);
  }
  const RowMover rows(call, 1, 2, {std::reduce(lengths.begin(), lengths.end())});
  for (int64_t s = 0, first = 0; s < shape[0]; first += lengths[s++])
    rows.Move(s * shape[1], first, lengths[s]);
}

void GatherRanges(DynamicCall& call) {
  const Shape& shape = call.input_tensor(1).shape();
  Require(shape.size() == 3 && shape[2] == 2, "the ranges must be [examples, ranges, 2]");
  const Ints ranges = HostIntegers(call.input_tensor(1));
  const int64_t size = RowsOfInput(call, 0);
  Ints totals(shape[0]);
  for (int64_t r = 0; r < shape[0] * shape[1]; ++r) {
    const int64_t start = ranges[2 * r];
    const int64_t length = ranges[2 * r + 1];
    Require(length == 0 || (start >= 0 && length > 0 && length <= size - start), "the range of ",
            length, " from ", start, " leaves the ", size, " rows");
    totals[r / shape[1]] += length;
  }
  const RowMover rows(call, 0, 1, {std::reduce(totals.begin(), totals.end())});
  for (int64_t i = 0, first = 0; i < std::ssize(ranges); first += ranges[i + 1], i += 2) {
    if (ranges[i + 1] > 0) rows.Move(ranges[i], first, ranges[i + 1]);
  }
  call.SetOutput(1, Tensor::From({shape[0]}, totals).Cast(DType::kInt32));
}

void SparseToDenseMask(DynamicCall& call) {
  const Ints ids = HostIntegers(call.input_tensor(0));
  const bool has_lengths = call.num_inputs() == 4;
  const Ints lengths = has_lengths ? HostLengths(call.input_tensor(3)) : Ints{std::ssize(ids)};
  RequireTotal(lengths, std::ssize(ids));
  const Tensor fallback = call.input_tensor(2).Contiguous();
  const Tensor& values = call.input_tensor(1);
  Require(RowsOfInput(call, 1) == std::ssize(ids) && fallback.dtype() == values.dtype() &&
              fallback.size() == SizeFrom(values.shape(), 1),
          "there must be a value for each id, and each must be like the default");
  const int64_t invalid = std::ranges::count_if(ids, [](int64_t id) { return id < 0; });
  Require(invalid == 0 || invalid < call.arg<int64_t>("max_skipped_indices"), invalid,
          " ids are negative");

  std::unordered_map<int64_t, int64_t> places;
  for (const int64_t id : call.arg<Ints>("mask"))
    Require(id >= 0 && places.emplace(id, std::ssize(places)).second, "`mask` repeats ", id,
            ", or it is negative");
  Shape counts = {std::ssize(places)};
  if (has_lengths) counts.insert(counts.begin(), std::ssize(lengths));
  const RowMover rows(call, 1, 1, counts);
  rows.Fill(fallback);
  std::vector<bool> is_present(NumElements(counts));
  for (int64_t s = 0, term = 0; s < std::ssize(lengths); ++s) {
    for (const int64_t end = term + lengths[s]; term < end; ++term) {
      const auto place = places.find(ids[term]);
      if (place == places.end()) continue;
      rows.Move(term, s * counts.back() + place->second, 1);
      is_present[s * counts.back() + place->second] = true;
    }
  }
  if (call.num_outputs() > 1) call.SetOutput(1, Tensor::From(counts, is_present));
}

Parts LengthsToRanges(Composer& op) {
  Require(op.input(0).rank() == 1, "the lengths must be a vector");
  const Part lengths =
      CastPart(op, op.Reshape(op.input_part(0), {op.input(0).size(), 1}), DType::kInt32);
  return {op.Concat({op.Add("CumSum", {lengths}, {{"exclusive", true}}), lengths}, 1)};
}

template <class T>
void SumIntoSegments(const Tensor& rows, const Ints& ids, const Tensor& sums) {
  const int64_t width = SizeFrom(rows.shape(), 1);
  std::fill_n(sums.data<T>(), sums.size(), T{});
  const T* from = rows.data<T>();
  T* const first = sums.data<T>();
  for (const int64_t id : ids) {
    T* to = first + id * width;
#pragma omp simd
    for (int64_t i = 0; i < width; ++i) to[i] += from[i];
    from += width;
  }
}

void UnsortedSegmentSum(DynamicCall& call) {
  const Tensor& data = call.input_tensor(0);
  Require(call.input_tensor(1).shape() == Shape{RowsOfInput(call, 0)},
          "there must be a segment for each row");
  const Ints ids = HostIntegers(call.input_tensor(1));
  Shape shape = data.shape();
  shape[0] = call.arg<int64_t>("num_segments");
  if (shape[0] < 0) shape[0] = ids.empty() ? 0 : std::min(std::ranges::max(ids), INT64_MAX - 1) + 1;
  for (const int64_t id : ids)
    Require(0 <= id && id < shape[0], "the segment ", id, " is out of range");
  const Tensor rows = data.Cast(Widened(data.dtype())).Contiguous();
  const Tensor sums({rows.dtype(), shape});
  rows.dtype() == DType::kFloat64 ? SumIntoSegments<double>(rows, ids, sums)
                                  : SumIntoSegments<float>(rows, ids, sums);
  call.SetOutput(0, sums.Cast(data.dtype()));
}

void AddOnHost(Registry& registry, Schema schema, void (*kernel)(DynamicCall&)) {
  registry.AddDynamicKernel(schema.info().type, DeviceType::kCpu, kernel);
  registry.Add(schema.Dynamic());
}

}  // namespace

DOPPIO_OPERATORS(ragged, registry) {
  AddOnHost(registry,
            Schema("BooleanMask")
                .Doc("The rows where the mask is true.")
                .Input("data", kUnquantizedTypes)
                .Input("mask", kBoolType)
                .Output("Y")
                .OptionalOutput("rows", "Their places, as int64.")
                .Gradient([](Backward& b) {
                  b.Add("SparseToDense", {b.output(1), b.output_gradient(0), b.input(0)},
                        {b.input_gradient(0)});
                }),
            BooleanMask);
  AddOnHost(
      registry,
      Schema("PackSegments")
          .Doc("Pads runs of rows to one length.")
          .Input("lengths", kIndexTypes)
          .Input("data", kUnquantizedTypes)
          .Output("Y", "[runs, length, ...]")
          .OptionalOutput("presence", "False for padding.")
          .Arg("max_length", -1, "The length, to which longer runs are cut; else the longest.")
          .Arg("pad_minf", false, "Pad with minus infinity, and not with 0.")
          .IgnoredArgs({"return_presence_mask"})
          .Gradient([](Backward& b) {
            b.Add("UnpackSegments", {b.input(0), b.output_gradient(0)}, {b.input_gradient(1)}, {});
          }),
      PackSegments);
  AddOnHost(registry,
            Schema("UnpackSegments")
                .Doc("Undoes PackSegments.")
                .Input("lengths", kIndexTypes)
                .Input("data", kUnquantizedTypes)
                .Output("Y")
                .Arg("max_length", -1, "As in PackSegments.")
                .IgnoredArgs({"pad_minf", "return_presence_mask"})
                .Gradient([](Backward& b) {
                  const std::string packed = b.Temporary();
                  const std::string shape = b.Temporary();
                  const std::string padding = b.Temporary();
                  const std::string longer = b.Temporary();
                  const std::string zero = b.Temporary();
                  // The data may be padded past the longest run.
                  b.Add("PackSegments", {b.input(0), b.output_gradient(0)}, {packed}, {});
                  b.Add("ZerosLike", {b.input(1)}, {padding}, {});
                  b.Add("Concat", {packed, padding}, {longer}, {{"axis", 1}});
                  b.Add("Shape", {b.input(1)}, {shape}, {});
                  b.Add("ZerosLike", {shape}, {zero}, {});
                  b.Add("Slice", {longer, zero, shape}, {b.input_gradient(1)}, {});
                }),
            UnpackSegments);
  AddOnHost(registry,
            Schema("GatherRanges")
                .Doc("Joins ranges of rows.")
                .Input("data", kUnquantizedTypes)
                .Input("ranges", kIndexTypes, "[examples, ranges, 2]: each a start and a length.")
                .Output("Y")
                .Output("lengths", "Of each example, as int32."),
            GatherRanges);
  AddOnHost(registry,
            Schema("SparseToDenseMask")
                .Doc("The value of each id in `mask`, or the default.")
                .Input("ids", kIndexTypes)
                .Input("values", kUnquantizedTypes)
                .Input("default", kUnquantizedTypes)
                .OptionalInput("lengths", kIndexTypes, "Splits the ids into examples.")
                .Output("Y")
                .OptionalOutput("presence", "False for a default.")
                .RequiredArg("mask", {ArgumentKind::kInts}, "The ids to keep, in order.")
                .Arg("max_skipped_indices", 50, "So many negative ids are an error.")
                .IgnoredArgs({"return_presence_mask"}),
            SparseToDenseMask);
  registry.Add(Schema("LengthsToRanges")
                   .Doc("The start and the length of each run, as int32 [runs, 2].")
                   .Input("lengths", kIndexTypes)
                   .Output("ranges")
                   .Composite(LengthsToRanges));

  AddOnHost(registry,
            Schema("UnsortedSegmentSum")
                .Doc("The sum of the rows of each segment.")
                .Input("data", kFloatTypes)
                .Input("segments", kIndexTypes, "One for each row.")
                .Output("Y")
                .Arg("num_segments", -1, "Else the highest segment tells.")
                .Gradient([](Backward& b) {
                  b.Add("Gather", {b.output_gradient(0), b.input(1)}, {b.input_gradient(0)}, {});
                }),
            UnsortedSegmentSum);
}

}  // namespace doppio
