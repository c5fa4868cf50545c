#pragma once

#include <string>
#include <vector>

#include "runtime/data/example_store.h"
#include "runtime/data/prompt_rows.h"
#include "runtime/data/row_source.h"
#include "runtime/job/sft_settings.h"

namespace partita {

inline DataKind own_kind_of(const TrainingMethod& method) {
  return is_dpo(method) ? DataKind::pairs : is_grpo(method) ? DataKind::prompts : DataKind::plain;
}

// What reading a data set has shown.
struct DataFacts {
  int64_t example_count = 0;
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
  std::optional<GenerationSettings> sampling;  // only for prompts

  // Sets the facts that its reading shows.
  void add_to(JobFacts& facts) const;
};

struct Dataset : DataFacts {
  std::vector<Example> examples;
  std::vector<PromptRow> prompts;  // beside the examples, if they are prompts
};

// Tell whether ranks, or runs, have the same examples.
class RowChecksums {
 public:
  RowChecksums() = default;
  explicit RowChecksums(int64_t rows) : rows_(rows) {}

  // Each in turn.
  void add(const Example& example);
  // As a checkpoint holds it.
  const std::string& of_all() const { return of_all_; }
  // Each is of run_length() examples.
  const std::vector<Checksum>& of_runs() const { return of_runs_; }
  int64_t run_length() const;
  int64_t rows() const { return rows_; }

  friend auto fields(RowChecksums& sums) { return std::tie(sums.rows_, sums.added_, sums.of_all_, sums.of_runs_); }

 private:
  int64_t rows_ = 0;
  int64_t added_ = 0;
  std::string of_all_;
  std::vector<Checksum> of_runs_;
};

// A data set that may be too large to hold as Examples.
struct StoredDataset : DataFacts {
  static StoredDataset of(const Dataset& data);

  // In that order.
  Dataset take(const RowIndices& rows) const;
  Dataset whole() const;

  ExampleStore examples;
  RowChecksums checksums;
};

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
