#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "comm/collectives.h"
#include "core/arena.h"
#include "core/stream_order.h"
#include "core/timeline.h"
#include "kernels/kernels.h"
#include "kernels/training_kernels.h"
#include "partition/in_place.h"
#include "partition/planner.h"
#include "partition/tier_copier.h"

namespace partita {

// How often a mode's trace was recorded, followed and departed from, for report.json.
struct TraceCounts {
  int64_t recorded = 0;
  int64_t replayed = 0;  // passes that began by following the trace
  int64_t invalidations = 0;
};

// What one rank has received, and how often compute had to wait for a gather that was not prefetched.
struct GatherCounts {
  int64_t gathered_bytes = 0;
  int64_t prefetch_misses = 0;
  int64_t exchanged_bytes = 0;  // activations, in place of weights

  void operator+=(const GatherCounts& other) {
    gathered_bytes += other.gathered_bytes;
    prefetch_misses += other.prefetch_misses;
    exchanged_bytes += other.exchanged_bytes;
  }
};

// The ParameterSource of a running model: it all-gathers each unit's weights before the model leases them, as the Plan
// says. The engine owns one, and every rank makes the same calls on it.
//
// A pass is one run of a segment, such as a prefill, a decode step, or a micro-batch's forward and backward. Every
// lease is checked against the trace. A pass that departs from it counts one invalidation in the segment's mode and
// gathers on demand to its end; the trace stays as it is.
//
// The compute and transfer streams share the slots. A gather waits for all compute enqueued before it, which covers the
// slot's last reader, and a lease makes compute wait for its slot's gather.
class Executor final : public ParameterSource {
 public:
  using Pass = std::function<void(ParameterSource&)>;

  // One pass as a device graph. It points into this executor's slots, so only this executor may replay it.
  struct Captured {
    size_t segment = 0;
    std::unique_ptr<Graph> graph;
    GatherCounts counts;  // of one replay
  };

  // Starts gathering the pinned units. What is passed by reference or pointer must outlive the executor. `collectives`
  // are those of the rank's group, and may be null on one rank, and `training` if no segment trains. A segment that
  // runs in place has at most `decode_rows` sequences on a rank.
  Executor(Device& device, Kernels& kernels, Collectives* collectives, const ShardStore& store, Schedule schedule,
           Plan plan, TrainingKernels* training = nullptr, int64_t decode_rows = 0, Timeline* timeline = nullptr);

  // The device memory of the pinned units and the slots.
  static int64_t bytes_needed(const Layout& layout, const Plan& plan);
  // The memory of the staging buffers for a disk, and of the activations that in-place decoding exchanges.
  static TierBytes buffer_bytes_needed(const Layout& layout, const Schedule& schedule, int64_t decode_rows);

  // Sets the most sequences that any rank has in the next decode steps. It must be the same on every rank.
  void set_decode_rows(int64_t rows) {
    if (in_place_) in_place_->set_rows(rows);
  }
  // Runs one pass of the schedule's `segment`.
  void run(size_t segment, const Pass& pass);
  // The same in two calls, between which the model leases the segment's units from this executor.
  void begin_pass(size_t segment);
  void end_pass();
  // Captures a pass of a repeating segment, with its gathers, and does not run it.
  Captured capture(size_t segment, const Pass& pass);
  void replay(const Captured& captured);
  // Collective. `change` alters the stored weights, on the compute stream. Copies that are not frozen are then gathered
  // afresh. With `settle`, the change has only begun: that ends it for one unit, and is called before each is needed.
  // A pass that trains thus overlaps the change, and any other first waits for all of it.
  void change_weights(const std::function<void()>& change, std::function<void(UnitId)> settle = {});
  // Collective. Ends such a change, if there is one.
  void settle_all();
  // Collective. Later passes that are neither captured nor in place read this store, which has the same layout.
  void read_from(const ShardStore& store) {
    change_weights([&] { store_ = &store; });
  }

  // Waits for gathers that nothing has used. Call it before destroying the executor.
  void drain();

  const Plan& plan() const { return plan_; }
  const GatherCounts& counts() const { return counts_; }
  const std::map<Mode, TraceCounts>& traces() const { return traces_; }
  int64_t peak_live_bytes() const { return peak_live_ * size_of(layout_.dtype); }

  Tensor replicated(ParameterId id) const override { return store_->stored(id); }
  bool can_join(Matrices matrices) const override;

 private:
  struct Slot {
    std::byte* memory = nullptr;
    std::optional<UnitId> unit;
    std::unique_ptr<Event> filled;
    bool awaited = true;  // compute is already ordered after the last gather
  };

  struct Position {
    size_t segment = 0;
    size_t use = 0;
    bool on_trace = true;
  };

  void acquire(UnitId unit) override;
  void release() noexcept override;
  void linear(Matrices weight, const LinearOp& op) override;
  void linear_backward(ParameterId weight, const LinearBackwardOp& op) override;
  void lm_head(ParameterId weight, const LmHeadOp& op) override { kernels_.lm_head(whole(weight), op); }
  void expert_linear(ParameterId stack, const ExpertLinearOp& op) override;
  void embed(Matrices table, const EmbedOp& op) override;

  bool runs_in_place(ParameterId id) const;
  Tensor whole(Matrices matrices) const;
  // Where a matrix lies whole, if `slot` is its unit's.
  Tensor whole_in(const Slot* slot, ParameterId id) const;
  // Issues the gathers that are due at this use.
  Slot& slot_for(UnitId unit, const Position& at);
  void warm_up();
  void gather_if_pinned(UnitId unit);
  void enter(size_t segment);
  void issue(const Fetch& fetch);
  void gather(UnitId unit, Slot& slot);
  void await(Slot& slot);
  void await_all();

  Device& device_;
  Kernels& kernels_;
  TrainingKernels* training_;
  Timeline* timeline_;
  Collectives* collectives_;
  const ShardStore* store_;
  const Layout& layout_;
  Schedule schedule_;
  Plan plan_;

  std::vector<Slot> pinned_;  // by unit
  std::vector<Slot> streaming_;
  Arena arena_;
  StreamOrder order_;
  TierCopier copier_;
  std::optional<InPlace> in_place_;

  std::function<void(UnitId)> settle_;  // empty unless a change is under way

  std::optional<Position> position_;
  std::optional<UnitId> leased_;
  const Slot* leased_slot_ = nullptr;

  GatherCounts counts_;
  std::map<Mode, TraceCounts> traces_;
  std::map<Mode, size_t> first_segments_;
  int64_t live_ = 0;
  int64_t peak_live_ = 0;
};

}  // namespace partita
