#include "runtime/session/call_keys.h"

#include <algorithm>
#include <cstdlib>

#include "io/config_file.h"
#include "runtime/job/keys.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

// They would give compute_metrics other arrays than it gets.
void refuse_other_arrays(const LayeredSettings& job) {
  constexpr std::string_view kRemedy =
      "compute_metrics gets one array of predictions and one of labels, in the rows' order";
  require_neutral(job.peek("include_for_metrics"), {"", Json::array(), kRemedy});
  require_neutral(job.peek("include_inputs_for_metrics"), {"", false, kRemedy});
  require_neutral(job.peek("eval_do_concat_batches"), {"", true, kRemedy});
}

}  // namespace

std::vector<Settings> layers_of(const TrainerOptions& options) {
  std::vector<Settings> layers{{options.keys.is_null() ? Json::object() : options.keys, "the arguments of Trainer"}};
  if (!options.job_file.empty()) layers.push_back(read_config_file(options.job_file));
  if (const char* keys = std::getenv(kLaunchKeysVariable)) {
    layers.emplace_back(parse_json(keys, kLaunchKeysVariable), "the flags of partita launch");
  }
  check_keys(LayeredSettings(layers));
  if (options.compute_metrics) refuse_other_arrays(LayeredSettings(layers));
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
  std::vector<std::string_view> idle = keys_without_effect();
  for (const Key& key : guarded_keys()) idle.push_back(key.name);
  std::erase_if(keys, [&](const std::string& key) { return key != "report_to" && std::ranges::count(idle, key) == 0; });
  return keys;
}

std::vector<std::string> unread_in_call(const LayeredSettings& job, const Json& keys) {
  std::vector<std::string> unread = job.unread();
  std::erase_if(unread, [&](const std::string& key) { return !keys.contains(key) || keys[key].is_null(); });
  return unread;
}

}  // namespace partita
