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

// A step's gradients, summed in fp32 over its passes and over the ranks, on the transfer stream while backward goes on.
//
// Below stage 2 a rank holds whole sums, and reduces a unit once, when the step's last pass has finished it. From
// stage 2 it holds only its share: each finished unit is reduced from one of two slots, which take turns. The
// sums of an offloaded unit are on the device only for its turn.
class Gradients final : public GradientSink {
 public:
  // `finishes` is the order in which one pass finishes units. `collectives` may be null on one rank.
  Gradients(Device& device, TrainingKernels& kernels, Collectives* collectives, const Layout& layout,
            std::vector<UnitId> finishes, Disk* disk = nullptr);

  static TierBytes bytes_needed(const Layout& layout);

  // Every rank makes the same calls: `begin`, that many passes, and `complete`.
  void begin(int64_t passes, float norm_scale = 1);
  void complete();

  // Of norm_scale * gradient, over a share that holds each element on exactly one rank.
  double sum_of_squares();
  // The rows of Layout::updated.
  Stored summed(ParameterId id) const;

  Tensor replicated(ParameterId id) override {
    return layout_.table.parameters[id].trains ? memory_.sums[id] : Tensor();
  }
  void add_weight_gradient(ParameterId weight, const Tensor& output_gradient, const Tensor& input) override;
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
  // Where the pass adds to a matrix, with its padding.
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
};

}  // namespace partita
