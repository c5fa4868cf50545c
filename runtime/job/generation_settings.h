#pragma once

#include <filesystem>

#include "kernels/search/search_op.h"
#include "model/limits.h"
#include "model/spec.h"
#include "runtime/job/job.h"

namespace partita {

struct Length {
  int64_t tokens = 0;
  bool counts_prompt = false;  // or, with an encoder, the decoder's start token
  std::string key;
  bool is_stated = false;  // by the job; any other gives way to the model's limit on positions

  int64_t new_tokens(int64_t prompt) const { return tokens - (counts_prompt ? prompt : 0); }
};

struct GenerationSettings {
  SearchRules rules;
  int returned = 1;  // sequences for each source
  Length max_length;
  Length min_length;
  std::optional<double> max_time;
  uint64_t seed = 0;
  std::optional<float> log_probability_temperature;  // if the tokens' log-probabilities are wanted

  bool weighs_contrast = false;  // penalty_alpha asks for contrastive search, if top_k allows

  int32_t start_token = 0;
  bool starts_with_bos = false;  // there is no decoder_start_token_id
  int32_t pad_token = 0;         // only fills arrays
  TokenIds end_tokens;
  TokenIds forced_end_tokens;
  TokenIds suppressed;
  TokenIds suppressed_first;
  std::vector<TokenIds> bad_words;
  std::vector<std::string> stop_strings;
  std::vector<std::string> token_bytes;  // by id; only with stop strings

  // Returns whether it was not one already.
  bool add_end_token(int32_t token);
  // Contrastive search feeds even the last token, to judge it.
  int64_t steps_for(int64_t new_tokens) const { return new_tokens + (rules.strategy == Strategy::contrastive ? 1 : 0); }
};

// The settings that a checkpoint brings: the job's generation_config if it names one, else the folder's
// generation_config.json, else the model's `config`.
Settings stored_generation_settings(const ModelKeys& keys, const std::filesystem::path& folder, const Settings& config,
                                    const ModelSpec& spec);

// What a saved model's generation_config.json must hold: the stored settings, with `taught_ends` among their end
// tokens, as transformers' Trainer aligns them, and with the fields in `languages`. The job's other keys are left out,
// like the arguments of a call to generate. Null if the folder's own file, or its lack of one, says the same.
Json generation_to_save(const Job& job, const Settings& stored, const Settings& config, const TokenIds& taught_ends,
                        const Json& languages);

// The job's keys, laid over `stored`. A setting that is not implemented is refused, wherever it comes from.
GenerationSettings read_generation_settings(const Job& job, const Settings& stored, const ModelSpec& spec);

// How GRPO samples `group` completions of each prompt. As under TRL, the model's own settings give only its special
// tokens.
GenerationSettings read_sampling_settings(const Job& job, const Settings& stored, const ModelSpec& spec, int64_t group);

}  // namespace partita
