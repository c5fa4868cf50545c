#pragma once

#include "model/limits.h"
#include "runtime/job/key_types.h"
#include "runtime/job/training_method.h"

// Which rows a job reads, and what it measures on them.
namespace partita {

// clang-format off
struct DataKeys : KeyGroup {
  using enum JobFacts::Command;
  DataKeys(Layers layers, const TrainingMethod& method) : KeyGroup(layers, "Data"), method(method) {}

  const TrainingMethod& method;

  static constexpr unsigned kDataFile = kMayDiffer | kNamesInput;
  static bool cuts_evaluation_targets(const JobFacts& job) {
    return (job.reads_evaluation_rows && !job.reads_conversations) || job.generates_to_target_length;
  }
  bool names_languages() const { return source_lang || target_lang; }
  bool names_columns() const { return text_column || target_column || source_template || names_languages(); }
  bool names_dataset() const { return dataset_name || datasets; }

  FilesKey train_file{this, "train_file",
      "for train: text or ids, as JSON Lines, a JSON array, CSV, TSV, *.txt or *.parquet; or a pattern or a list of such files", {},
      {.when = [](const JobFacts& job) { return job.reads_training_rows || job.holds_out_rows; }, .traits = kDataFile}};
  NamedFilesKey validation_file{this, "validation_file",
      "for evaluate, and evaluation while training: the same, or several such files by name", {},
      {.when = [](const JobFacts& job) {
         return !job.is_given_rows && (job.reads_validation_rows || job.reads_training_rows);
       },
       .traits = kDataFile}};
  FilesKey test_file{this, "test_file", "for generate: the same, with or without targets", {},
      {.when = [this](const JobFacts& job) { return prompt.has_effect(job) && !prompt; }, .traits = kDataFile}};
  TextKey prompt{this, "prompt", "for generate: one text, in place of test_file", {},
      {.when = [](const JobFacts& job) { return job.reads_test_rows && !job.is_given_rows; }}};
  TextKey dataset_name{this, "dataset_name", "a data set of the datasets package, for each split that has no file", {},
      {.when = [this](const JobFacts& job) { return job.reads_named_dataset && !datasets; }, .traits = kNamesInput}};
  TextKey dataset_config_name{this, "dataset_config_name dataset_config", "its configuration", {.by_default = ""},
      {.when = [this](const JobFacts& job) { return dataset_name.has_effect(job); }}};
  ConfigKey datasets{this, "datasets",
      "in place of dataset_name, TRL's mixture: a list, each with a path and load_dataset's other arguments",
      {.when = &JobFacts::reads_named_dataset}};
  NumberKey test_split_size{this, "test_split_size", "the rows of the mixture, or under 1 a share, to evaluate on",
      {.is_positive = true}, {.when = [this](const JobFacts& job) { return job.reads_named_dataset && datasets; }}};
  TextKey dataset_train_split{this, "dataset_train_split", "the data set's split to train on", {.by_default = "train"},
      {.when = [this](const JobFacts& job) { return job.reads_named_dataset && train_file.has_effect(job); }}};
  TextKey dataset_test_split{this, "dataset_test_split", "its split to evaluate on",
      {.by_default = method.has_trls_defaults || datasets ? "test" : "validation"},
      {.when = [](const JobFacts& job) { return job.reads_named_dataset && job.reads_validation_rows; },
       .unstated = "or test, under sft, dpo and grpo, and for a mixture"}};
  NumberKey validation_split_percentage{this, "validation_split_percentage",
      "the part of a decoder-only model's training rows to evaluate on, if it has no others",
      {.by_default = 5, .most = 99, .is_positive = true},
      {.when = [this](const JobFacts& job) {
         return job.holds_out_rows || (job.reads_training_rows && !job.has_encoder && !validation_file);
       },
       .unstated = "under run; otherwise none"}};
  TextKey text_column{this, "text_column", "the column of the source", {},
      {.when = &JobFacts::reads_columns,
       .unstated = "a known name such as text or prompt, or the first of two columns"}};
  TextKey target_column{this, "target_column summary_column", "the column of the target; None for text alone", {},
      {.when = [this](const JobFacts& job) { return text_column.has_effect(job) || job.is(score); },
       .unstated = "a known name, or the second of two columns"}};
  TextKey dataset_text_field{this, "dataset_text_field",
      "the column of a text to learn whole, unless the row has a prompt and a completion",
      {.by_default = is_sft(method) ? "text" : ""},
      {.when = [this](const JobFacts& job) {
         return job.reads_columns && job.reads_targets && !job.has_encoder && !names_columns();
       },
       .traits = kNoneUnsets,
       .unstated = "text, under sft"}};
  TextKey source_lang{this, "source_lang",
      "the source's language: its code for a multilingual tokenizer, and its key inside a translation column", {},
      {.when = [](const JobFacts& job) { return job.reads_columns || job.has_language_codes; },
       .unstated = "the tokenizer's src_lang"}};
  TextKey target_lang{this, "target_lang", "the same for the target; also chooses BLEU's tokenizer", {},
      {.when = [this](const JobFacts& job) {
         return source_lang.has_effect(job) || job.reads_evaluation_rows || job.is(score);
       },
       .unstated = "the tokenizer's tgt_lang"}};
  TextKey source_prefix{this, "source_prefix", "a text to put before each source", {.by_default = ""},
      {.when = &JobFacts::reads_rows}};
  TextKey source_template{this, "source_template", "builds a source from columns, as \"Q: {question}\"", {},
      {.when = &JobFacts::reads_rows}};
  SwitchKey apply_chat_template{this, "apply_chat_template",
      "take each source for a user's turn, and its target for the assistant's", {}, {.when = &JobFacts::reads_rows}};
  ConfigKey chat_template_kwargs{this, "chat_template_kwargs",
      "variables for the chat template, such as enable_thinking; a row's own beat them",
      {.when = &JobFacts::reads_conversations}};
  SwitchKey assistant_only_loss{this, "assistant_only_loss", "count only the assistant's turns of a conversation", {},
      {.when = &JobFacts::reads_targets}};
  SwitchKey completion_only_loss{this, "completion_only_loss",
      "where a decoder-only model's row is a prompt and a completion, count only the completion", {.by_default = true},
      {.when = [](const JobFacts& job) { return job.reads_targets && !job.has_encoder; }}};
  IntegerKey max_source_length{this, "max_source_length", "the most tokens in a source",
      {.by_default = 1024, .least = 1},
      {.when = &JobFacts::reads_rows, .unstated = "with an encoder; a decoder-only prompt is not cut"}};
  IntegerKey max_target_length{this, "max_target_length", "the most tokens in a target",
      {.by_default = 128, .least = 1},
      {.when = [this](const JobFacts& job) {
         return (job.reads_training_rows && !job.reads_conversations) ||
                (cuts_evaluation_targets(job) && !val_max_target_length);
       },
       .unstated = "with an encoder; a decoder-only completion is not cut"}};
  IntegerKey val_max_target_length{this, "val_max_target_length", "the same, for rows that are not trained on",
      {.least = 1}, {.when = cuts_evaluation_targets, .unstated = "max_target_length"}};
  IntegerKey block_size{this, "block_size",
      "joins a decoder-only model's rows, and cuts them into blocks of this many tokens",
      {.by_default = 1024, .least = 2},
      {.when = &JobFacts::may_cut_blocks, .unstated = "or the model's own length, under run; otherwise no blocks"}};
  SwitchKey keep_linebreaks{this, "keep_linebreaks", "keep the line breaks of a *.txt file that is cut into blocks",
      {.by_default = true}, {.when = &JobFacts::joins_lines}};
  SwitchKey overwrite_cache{this, "overwrite_cache", "tokenize the training rows again, even if their ids are cached", {},
      {.when = &JobFacts::reads_training_rows}};
  IntegerKey max_train_samples{this, "max_train_samples", "train only on the first rows", {.least = 1},
      {.when = &JobFacts::reads_training_rows}};
  IntegerKey max_eval_samples{this, "max_eval_samples", "evaluate only the first rows", {.least = 1},
      {.when = &JobFacts::reads_validation_rows}};
  IntegerKey max_predict_samples{this, "max_predict_samples", "generate only for the first rows", {.least = 1},
      {.when = &JobFacts::reads_test_rows}};

