#pragma once

#include "comm/collectives.h"
#include "core/arena.h"
#include "core/stream_order.h"
#include "kernels/kernels.h"
#include "partition/shard_store.h"
#include "partition/trace.h"

namespace partita {

// Runs a decode step's matmuls and embedding look-ups on the shards, as tensor parallelism does, so that no weight is
// gathered. A group's ranks all-gather their inputs, each applies its own rows of the matrix to them all, and an
// all-to-all returns each rank's results. Every sum is thus taken whole on one rank. The Executor owns it.
class InPlace {
 public:
  // Allocates buffers for the operations of the `decode` segment, on at most `most_rows` sequences a rank.
  InPlace(Device& device, Kernels& kernels, Collectives& collectives, const ShardStore& store, const Segment& decode,
          int64_t most_rows);

  static int64_t bytes_needed(const Layout& layout, const Segment& decode, int64_t most_rows);

  // The most rows that any rank has in the next operations. It must be the same on every rank.
  void set_rows(int64_t rows) { rows_ = rows; }
  // All are collective, so a rank without rows calls them too. They return the bytes that came from other ranks.
  int64_t linear(ParameterId weight, const LinearOp& op);
  // A rank reads only its rows of the experts that some rank's tokens chose.
  int64_t expert_linear(ParameterId stack, const ExpertLinearOp& op);
  int64_t embed(ParameterId table, const EmbedOp& op);
  // Follows a decode step's last operation.
  void end_pass();

 private:
  struct Memory {
    Tensor inputs;          // every rank's
    Tensor results;         // of this rank's shard, for every rank
    Tensor received;        // of every rank's shard, for this rank
    ExpertChoices choices;  // every rank's
  };

  static Memory take_memory(Arena& arena, const Layout& layout, const Segment& decode, int64_t most_rows);
  // `rows_` rows for each rank.
  Tensor by_rank(const Tensor& room, DType dtype, int64_t cols) const;
  Tensor own_rows(const Tensor& of_all, int64_t count) const {
    return of_all.slice_rows(layout_.rank_in_group() * rows_, count);
  }
  int64_t share(const Tensor& inputs);
  int64_t share_words(const Tensor& own, const Tensor& room);
  int64_t hand_back(const Tensor& results);
  int64_t exchange(const Exchange& exchange);

  Kernels& kernels_;
  Collectives& collectives_;
  const ShardStore& store_;
  const Layout& layout_;
  int64_t rows_;
  bool has_choices_ = false;  // from a first projection, for the second
  Memory memory_;
  Arena arena_;
  StreamOrder order_;
};

}  // namespace partita
