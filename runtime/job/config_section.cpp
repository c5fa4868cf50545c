#include "runtime/job/config_section.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/job/deepspeed_keys.h"
#include "runtime/job/job.h"

namespace partita {

ConfigSection::ConfigSection(Settings values, std::string_view known, std::string name)
    : values_(std::move(values)), name_(std::move(name)) {
  values_.require_known(split_words(known), [](std::string_view key) {
    const std::string place = place_in_deepspeed_config(key);
    return place.empty() && Job::declarations().find(key) != nullptr ? "in the job, not in its DeepSpeed config"
                                                                     : place;
  });
}

Setting ConfigSection::any_of(const std::vector<std::string_view>& spellings) const {
  for (const std::string_view key : spellings) used_.emplace(key);
  return Setting::any_of(values_, spellings);
}

const ConfigSection& ConfigSection::section(std::string_view key, std::string_view known) const {
  for (const ConfigSection& opened : sections_) {
    if (opened.name_ == key) return opened;
  }
  return sections_.emplace_back(stated(key) ? values_.section(key) : Settings(), known, std::string(key));
}

Setting ConfigSection::stated(std::string_view key) const {
  const Setting setting = (*this)[key];
  return is_auto(setting) ? Setting::absent(key) : setting;
}

void ConfigSection::mark_unused(std::string_view keys) const {
  for (const std::string_view key : split_words(keys)) used_.erase(std::string(key));
}

std::vector<std::string> ConfigSection::unused() const {
  std::vector<std::string> paths;
  for (const auto& item : values_.values().items()) {
    if (!item.value().is_null() && !used_.contains(item.key())) paths.push_back(item.key());
  }
  for (const ConfigSection& opened : sections_) {
    if (std::count(paths.begin(), paths.end(), opened.name_) > 0) continue;
    for (const std::string& path : opened.unused()) paths.push_back(opened.name_ + "." + path);
  }
  return paths;
}

bool is_auto(const Setting& setting) { return setting && setting.value() == "auto"; }

bool is_stated(const Setting& setting) { return setting && !is_auto(setting); }

std::string describe(const Setting& setting) {
  const Json value = plain_value(setting.value());
  const std::string text = value.is_number() ? fmt::format("{}", value.get<double>()) : quote(value);
  return fmt::format("{} is {} in {}", setting.key(), text, setting.origin());
}

void refuse_contradiction(const Setting& in_config, const Setting& in_job) {
  in_config.refuse(describe(in_job) + "; make them agree, or write \"auto\"");
}

Setting agreed(const Setting& in_config, const Key& in_job) {
  if (!is_stated(in_config)) return in_job.setting();
  if (in_job && in_job.setting().number() != in_config.number()) refuse_contradiction(in_config, in_job.setting());
  return in_config;
}

int64_t count_of(const Setting& setting, int64_t if_auto, int64_t if_absent) {
  if (!setting) return if_absent;
  if (is_auto(setting)) return if_auto;
  const Json value = plain_value(setting.value());
  if (!value.is_number() || value < 0) setting.refuse("it must be a number of at least 0, or \"auto\"");
  return value.get<double>() >= 0x1p63 ? Settings::kLargest : static_cast<int64_t>(value.get<double>());
}

}  // namespace partita