  const IntegerKey& target_length(bool trains) const {
    return !trains && val_max_target_length ? val_max_target_length : max_target_length;
  }
};

struct EvaluationKeys : KeyGroup {
  explicit EvaluationKeys(Layers layers) : KeyGroup(layers, "Evaluation") {}

  IntegerKey per_device_eval_batch_size{this, "per_device_eval_batch_size",
      "the most rows in flight on each rank; it never changes a result", {.least = 1, .most = kLargestBatch},
      {.when = &JobFacts::evaluates, .traits = kKeepsResults, .unstated = "as many as memory holds"}};
  SwitchKey logprobs{this, "logprobs", "give the log-probability of each generated token and each label", {},
      {.when = &JobFacts::evaluates}};
  SwitchKey predict_with_generate{this, "predict_with_generate", "generate, and score the text", {},
      {.when = &JobFacts::may_generate}};
  SwitchKey prediction_loss_only{this, "prediction_loss_only", "neither generate nor keep logits", {},
      {.when = &JobFacts::scores}};
  SwitchKey batch_eval_metrics{this, "batch_eval_metrics",
      "give a script's compute_metrics a few rows' logits at a time", {}, {.when = &JobFacts::wants_logits}};
  WordsKey metrics{this, "metrics", "what to measure beside the loss", {.choices = "rouge bleu exact_match last_word"},
      {.when = [](const JobFacts& job) { return job.reads_evaluation_rows || job.is(JobFacts::Command::score); },
       .unstated = "rouge, and bleu with a target_lang; under score, all but last_word"}};
};
// clang-format on

}  // namespace partita
