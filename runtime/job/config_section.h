#pragma once

#include <list>
#include <string>
#include <string_view>
#include <vector>

#include "io/layered_settings.h"

namespace partita {

// An object in a DeepSpeed config, or the whole of it.
class ConfigSection : public LayeredSettings {
 public:
  // `known` holds the valid keys as words apart. Any other key is an InputError.
  ConfigSection(Settings values, std::string_view known, std::string name = "");

  // The object under `key`, empty if there is none. It lives as long as this one.
  const ConfigSection& section(std::string_view key, std::string_view known) const;
  // False if the key is absent or "auto".
  Setting stated(std::string_view key) const;
  // The paths of the keys that nothing has read. One path stands for the whole of an unread section.
  std::vector<std::string> unused() const;

 private:
  std::string name_;
  mutable std::list<ConfigSection> sections_;
};

bool is_auto(const Setting& setting);
bool is_stated(const Setting& setting);

// "<key> is <value> in <origin>"
std::string describe(const Setting& setting);

[[noreturn]] void refuse_contradiction(const Setting& in_config, const Setting& in_job);

// The config's setting if it states a value, otherwise the job's. Two values that differ are an InputError.
Setting agreed(const Setting& in_config, const Setting& in_job);

// A size, or `if_auto` or `if_absent`. A fraction is rounded down: people paste 0.9 * hidden * hidden as it comes.
int64_t count_of(const Setting& setting, int64_t if_auto, int64_t if_absent);

}  // namespace partita
