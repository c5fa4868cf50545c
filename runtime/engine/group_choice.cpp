#include "runtime/engine/group_choice.h"

namespace partita {
namespace {

constexpr int64_t kNcclBytes = int64_t{4} << 30;  // the most that the groups' communicators are expected to take

// The larger shards may take half of the memory that the state would leave without groups.
bool has_room_for(int groups, const Model& model, const EngineSettings& settings, const Placement& placement,
                  RankMemory memory, const Capacity& training) {
  const MemoryPlanner plain(model, settings, placement, memory);
  if (memory.host) memory.device.free -= kNcclBytes;
  const MemoryPlanner grouped(model, settings, placement, memory, groups);
  const auto state_of = [&](const MemoryPlanner& planner) {
    return memory.on_device(planner.state_bytes(settings.training.has_value()));
  };
  if (2 * state_of(grouped) > memory.device.free + state_of(plain)) return false;
  return training.passes.empty() || !grouped.plan(training).shortfall;
}

}  // namespace

int choose_groups(const Model& model, const EngineSettings& settings, const Placement& placement,
                  const RankMemory& memory, const Capacity& training) {
  if (settings.sharding.stage < 3 || settings.offload.for_layout(settings.dtype).weights != Tier::device) return 1;
  const std::optional<int64_t> stated = settings.sharding.group_size;
  const int64_t size = stated.value_or(placement.host ? placement.local_size : 1);
  if (size <= 1 || placement.size % size != 0) return 1;
  const auto groups = static_cast<int>(placement.size / size);
  return groups == 1 || stated || has_room_for(groups, model, settings, placement, memory, training) ? groups : 1;
}

}  // namespace partita
