#include "runtime/engine/memory_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <numeric>

#include "partition/executor.h"
#include "partition/optimizer.h"
#include "runtime/engine/pass_buffers.h"
#include "runtime/engine/tracing.h"

namespace partita {
namespace {

// Left for what is not planned: libraries' scratch, graphs and communication buffers.
int64_t reserve_of(const MemoryInfo& memory) { return std::min(memory.total / 16, int64_t{1} << 30); }

int64_t largest_slot(const Layout& layout) {
  int64_t bytes = 0;
  for (const UnitLayout& unit : layout.units) bytes = std::max(bytes, unit.slot_bytes);
  return bytes;
}

// The gathers for the largest budget, up to the user's, whose copies fit in `room` bytes; if none does, the smallest.
Plan fit_gathers(const MemoryPlan& plan, Budget budget, int64_t room) {
  const int64_t element = size_of(plan.layout.dtype);
  budget.max_live = std::clamp<int64_t>(room / element, 0, budget.max_live);
  while (true) {
    Plan gathers = make_plan(plan.schedule, plan.layout.unit_sizes(), budget);
    // Slots are a little larger than their parameters, for padding.
    const int64_t excess = Executor::bytes_needed(plan.layout, gathers) - room;
    if (excess <= 0 || gathers.max_live > budget.max_live) return gathers;
    budget.max_live -= ceil_div(excess, element);
  }
}

void explain_gathers(const Budget& budget, int64_t room, MemoryPlan& plan) {
  const Plan& gathers = plan.gathers;
  if (gathers.max_live > budget.max_live) {
    plan.notices.push_back(
        fmt::format("stage3_max_live_parameters is raised from {} to {}, the size of the largest unit", budget.max_live,
                    gathers.max_live));
  }
  if (gathers.slot_count == 0) return;

  const int64_t whole = Executor::bytes_needed(plan.layout, make_plan(plan.schedule, plan.layout.unit_sizes(), {}));
  if (whole > room) {
    plan.notices.push_back(
        fmt::format("weights are gathered again as they are needed: keeping them takes {:.2f} GiB a rank, and {:.2f} "
                    "GiB of memory is left",
                    gibibytes(whole), gibibytes(room)));
    return;
  }
  std::vector<std::string> changes;
  if (budget.max_live < gathers.sufficient_live) {
    changes.push_back(fmt::format("stage3_max_live_parameters to {}", gathers.sufficient_live));
  }
  if (budget.max_reuse_distance < gathers.sufficient_reuse_distance) {
    changes.push_back(fmt::format("stage3_max_reuse_distance to {}", gathers.sufficient_reuse_distance));
  }
  plan.notices.push_back(
      fmt::format("the budget forces weights to be gathered again, though memory would hold them; to stop that, set {}",
                  fmt::join(changes, " and ")));
}

bool group_spans_hosts(const Placement& placement, int groups) {
  return placement.spans_hosts() && (!placement.host || groups % (placement.size / placement.local_size) != 0);
}

void explain_groups(const Sharding& sharding, MemoryPlan& plan) {
  const int64_t size = sharding.group_size.value_or(1);
  if (size <= 1 || size >= plan.layout.ranks || plan.layout.groups > 1) return;
  plan.notices.push_back(fmt::format(
      "zero_hpz_partition_size is {}, but weights are sharded over all {} ranks, since {}", size, plan.layout.ranks,
      plan.layout.ranks % size != 0 ? "it does not divide their number" : "offload_param is on"));
}

DecodeStrategy strategy_of(const MemoryPlan& plan) {
  const size_t step = plan.segment_of(PassKind::decode);
  if (plan.schedule[step].in_place) return DecodeStrategy::in_place;
  return plan.gathers.segments[step].streams() ? DecodeStrategy::streamed : DecodeStrategy::resident;
}

}  // namespace

MemoryPlanner::MemoryPlanner(const Model& model, EngineSettings settings, const Placement& placement,
                             const RankMemory& memory, int groups)
    : model_(model),
      settings_(std::move(settings)),
      memory_(memory),
      layout_(model.parameters(), settings_.dtype, placement.shard(), placement.size,
              settings_.sharding.persistence_threshold, settings_.sharding.stage,
              settings_.offload.for_layout(settings_.dtype), groups),
      speeds_(NominalSpeeds::of(memory.host.has_value(), group_spans_hosts(placement, groups), settings_.dtype)) {}

MemoryPlan MemoryPlanner::plan(const Capacity& capacity) const {
  MemoryPlan plan{.capacity = capacity,
                  .inference = capacity.inference,
                  .layout = layout_,
                  .holds_reference = settings_.training && settings_.training->holds_reference,
                  .schedule = record_schedule(model_, capacity.passes)};
  if (capacity.has(PassKind::train)) choose_tape(plan);
  plan.inference.cache_slots = choose_cache_slots(plan);
  plan.footprint = footprint_of(capacity, plan.inference.cache_slots, plan.footprint.training);
  const bool decodes = capacity.has(PassKind::decode);
  if (decodes) plan.decoding.reason = choose_decoding(plan);
  plan.footprint.gathered = Executor::buffer_bytes_needed(layout_, plan.schedule, capacity.inference.decode_rows);
  const int64_t room = memory_.device.free - bytes_taken(plan.footprint);
  plan.gathers = choose_gathers(plan, room);
  plan.footprint.gathered.device += Executor::bytes_needed(layout_, plan.gathers);
  if (decodes) plan.decoding.strategy = strategy_of(plan);
  plan.shortfall = find_shortfall(plan);
  if (plan.shortfall) return plan;
  if (capacity.has(PassKind::train)) plan.notices = tapes_for(capacity).explain(plan.tape);
  explain_gathers(settings_.sharding.budget, room, plan);
  explain_groups(settings_.sharding, plan);
  return plan;
}

bool MemoryPlanner::holds(const Capacity& capacity) const {
  TierBytes training;
  if (capacity.has(PassKind::train)) {
    // A tape that is cut to fit would leave nothing over, so one that recomputes any block counts as recomputing all.
    const TapeChooser tapes = tapes_for(capacity);
    TapePlan tape = tapes.within(room_for_tape({.passes = {PassKind::train}, .training = capacity.training}, 0));
    if (tape.recomputed_blocks > 0) tape.recomputed_blocks = model_.block_count();
    training = tapes.bytes_of(tape);
  }
  const Footprint least = footprint_of(capacity, capacity.least_cache_slots, training);
  const int64_t spare = memory_.device.free - bytes_taken(least) - in_place_bytes(capacity) - 2 * largest_slot(layout_);
  return spare >= (capacity.has(PassKind::decode) ? 2 * footprint_of(capacity, 0, training).evaluation.device : 0);
}

TapeChooser MemoryPlanner::tapes_for(const Capacity& capacity) const {
  return {model_, layout_.dtype, capacity.training, settings_.training.value(), is_for_gpu()};
}

// The KV cache takes turns with the tape, and so takes none of its room.
TierBytes MemoryPlanner::room_for_tape(const Capacity& capacity, int64_t gathered) const {
  const Footprint others = footprint_of(capacity, /*cache_slots=*/0, {});
  const TierBytes staging = Executor::buffer_bytes_needed(layout_, {}, 0);
  return {memory_.device.free - bytes_taken(others) - memory_.on_device(staging) - in_place_bytes(capacity) - gathered,
          spare_host_bytes(others) - staging.host};
}

// Blocks are kept before more weights stay gathered than the overlap of gathers needs. Logits come after those.
void MemoryPlanner::choose_tape(MemoryPlan& plan) const {
  const TapeChooser tapes = tapes_for(plan.capacity);
  const int64_t gathered = wanted_gather_bytes(plan.schedule);
  const TapePlan tape = tapes.within(room_for_tape(plan.capacity, std::min(gathered, 3 * largest_slot(layout_))));
  const int64_t spare = room_for_tape(plan.capacity, gathered).device - tapes.bytes_of(tape).device;
  plan.tape = tapes.with_logits(tape, less_others_share(spare));
  plan.footprint.training = tapes.bytes_of(plan.tape);
}

int64_t MemoryPlanner::wanted_gather_bytes(const Schedule& schedule) const {
  return Executor::bytes_needed(layout_, make_plan(schedule, layout_.unit_sizes(), settings_.sharding.budget));
}

// Some memory is left to other programs: a sixteenth of a GPU's, or half of what a host has spare.
int64_t MemoryPlanner::less_others_share(int64_t spare) const {
  return spare - (is_for_gpu() ? std::min(memory_.device.total / 16, spare / 4) : spare / 2);
}

int64_t MemoryPlanner::in_place_bytes(const Capacity& capacity) const {
  if (settings_.decoding != DecodeRequest::in_place || !capacity.has(PassKind::decode)) return 0;
  return InPlace::bytes_needed(layout_, record_schedule(model_, {PassKind::decode}).front(),
                               capacity.inference.decode_rows);
}

// Weights that can all stay gathered come first. If they cannot, the cache gets half of the room, since more rows then
// share each gather.
int64_t MemoryPlanner::choose_cache_slots(const MemoryPlan& plan) const {
  const Capacity& capacity = plan.capacity;
  const int64_t least = capacity.least_cache_slots;
  const int64_t wanted = capacity.inference.cache_slots;
  if (wanted <= least) return least;
  const int64_t taken = bytes_taken(footprint_of(capacity, least, plan.footprint.training));
  const int64_t room = memory_.device.free - taken - in_place_bytes(capacity);
  const int64_t gathered = wanted_gather_bytes(plan.schedule);
  const int64_t spare = gathered <= room ? room - gathered : (room - 3 * largest_slot(layout_)) / 2;
  const int64_t bytes = less_others_share(spare);

  const auto bytes_of = [&](int64_t pages) {
    return bytes_taken(footprint_of(capacity, least + pages * kPageSlots, plan.footprint.training)) - taken;
  };
  int64_t fits = 0;
  constexpr int64_t kMostSlots = std::numeric_limits<int32_t>::max() - kPageSlots;
  for (int64_t too_many = (std::min(wanted, kMostSlots) - least) / kPageSlots + 1; too_many - fits > 1;) {
    const int64_t middle = std::midpoint(fits, too_many);
    (bytes_of(middle) <= std::max<int64_t>(bytes, 0) ? fits : too_many) = middle;
  }
  return least + fits * kPageSlots;
}

int64_t MemoryPlanner::spare_host_bytes(const Footprint& footprint) const {
  if (!memory_.host) return memory_.device.free - bytes_taken(footprint);
  return memory_.host->free - reserve_of(*memory_.host) - footprint.total().host;
}

Footprint MemoryPlanner::state_of(bool trains) const {
  Footprint footprint{.weights = ShardStore::bytes_needed(layout_)};
  if (!trains) return footprint;
  if (settings_.training.value().holds_reference)
    footprint.reference = ShardStore::bytes_needed(layout_, /*with_frozen=*/false);
  footprint.gradients = Gradients::bytes_needed(layout_);
  footprint.optimizer = Optimizer::bytes_needed(layout_);
  return footprint;
}

Footprint MemoryPlanner::footprint_of(const Capacity& capacity, int64_t cache_slots, const TierBytes& training) const {
  BatchLimits inference = capacity.inference;
  inference.cache_slots = cache_slots;
  Footprint footprint = state_of(capacity.has(PassKind::train));
  if (capacity.has(PassKind::train)) footprint.training = training;
  Arena buffers;
  Arena slots;
  PassBuffers(buffers, model_, layout_.dtype, inference, PassBuffers::Kind::lent_slots).cache.take_slots(slots);
  footprint.evaluation = {.device = buffers.used() + std::max<int64_t>(slots.used() - footprint.training.device, 0) +
                                    capacity.search_bytes + capacity.logit_bytes,
                          .host = capacity.host_logit_bytes};
  return footprint;
}

int64_t MemoryPlanner::bytes_taken(const Footprint& footprint) const {
  return memory_.on_device(footprint.total()) + reserve_of(memory_.device);
}

// Each slot displaces a pinned unit. Where decoding waits for the link, moving that unit takes longer than the compute
// that the slot would hide.
Plan MemoryPlanner::choose_gathers(const MemoryPlan& plan, int64_t room) const {
  const Capacity& capacity = plan.capacity;
  Budget budget = settings_.sharding.budget;
  Plan best = fit_gathers(plan, budget, room);
  if (!capacity.has(PassKind::decode)) return best;
  const size_t step = plan.segment_of(PassKind::decode);
  const int64_t rows = capacity.inference.decode_rows;
  const auto seconds = [&](const Plan& gathers) {
    return std::max(estimate_link_time(layout_, gathers, step, rows, speeds_),
                    estimate_matmul_time(layout_, plan.schedule[step], rows, speeds_));
  };
  budget.least_slots = 2;
  if (Plan fewer = fit_gathers(plan, budget, room); seconds(fewer) < seconds(best)) best = std::move(fewer);
  if (layout_.offload.weights == Tier::device || capacity.has(PassKind::train)) return best;
  budget.least_slots = 1;
  Plan lean = fit_gathers(plan, budget, room);
  // The other passes lose all overlap by it, so it takes a clear gain.
  return seconds(lean) < 0.97 * seconds(best) ? lean : best;
}

std::string MemoryPlanner::choose_decoding(MemoryPlan& plan) const {
  const size_t segment = plan.segment_of(PassKind::decode);
  Segment& step = plan.schedule[segment];
  if (std::ranges::all_of(step.uses, [&](UnitId unit) { return layout_.units[unit].size == 0; })) {
    return "none of the step's weights is sharded";
  }
  const DecodeRequest request = settings_.decoding;
  if (request == DecodeRequest::gather) return "decode_strategy is gather";
  if (layout_.offload.weights != Tier::device) {
    if (request == DecodeRequest::automatic) return "the shards are offloaded, so the step gathers them";
    throw InputError(
        "decode_strategy is in_place, which needs the shards on the device, but offload_param moves them; "
        "keep one of the two");
  }
  if (request == DecodeRequest::in_place) {
    step.in_place = true;
    return "decode_strategy is in_place";
  }
  const int64_t room = memory_.device.free - bytes_taken(plan.footprint);
  const SegmentPlan gathers = choose_gathers(plan, room).segments[segment];
  if (!gathers.streams()) return "the budget and the device's memory hold the step's weights";
  const DecodeCosts costs = estimate_decoding(layout_, step, gathers, plan.capacity.inference.decode_rows, speeds_);
  step.in_place = costs.favors_in_place();
  return costs.describe();
}

std::optional<std::string> MemoryPlanner::find_shortfall(const MemoryPlan& plan) const {
  if (const int64_t needed = bytes_taken(plan.footprint); needed > memory_.device.free) {
    const auto& training = settings_.training;
    std::string batch;  // other batches have already been made as small as they can be
    if (training) {
      batch = fmt::format(" stage 3,{} a smaller per_device_train_batch_size (now {})",
                          training->recomputes == false ? " gradient_checkpointing," : "", training->micro_batch);
    } else if (const int64_t rows = plan.capacity.inference.sequences; rows > 1) {
      batch = fmt::format(" a smaller per_device_eval_batch_size (now {})", rows);
    }
    return fmt::format(
        "the job needs {:.2f} GiB a rank, of which {:.2f} GiB is weights{}, and {:.2f} GiB is free; use more GPUs, "
        "bf16, offload,{} or shorter lengths. `partita plan` finds the smallest change",
        gibibytes(needed), gibibytes(memory_.on_device(plan.footprint.state())),
        training ? ", gradients and optimizer state" : "", gibibytes(memory_.device.free), batch);
  }
  const int64_t offloaded = plan.footprint.total().host;
  if (!memory_.host || offloaded == 0 || spare_host_bytes(plan.footprint) >= 0) return std::nullopt;
  return fmt::format(
      "offload needs {:.2f} GiB of main memory a rank, and {:.2f} GiB is free; offload to nvme, or use "
      "more hosts",
      gibibytes(offloaded + reserve_of(*memory_.host)), gibibytes(memory_.host->free));
}

}  // namespace partita
