#pragma once

#include "model/limits.h"
#include "runtime/data/row_source.h"

namespace partita {

// A row that its user has tokenized, less its padding.
struct IdRow {
  TokenIds ids;
  std::optional<TokenIds> labels;  // as transformers takes them
  std::vector<std::string> keys;   // that gave the two
  std::vector<float> weights;      // beside the labels, or empty
};

struct IdRules {
  const ModelSpec& spec;
  bool has_loss = true;
  bool completion_only = true;  // otherwise a completion_mask is passed over
  bool takes_weights = false;
};

// Each key that transformers' Trainer or TRL would act on is applied, or throws InputError.
IdRow read_id_row(const Settings& row, const IdRules& rules);

}  // namespace partita
