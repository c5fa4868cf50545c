#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/layered_settings.h"
#include "model/workspace.h"
#include "text/tokenizer.h"

namespace partita {

struct Example {
  TokenIds source;  // never empty
  TokenIds labels;
  // As the file has them, before any prefix or cut; absent for a row of ids without a tokenizer.
  std::optional<std::string> input;
  std::optional<std::string> reference;
};

struct Dataset {
  std::vector<Example> examples;
  int64_t cut_sources = 0;
  int64_t cut_targets = 0;
};

// The job's validation_file. Without a `tokenizer`, every row must hold ids.
Dataset load_dataset(const LayeredSettings& job, const Tokenizer* tokenizer, int64_t vocabulary);

// The labels that count toward the loss.
int64_t count_labels(const Example& example);

}  // namespace partita
