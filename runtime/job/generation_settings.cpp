#include "runtime/job/generation_settings.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"
#include "io/config_file.h"
#include "runtime/job/keys.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "generation_config.json";
constexpr int64_t kWidest = 1024;

// With those of fixed_generation_settings, the fields of GenerationConfig that a model's config.json may stand in for.
constexpr std::string_view kFields = R"(
  bad_words_ids begin_suppress_tokens bos_token_id decoder_start_token_id do_sample early_stopping
  encoder_no_repeat_ngram_size eos_token_id epsilon_cutoff eta_cutoff forced_bos_token_id forced_eos_token_id
  length_penalty max_length max_new_tokens max_time min_length min_new_tokens min_p no_repeat_ngram_size num_beams
  num_return_sequences pad_token_id penalty_alpha renormalize_logits repetition_penalty stop_strings suppress_tokens
  temperature top_k top_p typical_p)";

Json generation_fields_of(const Settings& config) {
  std::vector<std::string_view> names = split_words(kFields);
  for (const FixedSetting& fixed : fixed_generation_settings()) names.push_back(fixed.name);
  Json fields = Json::object();
  for (const std::string_view name : names) {
    if (config.has(name)) fields[std::string(name)] = *config.find(name);
  }
  return fields;
}

// Early BART configs have a switch in place of forced_bos_token_id.
Settings with_forced_start(Json values, const std::string& origin, bool is_from_config) {
  const Settings given(values, origin);
  if (is_from_config && given.get<bool>("force_bos_token_to_be_generated").value_or(false)) {
    values["forced_bos_token_id"] = values.value("bos_token_id", Json());
  }
  return {std::move(values), origin};
}

class Reader {
 public:
  Reader(const LayeredSettings& job, const Settings& stored, const ModelSpec& spec)
      : job_(job), stored_(stored), spec_(spec) {}

  GenerationSettings read() const {
    for (const FixedSetting& fixed : fixed_generation_settings()) require_neutral(setting(fixed.name), fixed);
    refuse_approximations();
    GenerationSettings settings{.max_length = max_length(), .min_length = min_length()};
    read_strategy(settings);
    read_processors(settings);
    if (settings.rules.do_sample) read_sampling(settings);
    if (spec_.encoder) settings.start_token = start_token();
    const int32_t filler = spec_.encoder || settings.end_tokens.empty() ? spec_.pad_token : settings.end_tokens.front();
    const Json* pad = stored_.find("pad_token_id");
    settings.pad_token = pad != nullptr && pad->is_number_unsigned() ? pad->get<int32_t>() : filler;
    if (job_["pad_token_id"]) settings.pad_token = token("pad_token_id").value_or(filler);
    if (setting("max_time")) settings.max_time = number("max_time", 0, 0, kUnbounded);
    settings.stop_strings = setting("stop_strings").texts();
    if (std::count(settings.stop_strings.begin(), settings.stop_strings.end(), "") > 0) {
      setting("stop_strings").refuse("a stop string cannot be empty");
    }
    return settings;
  }

 private:
  static constexpr double kUnbounded = std::numeric_limits<float>::max();

  // The word None, in the job, takes the checkpoint's value away.
  Setting setting(std::string_view name) const {
    static const Settings kNothing;
    const Setting given = name == "num_beams" ? job_.any_of({"generation_num_beams", "num_beams"}) : job_[name];
    if (!given) return {stored_, name};
    return name != "stop_strings" && plain_value(given.value()).is_null() ? Setting(kNothing, name) : given;
  }

  int count(std::string_view name, int fallback, int64_t least, int64_t most) const {
    return static_cast<int>(setting(name).integer(least, most).value_or(fallback));
  }

  double number(std::string_view name, double fallback, double least, double most) const {
    const double value = setting(name).number().value_or(fallback);
    if (value >= least && value <= most) return value;
    setting(name).refuse(most == kUnbounded ? fmt::format("it must be at least {}", least)
                                            : fmt::format("it must be from {} to {}", least, most));
  }

  float fraction(std::string_view name, double fallback) const {
    return static_cast<float>(number(name, fallback, 0, 1));
  }
  float divisor(std::string_view name) const { return static_cast<float>(number(name, 1, 1e-20, kUnbounded)); }

  std::optional<int32_t> token(std::string_view name) const { return setting(name).integer(0, spec_.vocabulary - 1); }

