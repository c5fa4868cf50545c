#pragma once

#include <vector>

#include "runtime/evaluation/dealer.h"
#include "runtime/evaluation/eval_set.h"
#include "runtime/evaluation/row_journal.h"
#include "runtime/generation/generator.h"

namespace partita {

// A user's own code, which runs during a batch. Any of it may be empty.
struct EvaluationCallbacks {
  GenerationCallbacks generation;
  PreprocessLogits preprocess_logits;
};

// One evaluation under way, which its caller runs one round at a time. In a round of scoring, each rank takes one
// batch. In a round of generation, each takes as many rows as it has room for, and generates for a fraction of a
// second. All that is not const is collective, except take_round.
class Evaluator {
 public:
  // The arguments must outlive it, and the engine's capacity must cover the set. `generator` is null unless the set
  // generates. If there is a `journal`, its rows are not run again, and new ones are added to it.
  Evaluator(World& world, Engine& engine, Generator* generator, const EvalSet& set, RowJournal* journal = nullptr);

  bool is_done() const { return rows_done_ == std::ssize(examples_); }
  void run_round(const EvaluationCallbacks& callbacks);
  int64_t rows_done() const { return rows_done_; }
  // The logits and labels of the last round, which the evaluation then no longer holds.
  EvalPrediction take_round();
  // Once it is done. Every rank gets every row.
  Evaluation finish();

 private:
  RowIndices unfinished(RowIndices rows) const;
  void score_round(const EvaluationCallbacks& callbacks);
  void generate_round(const GenerationCallbacks& callbacks);
  void score_hands(const std::vector<RowIndices>& hands);
  // With an encoder, it goes on from the batch's sources.
  void score(const RowIndices& batch);
  // Moves rows from those under way to this rank's results and its journal.
  void finish_rows(const RowIndices& rows);
  // Of the batch that was last run.
  std::vector<Array> compute_logits(const RowIndices& batch, const PreprocessLogits& preprocess);
  void share_logits(std::vector<Array> own);

  World& world_;
  Engine& engine_;
  Generator* generator_;
  const EvalSet& set_;
  const std::vector<Example>& examples_;
  RowJournal* journal_;

  std::vector<RowIndices> batches_;  // to score, without generation
  size_t next_ = 0;
  std::vector<RowIndices> round_;  // by rank; the last round may leave some empty
  Dealer dealer_;
  std::vector<int64_t> demands_;  // by rank, for the next round

  int64_t rows_done_ = 0;
  std::map<int64_t, RowResult> under_way_;
  Stopwatch since_finished_;
  IndexedResults own_results_;
  Evaluation evaluation_;
  double captured_before_;
  Stopwatch stopwatch_;
};

}  // namespace partita
