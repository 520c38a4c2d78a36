// Reads a formula by recursive descent, with Python's precedence.

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <limits>
#include <map>
#include <numbers>
#include <ranges>
#include <utility>

#include "doppio/core/base/text.h"
#include "doppio/core/function/formula.h"
#include "doppio/core/function/terms.h"

namespace doppio {

class FormulaParser {
 public:
  FormulaParser(Formula& formula, const Formula::Names& names) : formula_(formula), names_(names) {}

  void Run() {
    for (size_t i = 0; i < names_.inputs.size(); ++i)
      known_[names_.inputs[i]] = Add({Kind::kInput, "", static_cast<int64_t>(i)}, 0);
    for (const std::string& name : names_.arguments) known_[name] = Add({Kind::kArgument, name}, 0);
    for (int line = 0; line < std::ssize(formula_.lines_); ++line) ReadLine(line);
    for (const std::string& name : names_.outputs) {
      if (!known_.contains(name)) Refuse(start_, "the output ", Quoted(name), " is never assigned");
      formula_.results_.push_back(known_.at(name));
    }
  }

 private:
  using Step = Formula::Step;
  using Kind = Step::Kind;

  static constexpr int kDeepest = 100;
  static constexpr size_t kMostSteps = 100'000;
  // From the loosest.
  static constexpr std::array<std::string_view, 6> kLevels = {
      " == != < <= > >= ", " | ", " ^ ", " & ", " + - ", " * / // % "};

  static bool IsDigit(char c) { return c >= '0' && c <= '9'; }
  static bool IsLetter(char c) { return c == '_' || (c > 0 && std::isalpha(c) != 0); }

  template <class... Pieces>
  [[noreturn]] void Refuse(size_t offset, const Pieces&... cause) const {
    formula_.FailAt(line_, offset, StrCat(cause...));
  }

  [[noreturn]] void RefuseToken(std::string_view wanted) const {
    if (token_.empty() || token_ == "\n")
      Refuse(start_, "it ends where ", wanted, " should follow");
    if (static_cast<unsigned char>(token_[0]) > '~')
      Refuse(start_, "a character outside ASCII, such as a typeset minus, is here; retype it");
    Refuse(start_, Quoted(token_), " stands where ", wanted, " should");
  }

  char At(size_t offset) const { return offset < text_.size() ? text_[offset] : '\0'; }

  // Inside brackets, a line goes on.
  void SkipSpace() {
    for (;; ++start_) {
      if (At(start_) == '#') start_ = std::min(text_.find('\n', start_), text_.size());
      const char c = At(start_);
      if (c != ' ' && c != '\t' && c != '\r' && (c != '\n' || open_brackets_ == 0)) return;
    }
  }

  void Advance() {
    if (token_ == "(" || token_ == "[") ++open_brackets_;
    if (token_ == ")" || token_ == "]") --open_brackets_;
    start_ += token_.size();
    SkipSpace();
    size_t end = start_ + 1;
    const bool is_number = IsDigit(At(start_)) || (At(start_) == '.' && IsDigit(At(end)));
    if (is_number || IsLetter(At(start_))) {
      const auto goes_on = [&](char c) {
        const bool is_sign = (c == '-' || c == '+') && (At(end - 1) == 'e' || At(end - 1) == 'E');
        return IsLetter(c) || IsDigit(c) || (is_number && (c == '.' || is_sign));
      };
      while (goes_on(At(end))) ++end;
    }
    for (const std::string_view mark :
         {"...", "**", "//", "==", "!=", "<=", ">=", "+=", "-=", "*=", "/="}) {
      if (text_.substr(start_).starts_with(mark)) end = start_ + mark.size();
    }
    token_ = text_.substr(start_, end - start_);
  }

  bool Take(std::string_view token) {
    if (token_ != token) return false;
    Advance();
    return true;
  }

  void Expect(std::string_view token) {
    if (!Take(token)) RefuseToken(StrCat('`', token, '`'));
  }

  std::string TakeName() {
    if (token_.empty() || !IsLetter(token_[0])) RefuseToken("a name");
    std::string name(token_);
    Advance();
    return name;
  }

  int Add(Step step, size_t offset) {
    if (formula_.steps_.size() == kMostSteps)
      Refuse(offset, "it has more than ", kMostSteps, " terms, which is the limit");
    step.line = line_;
    step.offset = offset;
    formula_.steps_.push_back(std::move(step));
    return static_cast<int>(formula_.steps_.size()) - 1;
  }

  int Word(std::string word) { return Add({Kind::kWord, std::move(word)}, start_); }

