#include "partition/pipelined_adam.h"

#include <algorithm>

#include "core/master_weight.h"

// The parameters are cut into pieces of Offload::piece_values, which pass through a ring of staging buffers on three
// streams:
//  - bring_in: the inbound stream waits for the buffer's `emptied`, copies in the operands that are not at home, and
//    records `filled`.
//  - step: the home stream waits for `filled` and runs Adam. The outbound stream then copies all but the gradient back,
//    and records `emptied`.
// So while one piece is stepped, the next ones come in and the last goes out. Operands at home are used where they lie.
namespace partita {
namespace {

// The host reads a disk straight into its buffers.
bool relays_disk(const Layout& layout, Tier home) {
  return home == Tier::device && layout.offload.weights == Tier::disk;
}

}  // namespace

AdamOp TieredAdamOp::bound() const {
  AdamOp op = rule;
  op.weights = operands[kWeights].tensor;
  op.master_parts = operands[kMasterParts].tensor;
  op.gradient = operands[kGradient].tensor;
  op.first_moment = operands[kFirstMoment].tensor;
  op.second_moment = operands[kSecondMoment].tensor;
  return op;
}

std::vector<PipelinedAdam::StagingBuffer> PipelinedAdam::take_buffers(TieredArena& arena, const Layout& layout,
                                                                      Tier home) {
  int64_t values = 0;
  for (ParameterId id = 0; id < std::ssize(layout.parameters); ++id) {
    values = std::max(values, layout.gradient_rows(id) * layout.table.parameters[id].cols);
  }
  values = std::min(values, layout.offload.piece_values);
  const bool buffers_state = home == Tier::host && layout.offload.optimizer == Tier::disk;
  const auto take = [&](DType dtype, bool wanted) { return arena.take(home, dtype, wanted ? values : 0, 1).tensor; };
  std::vector<StagingBuffer> buffers(layout.offload.piece_count);
  for (StagingBuffer& buffer : buffers) {
    buffer.operands = {take(layout.dtype, true), take(master_part_type(layout.dtype), buffers_state),
                       take(DType::f32, buffers_state), take(DType::f32, buffers_state),
                       take(DType::f32, buffers_state)};
  }
  return buffers;
}

TierBytes PipelinedAdam::bytes_needed(const Layout& layout, Tier home) {
  return TieredArena::count([&](TieredArena& arena) { take_buffers(arena, layout, home); }) +
         TierBytes{.host = 2 * TierCopier::host_bytes_needed(layout.offload, relays_disk(layout, home))};
}

PipelinedAdam::PipelinedAdam(Device& device, TrainingKernels& kernels, const Layout& layout, Tier home)
    : device_(device),
      kernels_(kernels),
      home_(home),
      home_stream_(home == Tier::device ? device.compute() : device.host()),
      piece_values_(layout.offload.piece_values),
      arena_(TieredArena::fitted(device, /*pinned=*/true, nullptr,
                                 [&](TieredArena& arena) { buffers_ = take_buffers(arena, layout, home); })),
      inbound_(device, layout.offload, relays_disk(layout, home)),
      outbound_(device, layout.offload, relays_disk(layout, home)),
      order_(device) {
  for (StagingBuffer& buffer : buffers_) {
    buffer.filled = device.make_event();
    buffer.emptied = device.make_event();
  }
}

void PipelinedAdam::start(const std::vector<TieredAdamOp>& ops) {
  pieces_.clear();
  ends_ = {0};
  brought_in_ = stepped_ = 0;
  for (const TieredAdamOp& op : ops) {
    const int64_t values = op.operands[TieredAdamOp::kWeights].flat().tensor.rows;
    for (int64_t first = 0; first < values; first += piece_values_) {
      for (TieredTensor& operand : pieces_.emplace_back(op).operands) {
        if (operand.tensor.empty()) continue;
        operand = operand.flat().slice_rows(first, std::min(piece_values_, values - first));
      }
    }
    ends_.push_back(pieces_.size());
  }
  order_.order(device_.compute(), inbound_->stream());
}

void PipelinedAdam::advance(size_t count) {
  if (stepped_ >= ends_[count]) return;
  // A buffer is refilled a step after it was sent out, so that the two directions overlap.
  const size_t lead = std::max<size_t>(buffers_.size() - 1, 1);
  for (; stepped_ < ends_[count]; ++stepped_) {
    for (; brought_in_ < std::min(stepped_ + lead, pieces_.size()); ++brought_in_)
      bring_in(pieces_[brought_in_], buffers_[brought_in_ % buffers_.size()]);
    step(pieces_[stepped_], buffers_[stepped_ % buffers_.size()]);
  }
  order_.order(outbound_->stream(), device_.compute());
}

std::vector<TierCopy> PipelinedAdam::copies_of(const TieredAdamOp& piece, const StagingBuffer& buffer,
                                               bool with_gradient) const {
  std::vector<TierCopy> copies;
  for (size_t operand = 0; operand < piece.operands.size(); ++operand) {
    if (piece.operands[operand].tier == home_ || (operand == TieredAdamOp::kGradient && !with_gradient)) continue;
    copies.push_back({piece.operands[operand], buffer.operands[operand].data});
  }
  return copies;
}

void PipelinedAdam::bring_in(const TieredAdamOp& piece, const StagingBuffer& buffer) {
  inbound_->stream().wait(*buffer.emptied);
  inbound_->fetch(copies_of(piece, buffer, /*with_gradient=*/true), home_);
  inbound_->stream().record(*buffer.filled);
}

void PipelinedAdam::step(const TieredAdamOp& piece, const StagingBuffer& buffer) {
  TieredAdamOp staged = piece;
  for (size_t operand = 0; operand < piece.operands.size(); ++operand) {
    TieredTensor& place = staged.operands[operand];
    if (place.tier != home_) place.tensor.data = buffer.operands[operand].data;
  }
  home_stream_.wait(*buffer.filled);
  kernels_.adam(staged.bound());
  order_.order(home_stream_, outbound_->stream());
  outbound_->store(copies_of(piece, buffer, /*with_gradient=*/false), home_);
  outbound_->stream().record(*buffer.emptied);
}

}  // namespace partita
