#pragma once

#include "runtime/data/row_reader.h"

namespace partita {

// What a reward function is told of one of GRPO's rows.
struct PromptRow {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  Json prompt;      // a text, a list of turns, or without a tokenizer a list of ids
  Json columns;     // all the others, as the row has them
  bool is_conversation = false;
};
inline auto fields(PromptRow& row) { return std::tie(row.prompt, row.columns, row.is_conversation); }

// Reads GRPO's rows, of which the model sees only the prompt. It may throw InputError.
class PromptReader {
 public:
  // `needs` must generate, and the references must outlive it.
  PromptReader(const DataKeys& keys, const RowNeeds& needs, RowForm form);

  // As a RowReader's. Beside the prompt are all the row's columns.
  using Begun = std::pair<RowReader::Begun, Json>;
  Begun begin(const Settings& row);
  std::pair<RowReader::Result, PromptRow> finish(Begun row) const;

 private:
  // With only the columns that make the prompt.
  Settings prompt_alone(const Settings& row) const;

  const DataKeys& keys_;
  std::optional<std::string> language_;  // of the prompts
  ColumnNames names_;
  RowForm form_;
  RowReader reader_;
};

}  // namespace partita
