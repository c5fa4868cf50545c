#pragma once

#include <optional>
#include <string>
#include <vector>

#include "comm/world.h"
#include "model/model.h"
#include "partition/decode_choice.h"
#include "partition/layout.h"
#include "partition/planner.h"
#include "runtime/engine/capacity.h"
#include "runtime/engine/footprint.h"
#include "runtime/engine/tape_choice.h"
#include "runtime/job/deepspeed_config.h"

namespace partita {

struct Decoding {
  DecodeStrategy strategy = DecodeStrategy::resident;
  std::string reason;  // empty if the plan has no decode pass
};

// What a rank allocates, and when it gathers each unit. Ranks differ only in the rows that their layouts own.
struct MemoryPlan {
  Capacity capacity;
  BatchLimits inference;  // the capacity's, with as much of the KV cache as memory allows
  Layout layout;
  TapePlan tape;
  bool holds_reference = false;
  Schedule schedule;  // a segment for each of the capacity's passes
  Plan gathers;
  Decoding decoding;
  Footprint footprint;
  std::vector<std::string> notices;
  std::optional<std::string> shortfall;  // if memory cannot hold the plan: by how much, and what to do

  size_t segment_of(PassKind kind) const { return std::distance(capacity.passes.begin(), capacity.passes.find(kind)); }
  bool decodes_in_place() const { return decoding.strategy == DecodeStrategy::in_place; }
};

// Plans one model on one kind of machine. It allocates nothing and uses no collective, so ranks that give it the same
// values get the same plans. No choice that it makes changes a result.
class MemoryPlanner {
 public:
  // The model must outlive it, and its plans.
  MemoryPlanner(const Model& model, EngineSettings settings, const Placement& placement, const RankMemory& memory,
                int groups = 1);

  // A capacity that cannot fit gets its smallest plan, with a shortfall. Contradictory settings are an InputError.
  MemoryPlan plan(const Capacity& capacity) const;
  // Whether the capacity fits beside two slots for gathers, and if it generates, leaves most of the spare memory to the
  // KV cache. It decides batch sizes.
  bool holds(const Capacity& capacity) const;
  // Of weights, and of what training holds for each.
  TierBytes state_bytes(bool trains) const { return state_of(trains).state(); }
  // The main memory that a rank has left beside the plan and the reserve.
  int64_t spare_host_bytes(const Footprint& footprint) const;

  const Model& model() const { return model_; }
  const Layout& layout() const { return layout_; }
  bool is_for_gpu() const { return memory_.host.has_value(); }

 private:
  Footprint state_of(bool trains) const;
  // All but the gathered weights.
  Footprint footprint_of(const Capacity& capacity, int64_t cache_slots, const TierBytes& training) const;
  // For a capacity that trains.
  TapeChooser tapes_for(const Capacity& capacity) const;
  // What its tape may take, beside gathered weights of so many bytes.
  TierBytes room_for_tape(const Capacity& capacity, int64_t gathered) const;
  void choose_tape(MemoryPlan& plan) const;
  // Of all the gathered weights that the budget allows.
  int64_t wanted_gather_bytes(const Schedule& schedule) const;
  // Of spare memory, what may be taken.
  int64_t less_others_share(int64_t spare) const;
  int64_t choose_cache_slots(const MemoryPlan& plan) const;
  // Of the buffers for decoding in place, if the job asks for that.
  int64_t in_place_bytes(const Capacity& capacity) const;
  // On the device, with the reserve.
  int64_t bytes_taken(const Footprint& footprint) const;
  Plan choose_gathers(const MemoryPlan& plan, int64_t room) const;
  // Marks the decode segment if it is to run in place, and returns the reason.
  std::string choose_decoding(MemoryPlan& plan) const;
  std::optional<std::string> find_shortfall(const MemoryPlan& plan) const;

  const Model& model_;
  EngineSettings settings_;
  RankMemory memory_;
  Layout layout_;
  NominalSpeeds speeds_;
};

}  // namespace partita
