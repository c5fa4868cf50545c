#pragma once

#include <list>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/job/key.h"

namespace partita {

// An object in a DeepSpeed config, or the whole of it. That format has hundreds of keys that Partita has no use for, so
// a section notes which ones are asked for, and the rest are reported. It lives only while the config is read.
class ConfigSection {
 public:
  // `known` holds the valid keys as words apart. Any other key is an InputError.
  ConfigSection(Settings values, std::string_view known, std::string name = "");

  // The results live as long as this object.
  Setting operator[](std::string_view key) const { return any_of({key}); }
  Setting any_of(const std::vector<std::string_view>& spellings) const;
  // False if the key is absent or "auto".
  Setting stated(std::string_view key) const;
  // The object under `key`, empty if there is none.
  const ConfigSection& section(std::string_view key, std::string_view known) const;
  // What is read through these does not count as used.
  const Settings& values() const { return values_; }

  // For keys, as words apart, that were read and turned out to have no effect.
  void mark_unused(std::string_view keys) const;
  // The paths of the keys that nothing has used. One path stands for the whole of an unused section.
  std::vector<std::string> unused() const;

 private:
  Settings values_;
  std::string name_;
  mutable std::set<std::string, std::less<>> used_;
  mutable std::list<ConfigSection> sections_;
};

bool is_auto(const Setting& setting);
bool is_stated(const Setting& setting);

// "<key> is <value> in <origin>"
std::string describe(const Setting& setting);

[[noreturn]] void refuse_contradiction(const Setting& in_config, const Setting& in_job);

// The config's setting if it states a value, otherwise the job's. Two values that differ are an InputError.
Setting agreed(const Setting& in_config, const Key& in_job);

// Its value, within the key's limits. If neither states one, it is `otherwise`, or else the key's default.
template <typename Type>
typename Type::Value agreed_value(const Setting& in_config, const TypedKey<Type>& in_job,
                                  std::optional<typename Type::Value> otherwise = {}) {
  return in_job.read(agreed(in_config, in_job)).value_or(otherwise.value_or(in_job.by_default()));
}

// A size, or `if_auto` or `if_absent`. A fraction is rounded down: people paste 0.9 * hidden * hidden as it comes.
int64_t count_of(const Setting& setting, int64_t if_auto, int64_t if_absent);

}  // namespace partita
