#include "doppio/core/schema.h"

#include <algorithm>
#include <utility>

#include "doppio/core/schema/broadcast.h"
#include "doppio/core/schema/schema_info.h"

namespace doppio {

using Count = SchemaInfo::Count;

const SchemaInfo::Arg* SchemaInfo::FindArg(std::string_view name) const {
  const auto found = std::ranges::find(args, name, &Arg::name);
  return found != args.end() ? &*found : nullptr;
}

Schema::Schema(std::string type) : info_(std::make_shared<SchemaInfo>()) {
  info_->type = std::move(type);
}

// A copy of a schema can be the start of another.
SchemaInfo& Schema::Edit() {
  if (info_.use_count() > 1) info_ = std::make_shared<SchemaInfo>(*info_);
  return *info_;
}

Schema& Schema::Doc(std::string text) {
  Edit().doc = std::move(text);
  return *this;
}

Schema& Schema::Input(std::string name, DTypeSet dtypes, std::string doc) {
  Edit().inputs.push_back({std::move(name), std::move(doc), Count::kOne, dtypes});
  return *this;
}

Schema& Schema::OptionalInput(std::string name, DTypeSet dtypes, std::string doc) {
  Edit().inputs.push_back({std::move(name), std::move(doc), Count::kOptional, dtypes});
  return *this;
}

Schema& Schema::InputList(std::string name, DTypeSet dtypes, std::string doc) {
  Edit().inputs.push_back({std::move(name), std::move(doc), Count::kList, dtypes});
  return *this;
}

Schema& Schema::Output(std::string name, std::string doc) {
  Edit().outputs.push_back({std::move(name), std::move(doc), Count::kOne});
  return *this;
}

Schema& Schema::OptionalOutput(std::string name, std::string doc) {
  Edit().outputs.push_back({std::move(name), std::move(doc), Count::kOptional});
  return *this;
}

Schema& Schema::OutputList(std::string name, std::string doc) {
  Edit().outputs.push_back({std::move(name), std::move(doc), Count::kList});
  return *this;
}

Schema& Schema::Arg(std::string name, ArgumentValue default_value, std::string doc) {
  const ArgumentKind kind = default_value.kind();
  Edit().args.push_back({std::move(name), std::move(doc), {kind}, std::move(default_value), false});
  return *this;
}

Schema& Schema::RequiredArg(std::string name, std::vector<ArgumentKind> kinds, std::string doc) {
  Edit().args.push_back({std::move(name), std::move(doc), std::move(kinds), std::nullopt, true});
  return *this;
}

Schema& Schema::OptionalArg(std::string name, std::vector<ArgumentKind> kinds, std::string doc) {
  Edit().args.push_back({std::move(name), std::move(doc), std::move(kinds), std::nullopt, false});
  return *this;
}

Schema& Schema::IgnoredArgs(const std::vector<std::string>& names) {
  std::vector<std::string>& ignored = Edit().ignored_args;
  ignored.insert(ignored.end(), names.begin(), names.end());
  return *this;
}

Schema& Schema::Within(double lowest, double highest) {
  Require(!info_->args.empty(), "Within must follow the argument that it limits");
  Edit().args.back().range = {lowest, highest};
  return *this;
}

Schema& Schema::Validate(std::function<void(const Operator&)> check) {
  Edit().validate = std::move(check);
  return *this;
}

Schema& Schema::Pointwise(ExpressionFunction function) {
  const bool two_inputs = info_->inputs.size() == 2 && info_->inputs[1].count != Count::kList;
  if (two_inputs) DeclareBroadcastArgs(*this);
  return Expression(Broadcasting(std::move(function), two_inputs));
}

Schema& Schema::Expression(ExpressionFunction function) {
  Edit().expression = std::move(function);
  return *this;
}

Schema& Schema::Views(ViewFunction function) {
  Edit().views = std::move(function);
  return *this;
}

Schema& Schema::Composite(CompositeFunction function) {
  Edit().composite = std::move(function);
  return *this;
}

Schema& Schema::Shapes(ShapeFunction function) {
  Edit().shapes = std::move(function);
  return *this;
}

Schema& Schema::Dynamic() {
  Edit().dynamic = true;
  return *this;
}

Schema& Schema::Gradient(GradientFunction function) {
  Edit().gradient = std::move(function);
  return *this;
}

Schema& Schema::Random() {
  Edit().random = true;
  return *this;
}

Schema& Schema::Stateful() {
  Edit().loses_state = true;
  return HasEffect();
}

Schema& Schema::SavedState(std::function<std::string(const void*)> save,
                           std::function<void(std::string_view, std::shared_ptr<void>&)> restore) {
  Edit().save_state = std::move(save);
  Edit().restore_state = std::move(restore);
  return HasEffect();
}

Schema& Schema::HasEffect() {
  Edit().stateful = true;
  return *this;
}

Schema& Schema::InPlace(int input, int output) {
  Edit().in_place.emplace_back(input, output);
  return *this;
}

Schema& Schema::Layouts(std::function<bool(const LayoutQuery&)> accepts) {
  Edit().layouts = std::move(accepts);
  return *this;
}

Schema& Schema::CpuOnly() {
  Edit().cpu_only = true;
  return *this;
}

Schema& Schema::LinearLayer() {
  Edit().linear_layer = true;
  return *this;
}

Schema& Schema::RunsOn(DeviceType device) {
  Edit().runs_on = device;
  return *this;
}

Schema& Schema::Frozen(int input, std::string unless) {
  Edit().frozen.emplace_back(input, std::move(unless));
  return *this;
}

Schema& Schema::MayFail() {
  Edit().may_fail = true;
  return *this;
}

Schema& Schema::Increments() {
  Edit().increments = true;
  return *this;
}

Schema& Schema::Periodic(std::string argument) {
  Edit().period = std::move(argument);
  return *this;
}

Schema& Schema::WritesAnyBlob(bool (*applies)(const Operator&)) {
  Edit().writes_any_blob = applies;
  return *this;
}

Schema& Schema::KeptInput(Operator (*maker)(const Operator&)) {
  Edit().make_last_input = maker;
  return *this;
}

Schema& Schema::Collective(std::string description_argument) {
  Edit().collective = std::move(description_argument);
  return HasEffect();
}

}  // namespace doppio
