#pragma once

#include <string>
#include <vector>

#include "io/json.h"
#include "runtime/data/example.h"
#include "runtime/training/measures.h"

namespace partita {

// One sampled answer, ready to be trained on.
struct Completion {
  Example example;  // with its prompt; it has no labels if it is masked
  double advantage = 0;
  // Of its labels.
  std::vector<float> sampled_log_probabilities;
  std::vector<float> reference_log_probabilities;  // empty without a reference
};

// One generation batch. It is the same on every rank.
struct Rollouts {  // NOLINT(bugprone-exception-escape): destroying a JSON value may allocate
  int64_t epoch = 0;
  int64_t index = 0;                    // in that epoch
  int64_t steps = 0;                    // that the weights which sampled it had taken
  std::vector<Completion> completions;  // group after group
  Json shown;                           // some of them for the log, or null
  Measures sampling_gaps;               // once a step on those weights has measured them

  int64_t count_labels() const;

  // As a checkpoint holds it: CBOR.
  std::string to_bytes() const;
  static Rollouts from_bytes(const std::string& bytes);
};

}  // namespace partita
