#pragma once

#include <vector>

#include "runtime/evaluation/eval_set.h"
#include "runtime/evaluation/row_journal.h"
#include "runtime/generation/generator.h"

namespace partita {

// A user's own code, which runs during a batch. Any of it may be empty.
struct EvaluationCallbacks {
  GenerationCallbacks generation;
  PreprocessLogits preprocess_logits;
};

// One evaluation under way. It deals the set's batches to the ranks in rounds, and its caller runs one round at a time.
// All that is not const is collective, except take_round.
class Evaluator {
 public:
  // The arguments must outlive it, and the engine's capacity must cover the set. `generator` is null unless the set
  // generates. If there is a `journal`, its batches are not run again, and new ones are added to it.
  Evaluator(World& world, Engine& engine, Generator* generator, const EvalSet& set, RowJournal* journal = nullptr);

  bool is_done() const { return next_ >= pending_.size(); }
  void run_round(const EvaluationCallbacks& callbacks);
  int64_t rows_done() const { return rows_done_; }
  // The logits and labels of the last round, which the evaluation then no longer holds.
  EvalPrediction take_round();
  // Once it is done. Every rank gets every row.
  Evaluation finish();

 private:
  std::vector<int64_t> batches_to_run() const;
  std::vector<RowResult> run_batch(const RowIndices& batch, const GenerationCallbacks& callbacks);
  void score(const RowIndices& batch, std::vector<RowResult>& results);
  // Of the batch that was last run.
  std::vector<Array> compute_logits(const RowIndices& batch, const PreprocessLogits& preprocess);
  void share_logits(std::vector<Array> own);
  void keep(const IndexedResults& results);

  World& world_;
  Engine& engine_;
  Generator* generator_;
  const EvalSet& set_;
  const std::vector<Example>& examples_;
  RowJournal* journal_;

  std::vector<int64_t> pending_;  // the numbers of the batches to run
  size_t next_ = 0;
  std::vector<RowIndices> round_;  // by rank; the last round may leave some empty
  int64_t rows_done_;
  IndexedResults own_results_;
  Evaluation evaluation_;
  double captured_before_;
  Stopwatch stopwatch_;
};

}  // namespace partita
