#pragma once

#include <array>
#include <vector>

#include "kernels/training_kernels.h"
#include "partition/layout.h"
#include "partition/tier_copier.h"

namespace partita {

// The Adam step of one parameter. Its operands have one shape, and each may lie in any tier.
struct TieredAdamOp {
  enum Operand { kWeights, kMasterParts, kGradient, kFirstMoment, kSecondMoment, kOperands };

  AdamOp rule;  // all but the tensors
  std::array<TieredTensor, kOperands> operands;

  // `rule` with these operands as its tensors. None may be on a disk.
  AdamOp bound() const;
};

// Runs Adam at `home`, the device or the host, on operands of which some lie in another tier, and overlaps their copies
// with the arithmetic. The Optimizer uses it under offload.
class PipelinedAdam {
 public:
  // `kernels` run at `home`.
  PipelinedAdam(Device& device, TrainingKernels& kernels, const Layout& layout, Tier home);

  static TierBytes bytes_needed(const Layout& layout, Tier home);

  // Enqueues the steps after the compute so far, and makes later compute wait for them.
  void run(const std::vector<TieredAdamOp>& ops);

 private:
  struct StagingBuffer {
    std::array<Tensor, TieredAdamOp::kOperands> operands;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> emptied;
  };

  static std::vector<StagingBuffer> take_buffers(TieredArena& arena, const Layout& layout, Tier home);
  std::vector<TierCopy> copies_of(const TieredAdamOp& piece, const StagingBuffer& buffer, bool with_gradient) const;
  void bring_in(const TieredAdamOp& piece, const StagingBuffer& buffer);
  void step(const TieredAdamOp& piece, const StagingBuffer& buffer);

  Device& device_;
  TrainingKernels& kernels_;
  Tier home_;
  Stream& home_stream_;
  int64_t piece_values_;
  std::vector<StagingBuffer> buffers_;
  TieredArena arena_;
  CopyStream inbound_;
  CopyStream outbound_;
  StreamOrder order_;
};

}  // namespace partita
