#pragma once

#include <vector>

#include "comm/world.h"
#include "runtime/data/packing.h"
#include "runtime/job/training_settings.h"

namespace partita {

// How far training has come through its rows.
struct DataPosition {
  int64_t epoch = 0;
  int64_t row = 0;  // in the epoch's order
};

// Which rows each step trains on. That depends on the seed and the global batch, not on how it is split. Here and
// in a DataPosition, a whole pack counts as one row. Under GRPO, each use of a completion does, and an epoch leaves out
// the prompts that fill no generation batch.
class RowOrder {
 public:
  // Rows of one epoch.
  struct Stretch {
    int64_t epoch = 0;
    int64_t first = 0;
    int64_t count = 0;
  };

  // The arguments must outlive it. Throws InputError if they leave no step to take.
  RowOrder(Shapes examples, const TrainingSettings& settings, int ranks);

  int64_t global_batch() const { return settings_.micro_batch * settings_.accumulation * ranks_; }
  int64_t steps_an_epoch() const;
  int64_t total_steps() const;
  double epochs_at(const DataPosition& position) const;

  // Moves `position` past a step's rows, and on to row 0 of the next epoch if they end one.
  Stretch advance(DataPosition& position) const;
  // The examples of a stretch of packs, in the epoch's order.
  RowIndices examples_in(const Stretch& stretch);
  RowIndices take(DataPosition& position) { return examples_in(advance(position)); }

 private:
  // An epoch's. As under transformers' Trainer, only rows that fill no micro-batch are dropped, so its last step may be
  // short.
  int64_t rows_used() const;
  void group_by_length();

  Shapes examples_;
  const TrainingSettings& settings_;
  int ranks_;
  int64_t ordered_epoch_ = -1;
  int64_t packs_;
  RowIndices order_;  // the first example of each pack
};

// For each micro-batch of a step, the places among its rows that one rank computes. As under accelerate, consecutive
// micro-batches go to the ranks in turn.
std::vector<RowIndices> deal_in_turn(const std::vector<Pack>& packs, int64_t micro_batch, const Placement& placement);

}  // namespace partita