  // NumPy's and SciPy's names, and those of core/expr.h with or without underscores.
  static std::string OwnName(std::string name) {
    static const std::map<std::string, std::string> kOthers = {
        {"absolute", "abs"},    {"arccos", "acos"},    {"arcsin", "asin"},
        {"arctan", "atan"},     {"power", "pow"},      {"rint", "round"},
        {"expit", "sigmoid"},   {"ndtr", "normalcdf"}, {"reducesum", "sum"},
        {"reducemax", "max"},   {"reducemin", "min"},  {"reducemean", "mean"},
        {"arange", "position"}, {"astype", "cast"},    {"concat", "concatenate"}};
    std::erase(name, '_');
    return kOthers.contains(name) ? kOthers.at(name) : name;
  }

  [[noreturn]] void RefuseFunction(const std::string& name, size_t offset) const {
    Strings known;
    for (const auto& entry : formula::ElementwiseFunctions()) known.push_back(entry.first);
    for (const auto& entry : formula::StructuralFunctions()) known.push_back(entry.first);
    std::erase_if(known, [](const std::string& other) { return !IsLetter(other[0]); });
    std::ranges::sort(known);
    const std::string nearest = DidYouMean(name, known);
    Refuse(offset, "there is no function ", Quoted(name),
           nearest.empty() ? "; there are " + Join(known, ", ") : nearest);
  }

  int Call(const std::string& written, std::vector<int> operands, size_t offset) {
    const std::string name = OwnName(written);
    std::pair<size_t, size_t> arity;
    if (formula::ElementwiseFunctions().contains(name)) {
      arity.first = arity.second = formula::ElementwiseFunctions().at(name).arity;
    } else if (formula::StructuralFunctions().contains(name)) {
      const formula::Structural& function = formula::StructuralFunctions().at(name);
      arity = {function.least, function.most};
    } else {
      RefuseFunction(written, offset);
    }
    if (operands.size() < arity.first || operands.size() > arity.second) {
      Refuse(offset, '`', written, "` takes ",
             arity.first < arity.second ? StrCat(arity.first, " to ") : "",
             Counted(arity.second, "operand"), ", and has ", operands.size());
    }
    if (name == "pow") return Power(operands[0], operands[1], offset);
    return Add({Kind::kCall, name, {}, std::move(operands)}, offset);
  }

  // A small whole power is a product, which is exact for integers and quick.
  int Power(int base, int exponent, size_t offset) {
    const Step& step = formula_.steps_[exponent];
    const auto* whole = step.kind == Kind::kNumber ? std::get_if<int64_t>(&step.number) : nullptr;
    const int64_t n = whole != nullptr ? *whole : 0;
    if (n < 2 || n > 4) return Add({Kind::kCall, "pow", {}, {base, exponent}}, offset);
    const int square = Call("*", {base, base}, offset);
    return n == 2 ? square : Call("*", {square, n == 3 ? base : square}, offset);
  }

  void ReadLine(int line) {
    line_ = line;
    text_ = formula_.lines_[line].text;
    start_ = 0;
    token_ = {};
    Advance();
    while (!token_.empty()) {
      if (!Take(";") && !Take("\n")) ReadAssignment();
    }
  }

  void ReadAssignment() {
    const size_t name_at = start_;
    const std::string name = TakeName();
    const size_t offset = start_;
    const std::string mark(token_);
    if (Take("+=") || Take("-=") || Take("*=") || Take("/=")) {
      const int before = Named(name, name_at);
      known_[name] = Call(mark.substr(0, 1), {before, ReadValue()}, offset);
    } else {
      Expect("=");
      const int value = ReadValue();
      known_[name] = value;
    }
    if (token_ == ",")
      Refuse(start_, "a comma stands outside brackets; write decimals with a point");
    if (!token_.empty() && token_ != ";" && token_ != "\n") RefuseToken("an operator or `;`");
  }

  int ReadValue(size_t level = 0) {
    if (level == kLevels.size()) return ReadSigned();
    int value = ReadValue(level + 1);
    for (bool is_first = true; kLevels[level].find(StrCat(' ', token_, ' ')) != std::string::npos;
         is_first = false) {
      if (level == 0 && !is_first)
        Refuse(start_, "comparisons do not chain; write (a < b) & (b < c)");
      const std::string mark(token_);
      const size_t offset = start_;
      Advance();
      value = Call(mark, {value, ReadValue(level + 1)}, offset);
    }
    return value;
  }

  int ReadSigned() {
    const size_t offset = start_;
    if (++depth_ > kDeepest) Refuse(offset, "it nests past the limit of ", kDeepest);
    const int value = Take("-")   ? Call("negative", {ReadSigned()}, offset)
                      : Take("~") ? Call("invert", {ReadSigned()}, offset)
                      : Take("+") ? ReadSigned()
                                  : ReadPower();
    --depth_;
    return value;
  }

