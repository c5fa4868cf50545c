#pragma once

#include <array>

#include "runtime/data/row_reader.h"

namespace partita {

// Turns DPO's rows into pairs of examples, with the tokens that TRL's DPOTrainer makes. It may throw InputError.
class PairReader {
 public:
  // Chosen, then rejected.
  using Pair = std::array<RowReader::Result, 2>;

  // The references must outlive it.
  PairReader(const DataKeys& keys, const RowNeeds& needs, RowForm form);

  // As a RowReader's. There is no pair if max_length leaves nothing of the answers.
  using Begun = std::array<RowReader::Begun, 2>;
  Begun begin(const Settings& row);
  std::optional<Pair> finish(Begun row) const;

 private:
  Json value_of(const Settings& row, const std::string& column) const;
  // A row of a prompt and one answer, as supervised training reads it.
  Settings half_of(const Settings& row, const Json& prompt, const Json& answer) const;

  const DataKeys& keys_;
  const RowNeeds& needs_;
  RowForm form_;
  RowReader reader_;
};

}  // namespace partita
