#include "runtime/engine/memory_plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "partition/executor.h"
#include "partition/optimizer.h"
#include "runtime/engine/pass_buffers.h"
#include "runtime/engine/tracing.h"

namespace partita {
namespace {

constexpr std::string_view kStepFits = "the budget and the device's total memory hold the step's weights";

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

DecodeStrategy strategy_of(const MemoryPlan& plan) {
  const size_t step = plan.segment_of(PassKind::decode);
  if (plan.schedule[step].in_place) return DecodeStrategy::in_place;
  return plan.gathers.segments[step].streams() ? DecodeStrategy::streamed : DecodeStrategy::resident;
}

}  // namespace

MemoryPlanner::MemoryPlanner(const Model& model, EngineSettings settings, const Placement& placement,
                             const RankMemory& memory)
    : model_(model),
      settings_(std::move(settings)),
      memory_(memory),
      layout_(model.parameters(), settings_.dtype, placement.rank, placement.size,
              settings_.sharding.persistence_threshold, settings_.sharding.stage,
              settings_.offload.for_layout(settings_.dtype)),
      speeds_(NominalSpeeds::of(memory.host.has_value(), placement.spans_hosts(), settings_.dtype)) {}

MemoryPlan MemoryPlanner::plan(const Capacity& capacity) const {
  MemoryPlan plan{.capacity = capacity,
                  .layout = layout_,
                  .recomputes = settings_.training && settings_.training->recomputes,
                  .schedule = record_schedule(model_, capacity.passes),
                  .footprint = footprint_of(capacity)};
  const bool decodes = capacity.has(PassKind::decode);
  if (decodes) plan.decoding.reason = choose_decoding(plan);
  plan.footprint.gathered = Executor::buffer_bytes_needed(layout_, plan.schedule, capacity.inference.decode_rows);
  const int64_t room = memory_.device.free - bytes_taken(plan.footprint);
  plan.gathers = choose_gathers(plan, room);
  plan.footprint.gathered.device += Executor::bytes_needed(layout_, plan.gathers);
  if (decodes) plan.decoding.strategy = strategy_of(plan);
  if (plan.decoding.strategy == DecodeStrategy::streamed && plan.decoding.reason == kStepFits) {
    plan.decoding.reason += ", but its free memory does not";
  }
  plan.shortfall = find_shortfall(plan);
  if (!plan.shortfall) explain_gathers(settings_.sharding.budget, room, plan);
  return plan;
}

bool MemoryPlanner::holds(const Capacity& capacity) const {
  return bytes_taken(footprint_of(capacity)) + 2 * largest_slot(layout_) <= memory_.device.total;
}

bool MemoryPlanner::decodes_alike(const MemoryPlan& plan, const BatchLimits& limits) const {
  const auto agrees = [&](const SegmentPlan& gathers) {
    const bool in_place = gathers.streams() && decode_costs(plan, gathers, limits.decode_rows).favors_in_place();
    return in_place == plan.decodes_in_place();
  };
  return limits == plan.capacity.inference || std::ranges::all_of(plan.decoding.compared, agrees);
}

int64_t MemoryPlanner::spare_host_bytes(const Footprint& footprint) const {
  if (!memory_.host) return memory_.device.free - bytes_taken(footprint);
  return memory_.host->free - reserve_of(*memory_.host) - footprint.total().host;
}

Footprint MemoryPlanner::footprint_of(const Capacity& capacity) const {
  Footprint footprint{.weights = ShardStore::bytes_needed(layout_)};
  if (capacity.has(PassKind::train)) {
    footprint.gradients = Gradients::bytes_needed(layout_);
    footprint.optimizer = Optimizer::bytes_needed(layout_);
    footprint.training = {Allocated<TrainingBuffers>::bytes_needed(model_, layout_.dtype, capacity.training,
                                                                   settings_.training.value().recomputes)};
  }
  footprint.evaluation = {.device = Allocated<PassBuffers>::bytes_needed(model_, layout_.dtype, capacity.inference) +
                                    capacity.search_bytes + capacity.logit_bytes,
                          .host = capacity.host_logit_bytes};
  return footprint;
}

int64_t MemoryPlanner::bytes_taken(const Footprint& footprint) const {
  return memory_.on_device(footprint.total()) + reserve_of(memory_.device);
}

// A second slot displaces a pinned unit. From offload, moving that unit can take longer than all the compute that the
// slot would hide.
Plan MemoryPlanner::choose_gathers(const MemoryPlan& plan, int64_t room) const {
  const Capacity& capacity = plan.capacity;
  Budget budget = settings_.sharding.budget;
  Plan overlapped = fit_gathers(plan, budget, room);
  if (layout_.offload.weights == Tier::device || !capacity.has(PassKind::decode) || capacity.has(PassKind::train)) {
    return overlapped;
  }
  budget.least_slots = 1;
  Plan lean = fit_gathers(plan, budget, room);
  const auto seconds = [&](const Plan& gathers) {
    return estimate_offloaded_step(layout_, gathers, plan.segment_of(PassKind::decode), capacity.inference.decode_rows,
                                   speeds_);
  };
  // The other passes lose by it, so it takes a clear gain.
  return seconds(lean) < 0.97 * seconds(overlapped) ? lean : overlapped;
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
  const auto gathers_at = [&](const Capacity& capacity) {
    const int64_t room = memory_.device.total - bytes_taken(footprint_of(capacity));
    return fit_gathers(plan, settings_.sharding.budget, room).segments[segment];
  };
  const SegmentPlan gathers = gathers_at(plan.capacity);
  if (!gathers.streams()) return std::string(kStepFits);
  plan.decoding.compared = {gathers, gathers_at(plan.capacity.training_part())};
  const DecodeCosts costs = decode_costs(plan, gathers, plan.capacity.inference.decode_rows);
  step.in_place = costs.favors_in_place();
  return costs.describe();
}

DecodeCosts MemoryPlanner::decode_costs(const MemoryPlan& plan, const SegmentPlan& gathers, int64_t rows) const {
  return estimate_decoding(layout_, plan.schedule[plan.segment_of(PassKind::decode)], gathers, rows, speeds_);
}

std::optional<std::string> MemoryPlanner::find_shortfall(const MemoryPlan& plan) const {
  if (const int64_t needed = bytes_taken(plan.footprint); needed > memory_.device.free) {
    const auto& training = settings_.training;
    return fmt::format(
        "the job needs {:.2f} GiB a rank, of which {:.2f} GiB is weights{}, and {:.2f} GiB is free; use more GPUs, "
        "bf16, offload, {} or shorter lengths. `partita plan` finds the smallest change",
        gibibytes(needed), gibibytes(memory_.on_device(plan.footprint.state())),
        training ? ", gradients and optimizer state" : "", gibibytes(memory_.device.free),
        training ? fmt::format("stage 3, gradient_checkpointing, a smaller per_device_train_batch_size (now {})",
                               training->micro_batch)
                 : fmt::format("a smaller per_device_eval_batch_size (now {})", plan.capacity.inference.sequences));
  }
  const int64_t offloaded = plan.footprint.total().host;
  if (!memory_.host || offloaded == 0 || spare_host_bytes(plan.footprint) >= 0) return std::nullopt;
  return fmt::format(
      "offload needs {:.2f} GiB of main memory a rank, and {:.2f} GiB is free; offload to nvme, or use "
      "more hosts",
      gibibytes(offloaded + reserve_of(*memory_.host)), gibibytes(memory_.host->free));
}

}  // namespace partita
