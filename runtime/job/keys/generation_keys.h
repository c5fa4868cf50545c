#pragma once

#include <limits>

#include "model/limits.h"
#include "runtime/job/key_types.h"

namespace partita {

// clang-format off
constexpr int64_t kWidestSearch = 1024;

// The fields of transformers' GenerationConfig. A model's own settings have the same names, and lie below the job's.
struct GenerationKeys : KeyGroup {
  explicit GenerationKeys(Layers layers)
      : KeyGroup(layers, "Generation",
                 {.when = &JobFacts::generates,
                  .traits = kNoneUnsets,
                  .unstated = "The model's own generation settings come before these defaults."}) {}

  static constexpr double kLeastDivisor = 1e-20;
  static constexpr double kMostDivisor = 1e38;

  IntegerKey max_new_tokens{this, "max_new_tokens", "the most tokens to generate", {.by_default = 20, .least = 1},
      {.unstated = "for a decoder-only model; 2048 under chat"}};
  IntegerKey max_length{this, "max_length generation_max_length",
      "the same, counting the prompt or the start token too", {.by_default = 128, .least = 2},
      {.when = [this](const JobFacts&) { return !max_new_tokens; }, .unstated = "with an encoder"}};
  IntegerKey min_new_tokens{this, "min_new_tokens", "the tokens before an end token is allowed"};
  IntegerKey min_length{this, "min_length", "the same, counting the prompt or the start token too", {},
      {.when = [this](const JobFacts&) { return !min_new_tokens; }}};
  NumberKey max_time{this, "max_time", "the most seconds for each row, from when it starts to run"};
  TextsKey stop_strings{this, "stop_strings", "texts that end a row", {}, {.traits = kNoneIsText}};
  IdsKey eos_token_id{this, "eos_token_id", "the end tokens"};
  IntegerKey pad_token_id{this, "pad_token_id", "pads the ids that a script's compute_metrics and predict get"};
  IntegerKey decoder_start_token_id{this, "decoder_start_token_id", "the decoder's first input, with an encoder", {},
      {.when = &JobFacts::has_encoder}};
  IntegerKey bos_token_id{this, "bos_token_id", "the decoder's first input, if there is no decoder_start_token_id", {},
      {.when = &JobFacts::starts_with_bos}};
  IntegerKey num_return_sequences{this, "num_return_sequences", "the sequences for each row, from beams or sampling",
      {.by_default = 1, .least = 1, .most = kLargestBatch}};

  IntegerKey num_beams{this, "num_beams generation_num_beams", "the width of beam search",
      {.by_default = 1, .least = 1, .most = kWidestSearch}};
  NumberKey length_penalty{this, "length_penalty", "a finished beam's score is divided by its length to this power",
      {.by_default = 1, .least = -100, .most = 100}, {.when = &JobFacts::searches_beams}};
  ChoiceKey early_stopping{this, "early_stopping", "when beam search ends, as in transformers",
      {.by_default = "false", .choices = "true false never"}, {.when = &JobFacts::searches_beams}};
  NumberKey penalty_alpha{this, "penalty_alpha", "above 0, with top_k: contrastive search",
      {.by_default = 0, .most = 1}, {.when = [](const JobFacts& job) { return !job.searches_beams && !job.samples; }}};

  SwitchKey do_sample{this, "do_sample", "sample, with or without beams"};
  NumberKey temperature{this, "temperature", "divides the logits, in sampling and for logprobs",
      {.by_default = 1, .most = kMostDivisor},
      {.when = [](const JobFacts& job) { return job.samples || job.gives_log_probabilities; }, .traits = kOwnCondition}};
  IntegerKey top_k{this, "top_k", "keeps this many of the likeliest tokens; 0 for all",
      {.by_default = 50, .most = std::numeric_limits<int>::max()},
      {.when = [](const JobFacts& job) { return job.samples || job.weighs_contrast; }}};
  NumberKey top_p{this, "top_p", "keeps the likeliest tokens up to this probability", {.by_default = 1, .most = 1},
      {.when = &JobFacts::samples}};
  NumberKey min_p{this, "min_p", "keeps tokens at least this share as likely as the likeliest",
      {.by_default = 0, .most = 1}, {.when = &JobFacts::samples}};
  NumberKey typical_p{this, "typical_p", "keeps the most typical tokens up to this probability",
      {.by_default = 1, .most = 1}, {.when = &JobFacts::samples}};
  NumberKey epsilon_cutoff{this, "epsilon_cutoff", "keeps tokens at least this likely", {.by_default = 0, .most = 1},
      {.when = &JobFacts::samples}};
  NumberKey eta_cutoff{this, "eta_cutoff", "the same, lowered when the entropy is high", {.by_default = 0, .most = 1},
      {.when = &JobFacts::samples}};

  NumberKey repetition_penalty{this, "repetition_penalty", "above 1, discourages tokens that have occurred",
      {.by_default = 1, .least = kLeastDivisor, .most = kMostDivisor}};
  IntegerKey no_repeat_ngram_size{this, "no_repeat_ngram_size", "above 0, no run of this many tokens occurs twice",
      {.by_default = 0, .most = kLongestRow}};
  IntegerKey encoder_no_repeat_ngram_size{this, "encoder_no_repeat_ngram_size",
      "above 0, no such run is copied from the source", {.by_default = 0, .most = kLongestRow}};
  IdListsKey bad_words_ids{this, "bad_words_ids", "banned runs of tokens, as [[5], [8, 9]]"};
  IdsKey suppress_tokens{this, "suppress_tokens", "banned tokens"};
  IdsKey begin_suppress_tokens{this, "begin_suppress_tokens", "tokens that may not come first"};
  IntegerKey forced_bos_token_id{this, "forced_bos_token_id", "the first token"};
  TextKey forced_bos_token{this, "forced_bos_token", "the same, as its text or a language code; a trained folder keeps it",
      {}, {.when = [](const JobFacts& job) { return job.generates || job.trains; },
           .traits = kOwnCondition,
           .unstated = "target_lang, for mBART-50, M2M-100 and NLLB"}};
  IdsKey forced_eos_token_id{this, "forced_eos_token_id", "the token at the greatest length"};
  SwitchKey renormalize_logits{this, "renormalize_logits", "scores are made log-probabilities again after all this"};
};
// clang-format on

}  // namespace partita
