#include "library/call_keys.h"

#include <algorithm>
#include <cstdlib>

#include "io/config_file.h"
#include "runtime/job/keys.h"
#include "session/origin.h"

namespace partita {

std::vector<Settings> layers_of(const TrainerOptions& options) {
  std::vector<Settings> layers{{options.keys.is_null() ? Json::object() : options.keys, "the arguments of Trainer"}};
  if (!options.job_file.empty()) layers.push_back(read_config_file(options.job_file));
  if (const char* keys = std::getenv(kLaunchKeysVariable)) {
    layers.emplace_back(parse_json(keys, kLaunchKeysVariable), "the flags of partita launch");
  }
  check_keys(LayeredSettings(layers));
  return layers;
}

Settings layer_of_call(const std::string& call, const Json& keys) {
  const Settings given(keys.is_null() ? Json::object() : keys, "the arguments of " + call);
  check_keys(LayeredSettings({given}));
  // A count of new tokens beats a length, but not a length in a higher layer.
  Json values = given.values();
  if (given.has("max_length") || given.has("generation_max_length")) values.emplace("max_new_tokens", "None");
  if (given.has("min_length")) values.emplace("min_new_tokens", "None");
  return {std::move(values), given.origin()};
}

LayeredSettings laid_over(Settings layer, const std::vector<Settings>& below) {
  std::vector<Settings> layers{std::move(layer)};
  layers.insert(layers.end(), below.begin(), below.end());
  return LayeredSettings(std::move(layers));
}

std::vector<std::string> never_read(const LayeredSettings& job) {
  std::vector<std::string> keys = job.unread();
  const std::vector<std::string_view> idle = keys_without_effect();
  std::erase_if(keys, [&](const std::string& key) { return key != "report_to" && std::ranges::count(idle, key) == 0; });
  return keys;
}

std::vector<std::string> unread_in_call(const LayeredSettings& job, const Json& keys) {
  std::vector<std::string> unread = job.unread();
  std::erase_if(unread, [&](const std::string& key) { return !keys.contains(key) || keys[key].is_null(); });
  return unread;
}

}  // namespace partita
