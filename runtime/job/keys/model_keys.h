#pragma once

#include "runtime/job/key_types.h"

// What a job does, with which model, and where its results go.
namespace partita {

// clang-format off
struct GeneralKeys : KeyGroup {
  using enum JobFacts::Command;
  explicit GeneralKeys(Layers layers) : KeyGroup(layers, "General") {}

  SwitchKey do_train{this, "do_train", "for run, plan and bench: train", {},
      {.when = [](const JobFacts& job) { return job.is(run, bench); },
       .unstated = "under run; otherwise as the data suggests"}};
  SwitchKey do_eval{this, "do_eval", "for run: evaluate; for train: evaluate at the end too", {},
      {.when = [](const JobFacts& job) {
         return job.is(run) || (job.trains && !job.evaluates_while_training && !job.evaluates_on_start);
       },
       .unstated = "under run; under train, true if there is a validation_file"}};
  SwitchKey do_predict{this, "do_predict", "for run: generate for the test rows", {}, {.when = command_is(run)}};
  IntegerKey seed{this, "seed", "the seed of samples, dropout, row order and a workload's weights", {.by_default = 42},
      {.when = [](const JobFacts& job) {
         return job.trains || job.samples || (job.is(bench, verify) && !job.reads_rows);
       }}};
};

struct ModelKeys : KeyGroup {
  using enum JobFacts::Command;
  explicit ModelKeys(Layers layers) : KeyGroup(layers, "Model") {}

  static bool uses_hub(const JobFacts& job) { return job.opens_model || job.reads_named_dataset; }
  static bool chooses_dtype(const JobFacts& job) { return job.runs_model || job.is(export_model); }
  // Under transformers, bf16_full_eval and fp16_full_eval reach training only through a DeepSpeed config.
  static bool heeds_full_eval(const JobFacts& job) {
    return job.runs_model && (job.has_deepspeed_config || !job.trains);
  }

  TextKey model_name_or_path{this, "model_name_or_path", "a Hugging Face folder, or a hub name", {},
      {.when = &JobFacts::opens_model, .traits = kMayDiffer | kNamesInput}};
  TextKey model_revision{this, "model_revision", "the hub branch, tag or commit", {}, {.when = &JobFacts::opens_model}};
  TextKey cache_dir{this, "cache_dir", "where hub downloads are kept", {}, {.when = uses_hub, .traits = kMayDiffer}};
  SwitchOrTextKey token{this, "token use_auth_token", "a hub access token", {},
      {.when = uses_hub, .unstated = "the stored one"}};
  TextKey tokenizer_name{this, "tokenizer_name", "the tokenizer's folder or hub name", {},
      {.when = [](const JobFacts& job) { return job.opens_model && job.reads_rows; },
       .traits = kMayDiffer | kNamesInput,
       .unstated = "the model's"}};
  TextKey chat_template_path{this, "chat_template_path",
      "a *.jinja file, or another model, whose chat template replaces the model's, also in a trained folder", {},
      {.when = [](const JobFacts& job) { return job.opens_model && (job.reads_conversations || job.trains); },
       .traits = kMayDiffer | kNamesInput}};
  TextKey eos_token{this, "eos_token", "the token that ends a text in place of the tokenizer's, also in a trained folder",
      {}, {.when = [this](const JobFacts& job) { return tokenizer_name.has_effect(job); }}};
  TextKey generation_config{this, "generation_config",
      "a file or folder that replaces the model's generation settings, also in a trained folder", {},
      {.when = [](const JobFacts& job) { return job.generates || (job.trains && job.opens_model); },
       .traits = kMayDiffer | kNamesInput}};
  SwitchKey bf16{this, "bf16", "compute in bf16, not fp32", {},
      {.when = chooses_dtype, .unstated = "except under sft, dpo and grpo, where it is on unless fp16 is"}};
  SwitchKey fp16{this, "fp16", "compute in fp16", {}, {.when = chooses_dtype}};
  TextKey dtype{this, "dtype torch_dtype", "bfloat16, float16, float32 or auto (config.json's); bf16 and fp16 win", {},
      {.when = [this](const JobFacts& job) { return job.runs_model || (job.is(export_model) && !bf16 && !fp16); },
       .traits = kNoneUnsets}};
  SwitchKey bf16_full_eval{this, "bf16_full_eval", "as bf16, but for training only under a DeepSpeed config", {},
      {.when = heeds_full_eval}};
  SwitchKey fp16_full_eval{this, "fp16_full_eval", "the same for fp16", {}, {.when = heeds_full_eval}};
};

struct ShardingKeys : KeyGroup {
  explicit ShardingKeys(Layers layers) : KeyGroup(layers, "Sharding", {.when = &JobFacts::runs_model}) {}

  ConfigKey deepspeed{this, "deepspeed", "a DeepSpeed config: a JSON or YAML file, or inline",
      {.traits = kMayDiffer | kNamesInput, .unstated = "stage 3, limited only by memory"}};
  ChoiceKey decode_strategy{this, "decode_strategy", "whether decoding gathers the weights, or computes on the shards",
      {.by_default = "auto", .choices = "auto gather in_place"}};
  ConfigKey cluster{this, "cluster", "for plan: a GPU such as a100, or the machines as a file such as doctor's, or inline",
      {.when = never, .unstated = "H100s"}};
};

struct OutputKeys : KeyGroup {
  using enum JobFacts::Command;
  explicit OutputKeys(Layers layers) : KeyGroup(layers, "Output") {}

  TextKey output_dir{this, "output_dir", "the folder for results and checkpoints", {.by_default = "trainer_output"},
      {.when = [](const JobFacts& job) { return job.has_session() || job.is(bench, score, compare, doctor); },
       .traits = kMayDiffer,
       .unstated = "for training, and for evaluate, generate and run"}};
  SwitchKey overwrite_output_dir{this, "overwrite_output_dir",
      "replace the model, checkpoints and training record that output_dir holds", {},
      {.when = [](const JobFacts& job) { return (job.has_session() && job.trains) || job.is(export_model); },
       .traits = kKeepsResults}};
  WordsKey report_to{this, "report_to", "any of tensorboard, wandb and mlflow, or none", {},
      {.when = [this](const JobFacts& job) {
         return job.has_session() && (reports_to_tensorboard() || !python_trackers().empty() || other_trackers().empty());
       },
       .unstated = "none"}};
  TextKey run_name{this, "run_name", "the run's name in wandb and MLflow", {.takes_number = true},
      {.when = [this](const JobFacts& job) { return job.has_session() && !python_trackers().empty(); },
       .traits = kMayDiffer,
       .unstated = "the tracker's choice"}};
  TextKey logging_dir{this, "logging_dir", "the folder for TensorBoard's events", {},
      {.when = [this](const JobFacts& job) { return job.has_session() && reports_to_tensorboard(); },
       .traits = kMayDiffer,
       .unstated = "a new folder in output_dir/runs"}};
  SwitchKey disable_tqdm{this, "disable_tqdm", "show no progress", {},
      {.when = &JobFacts::has_session, .traits = kKeepsResults}};

  bool reports_to_tensorboard() const;
  // Those in report_to that are fed through their own clients, in lower case. `all` names none of them, so that no log
  // leaves the host unasked.
  std::vector<std::string> python_trackers() const;
  // Those in report_to that Partita does not write to.
  std::vector<std::string> other_trackers() const;
};
// clang-format on

}  // namespace partita
