#pragma once

#include "runtime/job/key_types.h"
#include "runtime/job/training_method.h"

namespace partita {

// clang-format off
// How TRL's SFTTrainer prepares its rows. Its DPOTrainer has the first two keys too.
struct SftKeys : KeyGroup {
  SftKeys(Layers layers, const TrainingMethod& method)
      : KeyGroup(layers, "sft",
                 {.when = [&method](const JobFacts& job) { return method.cuts_rows && !job.has_encoder; },
                  .traits = kNoneUnsets}) {}

  IntegerKey max_length{this, "max_length", "the most tokens in a row or a pack, also under dpo; None for no limit",
      {.by_default = 1024, .least = 2},
      {.when = [this](const JobFacts& job) { return !max_length || job.cuts_unpacked_rows || job.packs_rows; }}};
  ChoiceKey truncation_mode{this, "truncation_mode", "the part of a longer row that is kept, also under dpo",
      {.by_default = "keep_start", .choices = "keep_start keep_end"}, {.when = &JobFacts::cuts_unpacked_rows}};
  SwitchKey packing{this, "packing", "group rows into packs of max_length tokens, each of which counts as one row", {},
      {.when = [this](const JobFacts& job) { return job.packs_rows || !packing.value(); }}};
  SwitchKey eval_packing{this, "eval_packing", "cut the validation rows as packing does", {.by_default = std::nullopt},
      {.when = &JobFacts::reads_validation_rows, .unstated = "packing"}};
  ChoiceKey packing_strategy{this, "packing_strategy",
      "bfd cuts a row that is too long, bfd_split divides it, and wrapped joins all rows end to end",
      {.by_default = "bfd", .choices = "bfd bfd_split wrapped"}, {.when = &JobFacts::packs_rows}};
  IntegerKey dataset_num_proc{this, "dataset_num_proc", "pack this many parts of the rows, each by itself",
      {.by_default = 1, .least = 1}, {.when = &JobFacts::packs_rows}};
  SwitchKey shuffle_dataset{this, "shuffle_dataset", "shuffle the training rows once, before and after packing", {},
      {.when = &JobFacts::reads_training_rows}};
  ConfigKey dataset_kwargs{this, "dataset_kwargs",
      "with {\"skip_prepare_dataset\": true}, rows are not cut, packed or shuffled"};
};
// clang-format on

}  // namespace partita
