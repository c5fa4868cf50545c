#pragma once

#include <string>
#include <vector>

#include "runtime/data/example.h"
#include "runtime/data/prompt_rows.h"
#include "runtime/data/row_source.h"
#include "runtime/job/sft_settings.h"

namespace partita {

inline DataKind own_kind_of(const TrainingMethod& method) {
  return is_dpo(method) ? DataKind::pairs : is_grpo(method) ? DataKind::prompts : DataKind::plain;
}

struct Dataset {
  std::vector<Example> examples;
  int64_t cut_sources = 0;
  int64_t cut_targets = 0;
  int64_t cut_rows = 0;                 // to sft's max_length
  bool reaches_position_limit = false;  // and that cuts a target
  int64_t skipped_rows = 0;
  std::vector<std::string> remarks;  // on what was skipped, and how the rest was read
  int64_t dropped_tokens = 0;        // after the last whole block
  bool has_loss = false;             // every row has a target
  bool has_references = false;
  bool has_completions = false;  // some row is a prompt and its completion, which the end token closes
  bool has_conversations = false;
  std::string key;                            // its source's
  bool is_held_out = false;                   // of the training rows
  std::optional<int64_t> assumed_block_size;  // where the job states none

  // How the rows were read; none if they were made up.
  struct Reading {
    std::optional<Split> split;
    RowForm form = RowForm::typed;
    bool is_named_dataset = false;
    bool trains = false;
    bool may_cut_blocks = false;
    bool cuts_blocks = false;
    std::optional<SftSettings> sft;
  };
  std::optional<Reading> reading;

  DataKind kind = DataKind::plain;
  // Only for prompts.
  std::vector<PromptRow> prompts;  // beside the examples
  std::optional<GenerationSettings> sampling;

  // Sets the facts that its reading shows.
  void add_to(JobFacts& facts) const;
};

Dataset load_dataset(const DataKeys& keys, const RowSource& source, const RowNeeds& needs);

// Gives each example a stream from the seed, its source and the number of like sources before it, which no order of
// the file changes.
void assign_random_streams(std::vector<Example>& examples, uint64_t seed);

// Whether the first row has token_weights.
bool holds_token_weights(const RowSource& source);

// For a message, as "the rows of index 3, 8".
std::string name_rows(const std::vector<Example>& examples, RowIndices rows);

// The labels that count toward the loss.
int64_t count_labels(const Example& example);

}  // namespace partita
