#include "runtime/job/generation_settings.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/job/keys.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultMaxLength = 128;  // that of transformers' example scripts
constexpr const char* kFileName = "generation_config.json";

// A length counts the decoder's start token, and a number of new tokens does not.
std::optional<int64_t> new_tokens_in(const Setting& length, int64_t least) {
  const std::optional<int64_t> tokens = length.integer(least, kLongestRow + 1);
  return tokens ? std::optional(std::max<int64_t>(*tokens - 1, 0)) : std::nullopt;
}

int64_t max_new_tokens(const LayeredSettings& job, const Settings& stored) {
  if (const auto tokens = job["max_new_tokens"].integer(1, kLongestRow)) return *tokens;
  if (const auto tokens = new_tokens_in(job.any_of({"generation_max_length", "max_length"}), 2)) return *tokens;
  if (const auto tokens = new_tokens_in(job["val_max_target_length"], 2)) return *tokens;
  if (const auto tokens = new_tokens_in(job["max_target_length"], 2)) return *tokens;
  if (const auto tokens = stored.integer("max_new_tokens", 1, kLongestRow)) return *tokens;
  return new_tokens_in({stored, "max_length"}, 2).value_or(kDefaultMaxLength - 1);
}

int64_t min_new_tokens(const LayeredSettings& job, const Settings& stored) {
  if (const auto tokens = job["min_new_tokens"].integer(0, kLongestRow)) return *tokens;
  if (const auto tokens = new_tokens_in(job["min_length"], 0)) return *tokens;
  if (const auto tokens = stored.integer("min_new_tokens", 0, kLongestRow)) return *tokens;
  return new_tokens_in({stored, "min_length"}, 0).value_or(0);
}

}  // namespace

Settings stored_generation_settings(const LayeredSettings& job, const fs::path& folder, const Settings& config) {
  const std::optional<std::string> chosen = job["generation_config"].text();
  const fs::path place = chosen ? fs::path(*chosen) : folder;
  const fs::path path = fs::is_directory(place) ? place / kFileName : place;
  if (!chosen && !fs::exists(path)) return config;
  // The file stands alone: without an end token in it, nothing ends a row.
  Json values = read_json_object(path);
  values.emplace("eos_token_id", nullptr);
  return {std::move(values), path.string()};
}

GenerationSettings read_generation_settings(const LayeredSettings& job, const Settings& stored, const ModelSpec& spec) {
  const auto setting = [&](std::string_view name) {
    const Setting given = name.ends_with("num_beams") ? job.any_of({"generation_num_beams", "num_beams"}) : job[name];
    return given ? given : Setting(stored, name);
  };
  for (const FixedSetting& fixed : fixed_generation_settings()) require_neutral(setting(fixed.name), fixed);

  const int64_t last_id = spec.vocabulary - 1;
  GenerationSettings settings{
      .max_new_tokens = max_new_tokens(job, stored),
      .min_new_tokens = min_new_tokens(job, stored),
      .start_token = static_cast<int32_t>(
          setting("decoder_start_token_id").integer(0, last_id).value_or(spec.decoder_start_token))};
  if (const auto ends = setting("eos_token_id").integers(0, last_id)) {
    settings.end_tokens.assign(ends->begin(), ends->end());
  } else if (!stored.values().contains("eos_token_id")) {
    settings.end_tokens = {spec.default_end_token};
  }
  return settings;
}

}  // namespace partita