  // Other caches, and other assisted decoding, change the speed alone.
  void refuse_approximations() const {
    constexpr const char* kRemedy = "leave it out, or take it out of the checkpoint's file";
    require_neutral({stored_, "is_assistant"}, {"is_assistant", false, kRemedy});
    require_neutral({stored_, "assistant_ensemble_weight"}, {"assistant_ensemble_weight", nullptr, kRemedy});
    if (const Setting cache = setting("cache_implementation"); cache && cache.value() == "quantized") {
      cache.refuse("keys and values are never quantized; leave it out, or set it to None if it is the checkpoint's");
    }
    job_.mark_unread("cache_implementation");
  }

  int32_t start_token() const {
    if (const auto stated = token("decoder_start_token_id")) return *stated;
    return token("bos_token_id").value_or(spec_.decoder_start_token);
  }

  // Checkpoints name end tokens outside their vocabularies, which can never be chosen.
  TokenIds tokens(const Setting& list) const {
    const int64_t last = list.origin() == stored_.origin() ? Settings::kLargest : spec_.vocabulary - 1;
    std::vector<int64_t> ids = list.integers(0, last).value_or(std::vector<int64_t>());
    std::erase_if(ids, [&](int64_t id) { return id >= spec_.vocabulary; });
    return {ids.begin(), ids.end()};
  }

  static std::optional<Length> length_in(const Setting& setting, int64_t least, bool counts_prompt, bool is_stated) {
    if (!setting || plain_value(setting.value()).is_null()) return std::nullopt;
    // A checkpoint's own length may be far more than anyone generates.
    const int64_t tokens = *setting.integer(least, is_stated ? kLongestRow : Settings::kLargest);
    return Length{std::min(tokens, kLongestRow), counts_prompt, setting.key(), is_stated};
  }

  Length max_length() const {
    const bool has_encoder = spec_.encoder.has_value();
    if (auto length = length_in(job_["max_new_tokens"], 1, false, true)) return *length;
    if (auto length = length_in(job_.any_of({"generation_max_length", "max_length"}), 2, true, true)) return *length;
    for (const char* key : {"val_max_target_length", "max_target_length"}) {
      if (auto length = length_in(job_[key], has_encoder ? 2 : 1, has_encoder, true)) return *length;
    }
    if (auto length = length_in({stored_, "max_new_tokens"}, 1, false, false)) return *length;
    if (auto length = length_in({stored_, "max_length"}, 2, true, false)) return *length;
    // The defaults of transformers' summarization example, and of GenerationConfig.
    return has_encoder ? Length{128, true, "max_length"} : Length{20, false, "max_new_tokens"};
  }

  Length min_length() const {
    if (auto length = length_in(job_["min_new_tokens"], 0, false, true)) return *length;
    if (auto length = length_in(job_["min_length"], 0, true, true)) return *length;
    if (auto length = length_in(setting("min_new_tokens"), 0, false, false)) return *length;
    return length_in(setting("min_length"), 0, true, false).value_or(Length());
  }

  void read_strategy(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    const int beams = count("num_beams", 1, 1, kWidest);
    rules.do_sample = setting("do_sample").flag().value_or(false);
    settings.returned = count("num_return_sequences", 1, 1, kLargestBatch);
    if (beams > 1) {
      rules.strategy = Strategy::beam;
      rules.width = beams;
      rules.length_penalty = number("length_penalty", 1, -100, 100);
      const Setting early = setting("early_stopping");
      if (early && early.value() == "never") {
        rules.early_stopping = EarlyStopping::never;
      } else if (early.flag().value_or(false)) {
        rules.early_stopping = EarlyStopping::when_full;
      }
    } else if (rules.do_sample) {
      rules.width = settings.returned;
    } else if (fraction("penalty_alpha", 0) > 0 && count("top_k", 50, 0, kWidest) > 1) {
      rules.strategy = Strategy::contrastive;
      rules.penalty_alpha = fraction("penalty_alpha", 0);
      rules.width = static_cast<int>(std::min<int64_t>(count("top_k", 50, 0, kWidest), spec_.vocabulary));
    }
    if (settings.returned > beams && (beams > 1 || !rules.do_sample)) {
      setting("num_return_sequences")
          .refuse(fmt::format("num_beams is {}; raise that, or sample with one beam", beams));
    }
  }

