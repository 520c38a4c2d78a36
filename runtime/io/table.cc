#include "doppio/runtime/io/table.h"

#include <csv.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/runtime/io/numbers.h"

namespace doppio::io {
namespace {

template <class T>
std::optional<T> ParsedWhole(std::string_view text) {
  T number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// The first of a tab, a semicolon and a comma that the first line has outside quotes.
char SeparatorOf(std::string_view text, char otherwise) {
  std::string marks;
  bool is_quoted = false;
  for (const char c : text.substr(std::min(text.find_first_not_of("\r\n"), text.size()))) {
    if (c == '"') is_quoted = !is_quoted;
    if (!is_quoted && (c == '\n' || c == '\r')) break;
    if (!is_quoted) marks += c;
  }
  for (const char mark : {'\t', ';'}) {
    if (marks.find(mark) != std::string::npos && otherwise != '\t') return mark;
  }
  return otherwise;
}

std::vector<size_t> CountFrom(size_t first, size_t end) {
  std::vector<size_t> numbers(end - first);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace

bool IsTable(const std::filesystem::path& path) {
  return ExtensionOf(path) == ".csv" || ExtensionOf(path) == ".tsv";
}

Table::Table(const std::filesystem::path& path) {
  constexpr size_t kLargestTable = 256 << 20;
  constexpr std::string_view kMark = "\xEF\xBB\xBF";
  constexpr std::string_view kHint = "sep=";  // Excel's.
  InputFile file(path);
  RefuseOtherFormats(file.head(), "a table of text");
  const std::string bytes = ReadRest(file, kLargestTable);
  std::string_view text = bytes;
  if (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  if (text.starts_with(kHint) && text.find_first_of("\r\n") == kHint.size() + 1) {
    separator_ = text[kHint.size()];
    text.remove_prefix(kHint.size() + 1);
  } else {
    separator_ = SeparatorOf(text, ExtensionOf(path) == ".tsv" ? '\t' : ',');
  }
  Split(text);
  Square();
  SettleDecimals();
  TakeHeader();
  Require(!rows_.empty(), "it has a header and no rows");
}

void Table::Split(std::string_view text) {
  const auto on_cell = [](void* cell, size_t size, void* rows) {
    static_cast<std::vector<Row>*>(rows)->back().cells.push_back(
        size > 0 ? std::string(static_cast<char*>(cell), size) : "");
  };
  const auto on_row = [](int /*end*/, void* data) {
    auto& rows = *static_cast<std::vector<Row>*>(data);
    rows.push_back({std::ssize(rows) + 1, {}});
  };
  rows_ = {{1, {}}};
  csv_parser parser{};
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, separator_);
  csv_set_space_func(&parser, [](unsigned char c) { return static_cast<int>(c == ' '); });
  const bool is_sound =
      csv_parse(&parser, text.data(), text.size(), on_cell, on_row, &rows_) == text.size() &&
      csv_fini(&parser, on_cell, on_row, &rows_) == 0;
  Require(is_sound, "row ", rows_.size(), " has a quote that is stray, or is never closed");
}

// Spreadsheets add empty rows and columns around what was typed.
void Table::Square() {
  const auto used = [](const Row& row) -> size_t {
    return row.cells.rend() -
           std::find_if_not(row.cells.rbegin(), row.cells.rend(), std::mem_fn(&std::string::empty));
  };
  std::erase_if(rows_, [&](const Row& row) { return used(row) == 0; });
  Require(!rows_.empty(), "it is empty");
  const size_t cells = rows_[0].cells.size();
  Require(used(rows_[0]) > 1 || used(rows_.back()) == 1,
          "the first row has one cell, and the last more; delete any title above the header, and "
          "write no decimal comma between commas");
  for (const Row& row : rows_) {
    Require(used(row) <= cells && row.cells.size() >= used(rows_[0]), "row ", row.number, " has ",
            Counted(std::ssize(row.cells), "cell"), ", and row ", rows_[0].number, " has ", cells,
            separator_ == ',' && row.cells.size() > cells
                ? "; a decimal comma needs ; between the cells"
                : "");
    width_ = std::max(width_, used(row));
  }
  for (Row& row : rows_) row.cells.resize(width_);
  for (size_t c = width_; c-- > 0;) {
    if (std::ranges::any_of(rows_, [&](const Row& row) { return !row.cells[c].empty(); })) continue;
    for (Row& row : rows_) row.cells.erase(row.cells.begin() + static_cast<int64_t>(c));
    --width_;
  }
}

void Table::SettleDecimals() {
  if (separator_ == ',') return;
  has_decimal_commas_ = true;
  std::string with_comma;
  std::string with_point;
  bool may_be_thousands = true;
  for (const Row& row : rows_) {
    for (const std::string& cell : row.cells) {
      const size_t mark = cell.find_first_of(",.");
      if (mark == std::string::npos || !NumberIn(cell)) continue;
      (cell[mark] == ',' ? with_comma : with_point) = cell;
      if (cell[mark] == ',') may_be_thousands &= cell.size() - mark == 4 && cell.find("0,") > 1;
    }
  }
  Require(with_comma.empty() || with_point.empty(), "it has both ", with_comma, " and ", with_point,
          ", so one of them marks thousands; save the numbers without such marks");
  Require(with_comma.empty() || !may_be_thousands || separator_ == ';', "the comma in ", with_comma,
          " may mark decimals or thousands; save the numbers with a point, and no other mark");
}

// The first row is a header if it has text above numbers.
void Table::TakeHeader() {
  const Strings& first = rows_[0].cells;
  std::optional<size_t> text;
  std::optional<size_t> number;
  bool counts_columns = width_ > 1;
  bool has_fractions = false;
  for (size_t c = 0; c < width_; ++c) {
    const bool is_numeric =
        rows_.size() == 1 || std::any_of(rows_.begin() + 1, rows_.end(), [&](const Row& row) {
          return NumberIn(row.cells[c]).has_value();
        });
    if (is_numeric && !first[c].empty()) (NumberIn(first[c]) ? number : text) = c;
    counts_columns &= first[c] == std::to_string(c);
    has_fractions |= rows_.size() > 1 && rows_[1].cells[c].find_first_of(".,") != std::string::npos;
  }
  if (text && number) {
    Fail("the first row has the text ", Quoted(first[*text]), " and the number ", first[*number],
         " above numbers, so it may be a header or not; mend the cell, or name every column with "
         "text");
  }
  Require(!counts_columns || !has_fractions,
          "the first row counts 0, 1 and so on, as pandas does for ",
          "columns with no names; delete it, or put a header of names first");
  if (number) return;
  header_ = first;
  rows_.erase(rows_.begin());
  if (!header_[0].empty()) return;
  // pandas and R label their rows in a first column that has no name.
  header_.erase(header_.begin());
  for (Row& row : rows_) row.cells.erase(row.cells.begin());
  --width_;
}

std::optional<long double> Table::NumberIn(std::string cell) const {
  if (cell.starts_with('+')) cell.erase(0, 1);
  if (const auto integer = ParsedWhole<int64_t>(cell)) return *integer;
  if (has_decimal_commas_) std::ranges::replace(cell, ',', '.');
  if (const auto real = ParsedWhole<double>(cell)) return *real;
  const std::string word = Lowercase(cell);
  return word == "true" ? std::optional(1) : word == "false" ? std::optional(0) : std::nullopt;
}

std::string Table::NameOf(size_t column) const {
  return header_.empty() ? std::to_string(column) : Quoted(header_[column]);
}

std::optional<size_t> Table::Find(const std::string& column) const {
  Require(std::ranges::count(header_, column) <= 1, "it has two columns named ", Quoted(column));
  const auto named = std::ranges::find(header_, column);
  if (named != header_.end()) return named - header_.begin();
  const std::optional<size_t> number = ParsedWhole<size_t>(column);
  return number && *number < width_ ? number : std::nullopt;
}

Tensor Table::Numbers(const Selection& columns, bool as_vector) const {
  std::vector<long double> numbers;
  for (const Row& row : rows_) {
    for (const size_t c : columns) {
      const std::string& cell = row.cells[c];
      const std::optional<long double> number = NumberIn(cell);
      if (!number) {
        const bool has_comma = cell.find(',') != std::string::npos;
        Fail("row ", row.number, ", column ", NameOf(c),
             cell.empty() ? " is empty" : " holds " + Quoted(cell.substr(0, 80)),
             ", and must hold a number", has_comma ? ", with a decimal point and no comma" : "");
      }
      numbers.push_back(*number);
    }
  }
  Shape shape = {std::ssize(rows_)};
  if (!as_vector) shape.push_back(std::ssize(columns));
  const auto is_whole = [](long double x) {
    return x == std::floor(x) && x >= -0x1p63L && x < 0x1p63L;
  };
  return std::ranges::all_of(numbers, is_whole)
             ? Tensor::From(shape, Ints(numbers.begin(), numbers.end()))
             : Tensor::From(shape, std::vector<double>(numbers.begin(), numbers.end()));
}

Tensor Table::Matrix() const { return Numbers(CountFrom(0, width_), false); }

NamedTensors Table::Columns(const IsNeeded& is_needed) const {
  Require(!header_.empty(),
          "it has no header to name its columns; feed it as one blob, with --input=NAME");
  NamedTensors columns;
  for (const std::string& name : header_) {
    try {
      columns[name] = Numbers(RangeOf(name), true);
    } catch (const Error&) {
      if (is_needed(name)) throw;
    }
  }
  return columns;
}

// Empty if it names nothing.
Table::Selection Table::RangeOf(const std::string& choice) const {
  if (const auto column = Find(choice)) return {*column};
  const size_t colon = choice.find(':');
  if (colon == std::string::npos) return {};
  const auto first = Find(choice.substr(0, colon));
  const auto last = Find(choice.substr(colon + 1));
  if (!first || !last || *first > *last) Fail(Quoted(choice), " is no range of its columns");
  return CountFrom(*first, *last + 1);
}

Strings Table::ClassesOf(size_t column) const {
  std::set<std::string> texts;
  for (const Row& row : rows_) {
    if (NumberIn(row.cells[column])) return {};
    Require(!row.cells[column].empty(), "row ", row.number, ", column ", NameOf(column),
            " is empty");
    texts.insert(row.cells[column]);
  }
  return {texts.begin(), texts.end()};
}

Strings Table::Classes(const std::string& column) const {
  const std::optional<size_t> found = Find(column);
  return found ? ClassesOf(*found) : Strings();
}

Tensor Table::VectorForTraining(size_t column) const {
  const Strings classes = ClassesOf(column);
  if (classes.empty()) {
    const Tensor numbers = Numbers({column}, true);
    return numbers.dtype() == DType::kInt64 ? numbers : Narrowed(numbers, DType::kFloat32);
  }
  Ints labels;
  for (const Row& row : rows_)
    labels.push_back(std::ranges::lower_bound(classes, row.cells[column]) - classes.begin());
  return Tensor::From({std::ssize(labels)}, labels);
}

NamedTensors Table::ForTraining(const Strings& choices) const {
  NamedTensors arrays;
  Selection rest = CountFrom(0, width_);
  for (size_t i = choices.size(); i-- > 0;) {
    Selection columns = RangeOf(choices[i]);
    if (columns.empty() && i == 0 && choices.size() > 1) columns = rest;
    Require(!columns.empty(), "it has no column ", Quoted(choices[i]),
            header_.empty() ? ", and no header; choose columns by number"
                            : ", only " + Escaped(Join(header_, ", ")));
    for (const size_t column : columns) std::erase(rest, column);
    arrays[choices[i]] = Find(choices[i]) ? VectorForTraining(columns[0])
                                          : Narrowed(Numbers(columns, false), DType::kFloat32);
  }
  return arrays;
}

}  // namespace doppio::io
