#include "runtime/job/key.h"

#include "core/error.h"

namespace partita {

Key::Key(KeyGroup* group, std::string_view spellings, std::string_view help, Arity arity, KeyRules rules)
    : group_(*group), spellings_(split_words(spellings)), help_(help), arity_(arity), rules_(std::move(rules)) {
  group->keys_.push_back(this);
  find_in(group->layers_);
  if (!is_given()) return;
  try {
    const Setting found = Setting::any_of(*layer_, spellings_);
    is_none_ = has(kNoneUnsets) && !has(kNoneIsText) && plain_value(found.value()).is_null();
  } catch (const InputError& error) {
    refusal_ = error.what();
  }
}

void Key::find_in(Layers layers) {
  for (const Settings& layer : layers) {
    for (const std::string_view spelling : spellings_) {
      if (!layer.has(spelling)) continue;
      layer_ = &layer;
      spelling_ = spelling;
      return;
    }
  }
}

void Key::parse_with(const std::function<void(const Setting&)>& parse) {
  try {
    if (*this) parse(setting());
  } catch (const InputError& error) {
    refusal_ = error.what();
  }
}

bool Key::has_effect(const JobFacts& facts) const {
  const auto holds = [&](const Condition& condition) { return !condition || condition(facts); };
  return ((rules_.traits & kOwnCondition) != 0 || holds(group_.rules().when)) && holds(rules_.when);
}

Setting Key::setting() const {
  require_valid();
  return *this ? Setting(*layer_, spelling_) : Setting::absent(name());
}

void Key::require_valid() const {
  if (refusal_) throw InputError("{}", *refusal_);
}

void Key::refuse(std::string_view expectation) const {
  (is_given() ? Setting(*layer_, spelling_) : Setting::absent(name())).refuse(expectation);
}

void Key::refuse_missing() const { throw InputError("{0} is missing; pass --{0}, or put it in the job file", name()); }

}  // namespace partita
