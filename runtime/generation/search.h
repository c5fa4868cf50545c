#pragma once

#include <span>
#include <vector>

#include "kernels/search/search_op.h"
#include "runtime/data/example.h"
#include "runtime/engine/pass_buffers.h"
#include "runtime/generation/transfers.h"
#include "runtime/job/generation_settings.h"

namespace partita {

struct Generated {
  TokenIds tokens;
  RowState state = RowState::running;
  float score = 0;                       // of a beam
  std::vector<float> log_probabilities;  // of the tokens, if they are wanted
};

// The state of the greedy, sampled, beam or contrastive searches in flight. All of it lives on the device, so that a
// step needs no result from the one before. Each search has a place, from 0 to decode_rows / rows_of_a_search.
class Search {
 public:
  // How a SearchRow begins.
  struct Progress {
    RowState state;
    int32_t length;
  };

  // A stopped search's result, on its way to the host.
  struct Fetched {
    RowState state = RowState::running;
    std::span<const Hypothesis> hypotheses;  // of beams
    std::vector<std::span<const int32_t>> tokens;
    std::vector<std::span<const float>> log_probabilities;
  };

  // `model` and `buffers` must outlive it, and the buffers were made for `capacity`.
  Search(Device& device, GenerationSettings settings, const Model& model, const PassBuffers& buffers,
         const BatchLimits& capacity);

  static int64_t bytes_needed(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& capacity);
  // Whether `settings` differ from its own only in what each example carries: its lengths and its random stream.
  bool serves(const GenerationSettings& settings) const;
  const GenerationSettings& settings() const { return settings_; }

  // What is stored of an example before its first step, and what that step feeds.
  std::span<const int32_t> prompt_of(const Example& example) const;
  int32_t first_input(const Example& example) const {
    return op_.continues_prompts ? example.source.back() : settings_.start_token;
  }
  // On the device: all that a row has been fed, and its next input.
  const int32_t* inputs_of(int64_t row) const { return op_.history.tokens[row]; }

  void start(Transfers& transfers, int32_t place, const Example& example, int sample) const;
  // The search's next step is then its last.
  void run_out_of_time(Transfers& transfers, int32_t place) const;
  // Names the searches whose rows the next logits belong to, in order.
  void choose(Transfers& transfers, const std::vector<int32_t>& places);
  // Runs some parts of a step on the scratch's logits.
  void step(Kernels& kernels, const SearchParts& parts = {}) const;
  const SearchOp& op() const { return op_; }

  const Progress& read_progress(Transfers& transfers, int32_t place) const;
  Fetched fetch(Transfers& transfers, int32_t place, const Progress& progress) const;
  // Once the transfers are done: the sequences that the search returns, the best first.
  std::vector<Generated> results_of(const Fetched& fetched) const;

 private:
  int64_t first_row(int32_t place) const { return int64_t{place} * op_.rules.rows_of_a_search(); }

  GenerationSettings settings_;
  const LmHead& head_;
  SearchOp op_;
  Arena arena_;
};

}  // namespace partita
