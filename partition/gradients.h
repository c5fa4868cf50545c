#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "comm/collectives.h"
#include "core/arena.h"
#include "core/gradient_sink.h"
#include "core/stream_order.h"
#include "kernels/training_kernels.h"
#include "partition/gradient_pager.h"

namespace partita {

// The GradientSink of training: it sums an optimizer step's gradients in fp32, over its micro-batches and over the
// ranks. The reduce-scatters run on the transfer stream while backward goes on.
//
// Below ZeRO stage 2 a rank holds whole sums, and a unit is reduced once, after the step's last micro-batch. From stage
// 2 a rank holds only its shard of the sums, and a unit is reduced each time that backward finishes it.
class Gradients final : public GradientSink {
 public:
  // `finishes` is the order in which one micro-batch's backward finishes units, frozen ones too. `collectives` may be
  // null on one rank, and `disk` unless gradients are offloaded to one. All must outlive this object, as must `layout`.
  Gradients(Device& device, TrainingKernels& kernels, Collectives* collectives, const Layout& layout,
            std::vector<UnitId> finishes, Disk* disk = nullptr);

  static TierBytes bytes_needed(const Layout& layout);

  // For each optimizer step, every rank calls `begin`, runs backward that many times, and calls `complete`. The sums
  // are then valid until the next `begin`.
  void begin(int64_t micro_batches, float norm_scale = 1);
  void complete();

  // This rank's part of the squared norm of norm_scale * gradient. Each element counts on exactly one rank. Call it
  // once after `complete`; it waits for the device.
  double sum_of_squares();
  // The summed gradient of the rows that this rank updates: fp32 [Layout::updated(id).count, cols].
  TieredTensor summed(ParameterId id) const;

  Tensor replicated(ParameterId id) override {
    return layout_.table.parameters[id].trains ? memory_.sums[id] : Tensor();
  }
  MatrixGradient open_matrix(ParameterId weight, bool can_square) override;
  void add_rows(ParameterId table, const EmbedBackwardOp& op) override;
  void finish(UnitId unit) override;

 private:
  struct Slot {
    std::unique_ptr<Event> reduced;
    bool is_busy = false;             // compute has not yet waited for `reduced`
    std::vector<ParameterId> to_add;  // reduced in place, and not yet added to their sums
    std::optional<UnitId> paged;      // to be released once that is done
    int64_t turn = 0;
  };

  struct Memory {
    std::vector<Tensor> sums;                  // by parameter
    std::array<std::vector<Tensor>, 2> slots;  // by parameter; a slot's units overlie each other
    Tensor small;                              // the sums of all parameters without a unit, end to end
    Tensor partial_squares;                    // a row for each unit, and one for `small`
  };

  static Memory take_memory(Arena& arena, const Layout& layout);
  void start_turn(UnitId unit);
  // The matrix, with its padding, to which backward adds the gradient of `id` in this turn.
  const Tensor& open(ParameterId id);
  void zero_if_unwritten(ParameterId id);
  // This rank's run of rows of a padded matrix.
  Tensor run_of(const Tensor& whole) const;
  void reduce_whole(const std::vector<Tensor>& wholes, bool to_every_rank);
  void reduce_slot(UnitId unit);
  void settle(size_t slot);
  void release(int64_t turn, UnitId unit);
  void add_squares(UnitId unit);

  Device& device_;
  TrainingKernels& kernels_;
  Collectives* collectives_;
  const Layout& layout_;
  std::vector<UnitId> finishes_;
  Memory memory_;
  Arena arena_;
  std::array<Slot, 2> slots_;
  StreamOrder order_;
  std::optional<GradientPager> pager_;

  float norm_scale_ = 1;
  int64_t turns_ = 0;  // the step's finishes
  int64_t turn_ = 0;
  bool turn_has_started_ = false;
  size_t slot_ = 0;
  std::vector<int64_t> finishes_left_;
  // By parameter. The first write of a step replaces what was there, so nothing is cleared between steps.
  std::vector<bool> written_;
  std::vector<bool> has_sum_;
  std::vector<bool> is_squared_;  // by the matmul that finished its sum
};

}  // namespace partita