  int ReadPower() {
    for (int value = ReadAtom();;) {
      const size_t offset = start_;
      if (Take("**")) return Call("pow", {value, ReadSigned()}, offset);
      if (Take("[")) {
        value = Call("[]", ReadSubscripts(value), offset);
      } else if (Take(".")) {
        const std::string name = TakeName();
        value = Take("(") ? Call(name, ReadOperands({value}), offset + 1)
                          : Call(name == "T" ? "transpose" : '.' + name, {value}, offset + 1);
      } else {
        return value;
      }
    }
  }

  std::vector<int> ReadSubscripts(int tensor) {
    std::vector<int> operands = {tensor};
    do {
      const size_t offset = start_;
      std::vector<int> bounds;
      do {
        const bool is_blank =
            token_ == ":" || (!bounds.empty() && (token_ == "," || token_ == "]"));
        bounds.push_back(is_blank ? Word("None") : ReadValue());
      } while (Take(":"));
      operands.push_back(bounds.size() == 1 ? bounds[0] : Call("[:]", bounds, offset));
    } while (Take(","));
    Expect("]");
    return operands;
  }

  bool TakeKeyword(std::string_view keyword) {
    const size_t next = text_.find_first_not_of(' ', start_ + token_.size());
    return At(next) == '=' && At(next + 1) != '=' && Take(keyword) && Take("=");
  }

  std::vector<int> ReadOperands(std::vector<int> operands) {
    while (!Take(")")) {
      if (TakeKeyword("keepdims")) {
        if (!Take("True")) Refuse(start_, "a reduction always keeps its axes; reshape the result");
      } else {
        if (operands.size() == 1) TakeKeyword("axis");
        operands.push_back(ReadValue());
      }
      if (!Take(",") && token_ != ")") RefuseToken("`,` or `)`");
    }
    return operands;
  }

  int ReadBracketed(std::string_view closing, size_t offset) {
    std::vector<int> items;
    bool is_list = closing == "]";
    while (!Take(closing)) {
      items.push_back(ReadValue());
      if (Take(",")) {
        is_list = true;
      } else if (token_ != closing) {
        RefuseToken(StrCat('`', closing, '`'));
      }
    }
    return items.size() == 1 && !is_list ? items[0] : Call("[,]", items, offset);
  }

  int ReadNumber() {
    const size_t offset = start_;
    const auto parses = [&](auto& number) {
      const auto [end, error] = std::from_chars(token_.begin(), token_.end(), number);
      return error == std::errc() && end == token_.end();
    };
    int64_t integer = 0;
    double real = 0;
    const bool is_whole = std::ranges::all_of(token_, IsDigit);
    if (is_whole ? !parses(integer) : !parses(real))
      Refuse(offset, Quoted(token_), " is not a number that ", is_whole ? "int64" : "float64",
             " holds");
    Advance();
    return is_whole ? Add({Kind::kNumber, "", integer}, offset)
                    : Add({Kind::kNumber, "", real}, offset);
  }

  int Named(const std::string& name, size_t offset) {
    static const std::map<std::string, double> kConstants = {
        {"pi", std::numbers::pi},
        {"inf", std::numeric_limits<double>::infinity()},
        {"nan", std::numeric_limits<double>::quiet_NaN()}};
    if (known_.contains(name)) return known_.at(name);
    if (kConstants.contains(name)) return Add({Kind::kNumber, "", kConstants.at(name)}, offset);
    if (name == "None" || ParseDType(name)) return Add({Kind::kWord, name}, offset);
    const auto names = std::views::keys(known_);
    Refuse(offset, Quoted(name), " is no input, weight, argument or earlier result",
           DidYouMean(name, Strings(names.begin(), names.end())));
  }

  int ReadAtom() {
    const size_t offset = start_;
    if (Take("(")) return ReadBracketed(")", offset);
    if (Take("[")) return ReadBracketed("]", offset);
    if (Take("...")) return Word("...");
    if (IsDigit(At(offset)) || (token_.size() > 1 && token_[0] == '.')) return ReadNumber();
    if (!IsLetter(At(offset))) RefuseToken("a value");
    std::string name = TakeName();
    if (name == "np" && !known_.contains(name) && Take(".")) name = TakeName();
    return Take("(") ? Call(name, ReadOperands({}), offset) : Named(name, offset);
  }

  Formula& formula_;
  const Formula::Names& names_;
  std::map<std::string, int> known_;
  int line_ = 0;
  std::string_view text_;
  std::string_view token_;  // Empty at the end.
  size_t start_ = 0;        // Of the token.
  int open_brackets_ = 0;
  int depth_ = 0;
};

Formula::Formula(std::vector<FormulaLine> lines, const Names& names) : lines_(std::move(lines)) {
  FormulaParser(*this, names).Run();
}

}  // namespace doppio
