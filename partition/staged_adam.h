#pragma once

#include <array>
#include <vector>

#include "kernels/training_kernels.h"
#include "partition/layout.h"
#include "partition/mover.h"

namespace partita {

// One parameter's step, on matrices of one shape in any tiers.
struct StoredAdamOp {
  enum Operand { kWeights, kMasterParts, kGradient, kFirstMoment, kSecondMoment, kOperands };

  AdamOp rule;  // all but the tensors
  std::array<Stored, kOperands> operands;

  // The rule, on operands that lie in memory.
  AdamOp bound() const;
};

// Runs Adam at `home`, the device or the host, on operands of which some lie elsewhere. Those pass through staging
// memory in pieces: while one is stepped, the next ones come in and the last goes out.
class StagedAdam {
 public:
  // `kernels` run at `home`.
  StagedAdam(Device& device, TrainingKernels& kernels, const Layout& layout, Tier home);

  static TierBytes bytes_needed(const Layout& layout, Tier home);

  // It follows the compute so far, and later compute follows it.
  void run(const std::vector<StoredAdamOp>& ops);

 private:
  struct Stage {
    std::array<Tensor, StoredAdamOp::kOperands> operands;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> emptied;
  };

  static std::vector<Stage> take_stages(TieredArena& arena, const Layout& layout, Tier home);
  std::vector<Move> moves_of(const StoredAdamOp& piece, const Stage& stage, bool with_gradient) const;
  void bring_in(const StoredAdamOp& piece, const Stage& stage);
  void step(const StoredAdamOp& piece, const Stage& stage);

  Device& device_;
  TrainingKernels& kernels_;
  Tier home_;
  Stream& home_stream_;
  int64_t piece_values_;
  std::vector<Stage> stages_;
  TieredArena arena_;
  Lane inbound_;
  Lane outbound_;
  StreamOrder order_;
};

}  // namespace partita
