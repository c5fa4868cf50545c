#pragma once

#include "runtime/job/key_types.h"

// The keys that belong to one command.
namespace partita {

// clang-format off
struct ChatKeys : KeyGroup {
  explicit ChatKeys(Layers layers) : KeyGroup(layers, "chat", {.when = command_is(JobFacts::Command::chat)}) {}

  TextKey system_prompt{this, "system_prompt", "the system turn that opens the conversation", {},
      {.unstated = "as the chat template has it"}};
};

struct ScoreKeys : KeyGroup {
  explicit ScoreKeys(Layers layers)
      : KeyGroup(layers, "score", {.when = command_is(JobFacts::Command::score), .traits = kNamesInput}) {}

  TextKey predictions{this, "predictions", "predictions.jsonl, or a text to a line"};
  TextsKey references{this, "references", "files of JSON Lines, tables or text", {},
      {.unstated = "those in predictions.jsonl"}};
};

struct VerifyKeys : KeyGroup {
  explicit VerifyKeys(Layers layers) : KeyGroup(layers, "verify", {.when = command_is(JobFacts::Command::verify)}) {}

  NumberKey tolerance{this, "tolerance", "the greatest relative L2 distance", {},
      {.unstated = "1e-4 in fp32, 2e-2 in fp16, 1e-1 in bf16"}};
  TextKey reference_model{this, "reference_model", "the folder that transformers loads", {},
      {.traits = kMayDiffer, .unstated = "the model's"}};
};

struct BenchKeys : KeyGroup {
  explicit BenchKeys(Layers layers) : KeyGroup(layers, "bench", {.when = command_is(JobFacts::Command::bench)}) {}

  IntegerKey steps{this, "steps", "the timed steps", {.by_default = 5, .least = 1, .most = 1'000'000}};
  IntegerKey warmup{this, "warmup", "the untimed steps before them", {.by_default = 2, .most = 1'000'000}};
};

struct CompareKeys : KeyGroup {
  explicit CompareKeys(Layers layers) : KeyGroup(layers, "compare", {.when = command_is(JobFacts::Command::compare)}) {}

  NumberKey metric_tolerance{this, "metric_tolerance", "the share of its base by which a metric may worsen",
      {.by_default = 0.001}, {.when = &JobFacts::compares_metrics}};
  ConfigKey metric_tolerances{this, "metric_tolerances", "the same for single metrics, as {\"rouge1\": 0.02}",
      {.when = &JobFacts::compares_metrics}};
  WordsKey lower_is_better{this, "lower_is_better", "metrics that are errors, beside losses and perplexities", {},
      {.when = &JobFacts::compares_metrics}};
  NumberKey max_changed_predictions{this, "max_changed_predictions",
      "the rows that may change, or under 1 a share of them all", {.by_default = 0},
      {.when = [this](const JobFacts& job) { return job.compares_predictions && !ignore_predictions.value(); }}};
  SwitchKey ignore_predictions{this, "ignore_predictions", "let any number of predictions change", {},
      {.when = &JobFacts::compares_predictions}};
  NumberKey throughput_tolerance{this, "throughput_tolerance",
      "the share of throughput that may be lost, before timing noise", {.by_default = 0.1, .most = 1}};
  NumberKey memory_tolerance{this, "memory_tolerance", "the share by which peak memory may grow", {.by_default = 0.1}};
  NumberKey max_new_invalidations{this, "max_new_invalidations", "how many more traces may be invalidated",
      {.by_default = 0}};
  IntegerKey max_shown_rows{this, "max_shown_rows", "the most changed rows to show", {.by_default = 20},
      {.when = &JobFacts::compares_predictions}};
  TextKey junit_xml{this, "junit_xml", "a file to write the checks to, as JUnit XML", {.by_default = "compare.xml"},
      {.unstated = "in output_dir, if that is set"}};
  TextKey markdown{this, "markdown", "the same in Markdown", {.by_default = "compare.md"},
      {.unstated = "in output_dir, if that is set"}};
};
// clang-format on

}  // namespace partita