  void read_processors(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    rules.renormalize_logits = setting("renormalize_logits").flag().value_or(false);
    rules.repetition_penalty = divisor("repetition_penalty");
    rules.no_repeat_ngram_size = count("no_repeat_ngram_size", 0, 0, kLongestRow);
    rules.encoder_no_repeat_ngram_size = count("encoder_no_repeat_ngram_size", 0, 0, kLongestRow);
    rules.forced_bos_token_id = token("forced_bos_token_id").value_or(-1);
    settings.end_tokens = tokens(setting("eos_token_id"));
    settings.forced_end_tokens = tokens(setting("forced_eos_token_id"));
    settings.suppressed = tokens(setting("suppress_tokens"));
    settings.suppressed_first = tokens(setting("begin_suppress_tokens"));

    const Setting bad_words = setting("bad_words_ids");
    const Json words = bad_words ? plain_value(bad_words.value()) : Json::array();
    for (const Json& word : words) {
      if (!word.is_array() || word.empty()) bad_words.refuse("it must hold lists of ids, as [[5], [8, 9]]");
      const Settings one({{bad_words.key(), word}}, bad_words.origin());
      const std::vector<int64_t> ids = *one.integers(bad_words.key(), 0, spec_.vocabulary - 1);
      // transformers never bans an end token alone.
      if (ids.size() == 1 && std::count(settings.end_tokens.begin(), settings.end_tokens.end(), ids[0]) > 0) continue;
      settings.bad_words.emplace_back(ids.begin(), ids.end());
    }
  }

  void read_sampling(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    settings.seed = job_["seed"].integer(0).value_or(42);
    if (setting("temperature").number() == 0)
      setting("temperature").refuse("it must be above 0; set do_sample to false");
    rules.temperature = divisor("temperature");
    rules.top_k = count("top_k", 50, 0, std::numeric_limits<int>::max());
    rules.top_p = fraction("top_p", 1);
    rules.min_p = fraction("min_p", 0);
    rules.typical_p = fraction("typical_p", 1);
    // As in transformers, a cutoff of 1 is none.
    rules.epsilon_cutoff = std::fmod(fraction("epsilon_cutoff", 0), 1.0F);
    rules.eta_cutoff = std::fmod(fraction("eta_cutoff", 0), 1.0F);
  }

  const LayeredSettings& job_;
  const Settings& stored_;
  const ModelSpec& spec_;
};

}  // namespace

bool GenerationSettings::add_end_token(int32_t token) {
  if (std::ranges::count(end_tokens, token) > 0) return false;
  end_tokens.insert(end_tokens.begin(), token);
  std::erase(bad_words, TokenIds{token});
  return true;
}

Settings stored_generation_settings(const LayeredSettings& job, const fs::path& folder, const Settings& config,
                                    const ModelSpec& spec) {
  const std::optional<std::string> chosen = job["generation_config"].text();
  const fs::path place = chosen ? fs::path(*chosen) : folder;
  const fs::path path = fs::is_directory(place) ? place / kFileName : place;
  // The file stands alone: without an end token in it, nothing ends a row.
  if (chosen || (!folder.empty() && fs::exists(path))) {
    // A file that the job names may be a pipe.
    const Settings file = path == place ? read_config_file(path) : Settings(read_json_object(path), path.string());
    return with_forced_start(file.values(), file.origin(), file.get<bool>("_from_model_config").value_or(false));
  }
  Json values = config.values();
  if (const auto end = spec.default_tokens.end) values.emplace("eos_token_id", *end);
  if (const auto end = spec.default_tokens.forced_end) values.emplace("forced_eos_token_id", *end);
  if (spec.encoder) values.emplace("decoder_start_token_id", spec.decoder_start_token);
  return with_forced_start(std::move(values), config.origin(), /*is_from_config=*/true);
}

Json generation_to_save(const LayeredSettings& job, const Settings& stored, const Settings& config,
                        std::optional<int32_t> taught_end) {
  std::vector<int64_t> ends = stored.integers("eos_token_id", 0, Settings::kLargest).value_or(std::vector<int64_t>());
  const bool lacks_end = taught_end && std::ranges::count(ends, *taught_end) == 0;
  if (!lacks_end && !job["generation_config"]) return nullptr;

  Json saved = stored.origin() == config.origin() ? generation_fields_of(stored) : stored.values();
  saved.erase("_from_model_config");  // with it, transformers 4 may go back to config.json
  if (lacks_end) {
    ends.insert(ends.begin(), *taught_end);
    saved["eos_token_id"] = ends;
  }
  return saved;
}

GenerationSettings read_generation_settings(const LayeredSettings& job, const Settings& stored, const ModelSpec& spec) {
  return Reader(job, stored, spec).read();
}

}  // namespace partita
