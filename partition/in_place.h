#pragma once

#include "comm/collectives.h"
#include "core/arena.h"
#include "core/stream_order.h"
#include "kernels/kernels.h"
#include "partition/shard_store.h"
#include "partition/trace.h"

namespace partita {

// Runs operations on sharded matrices where they lie. The ranks share their inputs, each applies its own rows of the
// matrix to them all, and each gets back what is its own. Every sum is thus taken whole on one rank.
class InPlace {
 public:
  // For the operations of `step`, on at most `most_rows` a rank.
  InPlace(Device& device, Kernels& kernels, Collectives& collectives, const ShardStore& store, const Segment& step,
          int64_t most_rows);

  static int64_t bytes_needed(const Layout& layout, const Segment& step, int64_t most_rows);

  // The most rows that any rank has in the next operations. It must be the same on every rank.
  void set_rows(int64_t rows) { rows_ = rows; }
  // Collective, with or without rows of its own. Each returns the bytes that came from other ranks.
  int64_t linear(ParameterId weight, const LinearOp& op);
  int64_t embed(ParameterId table, const EmbedOp& op);
  void end_pass();

 private:
  struct Memory {
    Tensor inputs;    // every rank's
    Tensor results;   // of this rank's shard, for every rank
    Tensor received;  // of every rank's shard, for this rank
  };

  static Memory take_memory(Arena& arena, const Layout& layout, const Segment& step, int64_t most_rows);
  // `rows_` rows for each rank.
  Tensor by_rank(const Tensor& room, DType dtype, int64_t cols) const;
  Tensor own_rows(const Tensor& of_all, int64_t count) const { return of_all.slice_rows(layout_.rank * rows_, count); }
  int64_t share(const Tensor& inputs);
  int64_t hand_back(const Tensor& results);
  int64_t exchange(const Exchange& exchange);

  Kernels& kernels_;
  Collectives& collectives_;
  const ShardStore& store_;
  const Layout& layout_;
  int64_t rows_;
  Memory memory_;
  Arena arena_;
  StreamOrder order_;
};

}  // namespace partita
