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

  // Makes these the steps to take, after the compute so far. Earlier ones must all have been taken.
  void start(const std::vector<TieredAdamOp>& ops);
  // Takes the first `count` of them, as far as it has not, and makes later compute wait for those.
  void advance(size_t count);
  void finish() { advance(ends_.size() - 1); }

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

  std::vector<TieredAdamOp> pieces_;
  std::vector<size_t> ends_{0};  // how many pieces the first so many steps have
  size_t brought_in_ = 0;
  size_t stepped_ = 0;
};

}  // namespace partita
