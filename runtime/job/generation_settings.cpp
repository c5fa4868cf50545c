#include "runtime/job/generation_settings.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "io/config_file.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFileName = "generation_config.json";

// The fields of GenerationConfig that a model's config.json may stand in for.
Json generation_fields_of(const Job& job, const Settings& config) {
  std::vector<const Key*> keys = job.generation.keys();
  std::ranges::sort(keys, {}, &Key::name);
  keys.insert(keys.end(), job.fixed_generation.keys().begin(), job.fixed_generation.keys().end());
  Json fields = Json::object();
  for (const Key* key : keys) {
    if (const Json* value = config.find(key->name())) fields[std::string(key->name())] = *value;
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

class GenerationReader {
 public:
  GenerationReader(const Job& job, const Settings& stored, const ModelSpec& spec)
      : job_(job), keys_(job.generation), stored_(stored), spec_(spec) {}

  GenerationSettings read() const {
    for (const FixedKey& key : job_.fixed_generation.all) key.check(setting(key));
    refuse_approximations();
    GenerationSettings settings{.max_length = max_length(), .min_length = min_length()};
    read_strategy(settings);
    read_processors(settings);
    if (settings.rules.do_sample) read_sampling(settings);
    if (spec_.encoder) read_start_token(settings);
    const int32_t filler = spec_.encoder || settings.end_tokens.empty() ? spec_.pad_token : settings.end_tokens.front();
    const Json* pad = stored_.find(keys_.pad_token_id.name());
    settings.pad_token = pad != nullptr && pad->is_number_unsigned() ? pad->get<int32_t>() : filler;
    if (keys_.pad_token_id.is_given()) settings.pad_token = token(keys_.pad_token_id).value_or(filler);
    settings.max_time = keys_.max_time.read(setting(keys_.max_time));
    settings.stop_strings = value(keys_.stop_strings);
    if (std::ranges::count(settings.stop_strings, "") > 0) {
      setting(keys_.stop_strings).refuse("a stop string cannot be empty");
    }
    return settings;
  }

 private:
  // The job's, or else the checkpoint's. The word None, in the job, takes the checkpoint's away.
  Setting setting(const Key& key) const { return key.is_given() ? key.setting() : Setting(stored_, key.name()); }

  template <typename Type>
  typename Type::Value value(const TypedKey<Type>& key) const {
    return key.is_given() ? key.value() : key.read(setting(key)).value_or(key.by_default());
  }
  int count(const IntegerKey& key) const { return static_cast<int>(value(key)); }
  float real(const NumberKey& key) const { return static_cast<float>(value(key)); }

  std::optional<int32_t> token(const IntegerKey& key) const {
    return key.read_up_to(setting(key), spec_.vocabulary - 1);
  }

  // Checkpoints name end tokens outside their vocabularies, which can never be chosen.
  TokenIds tokens(const IdsKey& key) const {
    std::vector<int64_t> ids = key ? key.stated_up_to(spec_.vocabulary - 1).value() : value(key);
    std::erase_if(ids, [&](int64_t id) { return id >= spec_.vocabulary; });
    return {ids.begin(), ids.end()};
  }

  // Other caches, and other assisted decoding, change the speed alone.
  void refuse_approximations() const {
    constexpr const char* kRemedy = "leave it out, or take it out of the checkpoint's file";
    require_neutral({stored_, "is_assistant"}, false, kRemedy);
    require_neutral({stored_, "assistant_ensemble_weight"}, nullptr, kRemedy);
    if (const Setting cache = setting(job_.guarded.cache_implementation); cache && cache.value() == "quantized") {
      cache.refuse("keys and values are never quantized; leave it out, or set it to None if it is the checkpoint's");
    }
  }

  void read_start_token(GenerationSettings& settings) const {
    const std::optional<int32_t> start = token(keys_.decoder_start_token_id);
    settings.starts_with_bos = !start;
    settings.start_token = start ? *start : token(keys_.bos_token_id).value_or(spec_.decoder_start_token);
  }

  Length stated_length(const IntegerKey& key, bool counts_prompt) const {
    return {key.stated_up_to(std::max(kUsualRow, most_positions(spec_))).value(), counts_prompt, key.setting().key(),
            /*is_stated=*/true};
  }

  // A checkpoint's own length may be far more than anyone generates.
  std::optional<Length> stored_length(const IntegerKey& key, bool counts_prompt) const {
    const Setting stored(stored_, key.name());
    if (!stored || plain_value(stored.value()).is_null()) return std::nullopt;
    return Length{std::min(key.read(stored).value(), kUsualRow), counts_prompt, stored.key()};
  }

  Length max_length() const {
    const bool has_encoder = spec_.encoder.has_value();
    if (keys_.max_new_tokens) return stated_length(keys_.max_new_tokens, /*counts_prompt=*/false);
    if (keys_.max_length) return stated_length(keys_.max_length, /*counts_prompt=*/true);
    if (const IntegerKey& target = job_.data.target_length(/*trains=*/false)) {
      if (has_encoder && target.value() < 2) target.refuse("it must be at least 2, since it counts the start token");
      return stated_length(target, /*counts_prompt=*/has_encoder);
    }
    if (auto length = stored_length(keys_.max_new_tokens, /*counts_prompt=*/false)) return *length;
    if (auto length = stored_length(keys_.max_length, /*counts_prompt=*/true)) return *length;
    // The defaults of transformers' summarization example, and of GenerationConfig.
    const IntegerKey& usual = has_encoder ? keys_.max_length : keys_.max_new_tokens;
    return {usual.by_default(), has_encoder, std::string(usual.name())};
  }

  Length min_length() const {
    if (keys_.min_new_tokens) return stated_length(keys_.min_new_tokens, /*counts_prompt=*/false);
    if (keys_.min_length) return stated_length(keys_.min_length, /*counts_prompt=*/true);
    for (const IntegerKey* key : {&keys_.min_new_tokens, &keys_.min_length}) {
      if (key->is_given()) continue;
      if (auto length = stored_length(*key, /*counts_prompt=*/key == &keys_.min_length)) return *length;
    }
    return {};
  }

  void read_strategy(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    const int beams = count(keys_.num_beams);
    rules.do_sample = value(keys_.do_sample);
    settings.returned = count(keys_.num_return_sequences);
    if (beams > 1) {
      rules.strategy = Strategy::beam;
      rules.width = beams;
      rules.length_penalty = value(keys_.length_penalty);
      if (const std::string_view early = value(keys_.early_stopping); early != "false") {
        rules.early_stopping = early == "never" ? EarlyStopping::never : EarlyStopping::when_full;
      }
    } else if (rules.do_sample) {
      rules.width = settings.returned;
    } else if (real(keys_.penalty_alpha) > 0) {
      read_contrast(settings);
    }
    if (settings.returned > beams && (beams > 1 || !rules.do_sample)) {
      setting(keys_.num_return_sequences)
          .refuse(fmt::format("num_beams is {}; raise that, or sample with one beam", beams));
    }
  }

  void read_contrast(GenerationSettings& settings) const {
    settings.weighs_contrast = true;
    const int64_t candidates =
        keys_.top_k.read_up_to(setting(keys_.top_k), kWidestSearch).value_or(keys_.top_k.by_default());
    if (candidates <= 1) return;
    settings.rules.strategy = Strategy::contrastive;
    settings.rules.penalty_alpha = real(keys_.penalty_alpha);
    settings.rules.width = static_cast<int>(std::min(candidates, spec_.vocabulary));
  }

  void read_processors(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    rules.renormalize_logits = value(keys_.renormalize_logits);
    rules.repetition_penalty = real(keys_.repetition_penalty);
    rules.no_repeat_ngram_size = count(keys_.no_repeat_ngram_size);
    rules.encoder_no_repeat_ngram_size = count(keys_.encoder_no_repeat_ngram_size);
    rules.forced_bos_token_id = token(keys_.forced_bos_token_id).value_or(-1);
    settings.end_tokens = tokens(keys_.eos_token_id);
    settings.forced_end_tokens = tokens(keys_.forced_eos_token_id);
    settings.suppressed = tokens(keys_.suppress_tokens);
    settings.suppressed_first = tokens(keys_.begin_suppress_tokens);

    const auto words = keys_.bad_words_ids.read_up_to(setting(keys_.bad_words_ids), spec_.vocabulary - 1);
    for (const std::vector<int64_t>& ids : words.value_or(keys_.bad_words_ids.by_default())) {
      // transformers never bans an end token alone.
      if (ids.size() == 1 && std::ranges::count(settings.end_tokens, ids[0]) > 0) continue;
      settings.bad_words.emplace_back(ids.begin(), ids.end());
    }
  }

  void read_sampling(GenerationSettings& settings) const {
    SearchRules& rules = settings.rules;
    settings.seed = job_.general.seed.value();
    if (value(keys_.temperature) < GenerationKeys::kLeastDivisor) {
      setting(keys_.temperature).refuse("it must be above 0 for sampling; for greedy search, set do_sample to false");
    }
    rules.temperature = real(keys_.temperature);
    rules.top_k = count(keys_.top_k);
    rules.top_p = real(keys_.top_p);
    rules.min_p = real(keys_.min_p);
    rules.typical_p = real(keys_.typical_p);
    // As in transformers, a cutoff of 1 is none.
    rules.epsilon_cutoff = std::fmod(real(keys_.epsilon_cutoff), 1.0F);
    rules.eta_cutoff = std::fmod(real(keys_.eta_cutoff), 1.0F);
  }

  const Job& job_;
  const GenerationKeys& keys_;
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

Settings stored_generation_settings(const ModelKeys& keys, const fs::path& folder, const Settings& config,
                                    const ModelSpec& spec) {
  const std::optional<std::string>& chosen = keys.generation_config.stated();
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

Json generation_to_save(const Job& job, const Settings& stored, const Settings& config, const TokenIds& taught_ends,
                        const Json& languages) {
  std::vector<int64_t> ends = stored.integers("eos_token_id", 0, Settings::kLargest).value_or(std::vector<int64_t>());
  const size_t stored_ends = ends.size();
  for (const int32_t end : taught_ends) {
    if (std::ranges::count(ends, end) == 0) ends.insert(ends.begin(), end);
  }
  const bool lacks_end = ends.size() > stored_ends;
  if (!lacks_end && languages.empty() && !job.model.generation_config) return nullptr;

  Json saved = stored.origin() == config.origin() ? generation_fields_of(job, stored) : stored.values();
  saved.erase("_from_model_config");  // with it, transformers 4 may go back to config.json
  if (lacks_end) saved["eos_token_id"] = ends;
  saved.update(languages);
  return saved;
}

GenerationSettings read_generation_settings(const Job& job, const Settings& stored, const ModelSpec& spec) {
  return GenerationReader(job, stored, spec).read();
}

GenerationSettings read_sampling_settings(const Job& job, const Settings& stored, const ModelSpec& spec,
                                          int64_t group) {
  const GenerationKeys& keys = job.generation;
  require_neutral(keys.do_sample.setting(), true, "grpo learns from samples");
  require_neutral(keys.num_beams.setting(), 1, "grpo learns from samples");
  require_neutral(keys.num_return_sequences.setting(), nullptr, "set num_generations");
  Json values{{"do_sample", true},
              {"top_k", 0},
              {"num_return_sequences", group},
              {"max_new_tokens", job.grpo.max_completion_length.value()}};
  for (const char* key :
       {"eos_token_id", "pad_token_id", "bos_token_id", "decoder_start_token_id", "forced_bos_token_id"}) {
    if (const Json* token = stored.find(key)) values[key] = *token;
  }
  GenerationSettings settings = read_generation_settings(job, {std::move(values), stored.origin()}, spec);
  if (!settings.max_length.is_stated) settings.max_length.key = job.grpo.max_completion_length.name();
  settings.log_probability_temperature = settings.rules.temperature;
  return settings;
}

}  // namespace partita
