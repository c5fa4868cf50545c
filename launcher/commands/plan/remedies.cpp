#include "launcher/commands/plan/remedies.h"

#include <numeric>

#include "launcher/commands/plan/job_plan.h"

namespace partita {
namespace {

struct Change {
  Remedy keys;
  std::function<void(CheckedJob&)> apply;
};

// Ever stronger changes of one setting, each of which stands alone.
using Lever = std::vector<Change>;

// The rows of a step stay the same, and so does its update.
Lever split_training_batch(const TrainingSettings& training) {
  Lever lever;
  for (int64_t parts = 2; parts <= training.micro_batch; ++parts) {
    if (training.micro_batch % parts != 0) continue;
    const int64_t rows = training.micro_batch / parts;
    const int64_t passes = training.accumulation * parts;
    lever.push_back(
        {{fmt::format("per_device_train_batch_size: {}", rows), fmt::format("gradient_accumulation_steps: {}", passes)},
         [=](CheckedJob& checked) {
           checked.engine.training.value().micro_batch = rows;
           checked.engine.training.value().accumulation = passes;
         }});
  }
  return lever;
}

Lever shrink_evaluation_batch(int64_t size) {
  Lever lever;
  for (int64_t rows = size / 2; rows > 0; rows /= 2) {
    lever.push_back({{fmt::format("per_device_eval_batch_size: {}", rows)},
                     [=](CheckedJob& checked) { checked.evaluation.settings.batch_size = rows; }});
  }
  return lever;
}

Lever raise_stage(int stage) {
  Lever lever;
  while (++stage <= 3) {
    lever.push_back({{fmt::format("zero_optimization.stage: {}", stage)},
                     [=](CheckedJob& checked) { checked.engine.sharding.stage = stage; }});
  }
  return lever;
}

Lever offload(const EngineSettings& engine, OffloadTarget OffloadSettings::*target, std::string_view key,
              int least_stage) {
  using enum OffloadTarget::Device;
  Lever lever;
  for (const auto device : {cpu, nvme}) {
    if (device <= (engine.offload.*target).device) continue;
    Change& change = lever.emplace_back();
    if (engine.sharding.stage < least_stage)
      change.keys.push_back(fmt::format("zero_optimization.stage: {}", least_stage));
    change.keys.push_back(fmt::format("zero_optimization.{}.device: {}", key, device == cpu ? "cpu" : "nvme"));
    change.apply = [=](CheckedJob& checked) {
      checked.engine.sharding.stage = std::max(checked.engine.sharding.stage, least_stage);
      (checked.engine.offload.*target).device = device;
    };
  }
  return lever;
}

// Those that cost the least speed come first, and the one that changes the results last.
std::vector<Lever> levers_of(const CheckedJob& checked) {
  const EngineSettings& engine = checked.engine;
  std::vector<Lever> levers{shrink_evaluation_batch(checked.evaluation.settings.batch_size.value_or(1))};
  if (engine.training) levers.push_back(split_training_batch(*engine.training));
  levers.push_back(raise_stage(engine.sharding.stage));
  if (engine.training && engine.training->recomputes == false) {
    levers.push_back({{{"gradient_checkpointing: true"},
                       [](CheckedJob& changed) { changed.engine.training.value().recomputes = true; }}});
  }
  if (engine.training) levers.push_back(offload(engine, &OffloadSettings::optimizer, "offload_optimizer", 1));
  if (engine.decoding != DecodeRequest::in_place)
    levers.push_back(offload(engine, &OffloadSettings::parameters, "offload_param", 3));
  if (engine.dtype == DType::f32) {
    levers.push_back({{{"bf16: true"}, [](CheckedJob& changed) { changed.engine.dtype = DType::bf16; }}});
  }
  std::erase_if(levers, [](const Lever& lever) { return lever.empty(); });
  return levers;
}

class Trials {
 public:
  Trials(CheckedJob& checked, const Cluster& cluster)
      : checked_(checked), cluster_(cluster), levers_(levers_of(checked)) {}

  // One lever if any is enough. Otherwise, all are pulled, and each is let go as far as it can be, the harshest first.
  std::optional<Remedy> on_same_machines() {
    std::vector<size_t> pulls(levers_.size());
    for (size_t lever = 0; lever < levers_.size(); ++lever) {
      while (++pulls[lever] <= levers_[lever].size()) {
        if (fits(pulls, cluster_)) return keys_of(pulls);
      }
      pulls[lever] = 0;
    }
    std::ranges::transform(levers_, pulls.begin(), &Lever::size);
    if (!fits(pulls, cluster_)) return std::nullopt;
    for (auto pull = pulls.rbegin(); pull != pulls.rend(); ++pull) {
      for (*pull = 0; !fits(pulls, cluster_);) ++*pull;
    }
    return keys_of(pulls);
  }

  std::optional<Remedy> with_more_ranks() {
    Cluster larger = cluster_;
    const auto fits_on = [&](int ranks) {
      larger.ranks = ranks;
      return fits({}, larger);
    };
    int too_few = cluster_.ranks;
    for (; !fits_on(std::min(2 * too_few, kMostPlannedRanks)); too_few *= 2) {
      if (2 * too_few >= kMostPlannedRanks) return std::nullopt;
    }
    int enough = larger.ranks;
    while (enough - too_few > 1) {
      const int middle = std::midpoint(too_few, enough);
      (fits_on(middle) ? enough : too_few) = middle;
    }
    return Remedy{fmt::format("ranks: {}", enough)};
  }

 private:
  // `pulls` holds, for each lever, how many of its changes to go along; 0 leaves it alone.
  bool fits(const std::vector<size_t>& pulls, const Cluster& cluster) {
    const EngineSettings engine = checked_.engine;
    const std::optional<int64_t> batch_size = checked_.evaluation.settings.batch_size;
    for (size_t lever = 0; lever < pulls.size(); ++lever) {
      if (pulls[lever] > 0) levers_[lever][pulls[lever] - 1].apply(checked_);
    }
    bool has_room = false;
    try {
      has_room = !plan_on_cluster(checked_, cluster).shortfall;
    } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the change breaks another of the job's settings
    }
    checked_.engine = engine;
    checked_.evaluation.settings.batch_size = batch_size;
    return has_room;
  }

  // Two levers may both name a stage, and the higher one counts.
  Remedy keys_of(const std::vector<size_t>& pulls) const {
    Remedy remedy;
    for (size_t lever = 0; lever < pulls.size(); ++lever) {
      for (const std::string& key : pulls[lever] > 0 ? levers_[lever][pulls[lever] - 1].keys : Remedy()) {
        const auto same = std::ranges::find_if(
            remedy, [&](const std::string& other) { return other.starts_with(key.substr(0, key.find(':'))); });
        if (same == remedy.end()) {
          remedy.push_back(key);
        } else {
          *same = std::max(*same, key);
        }
      }
    }
    return remedy;
  }

  CheckedJob& checked_;
  const Cluster& cluster_;
  std::vector<Lever> levers_;
};

}  // namespace

std::vector<Remedy> find_remedies(CheckedJob& checked, const Cluster& cluster) {
  Trials trials(checked, cluster);
  std::vector<Remedy> remedies;
  for (const std::optional<Remedy>& remedy : {trials.on_same_machines(), trials.with_more_ranks()}) {
    if (remedy) remedies.push_back(*remedy);
  }
  return remedies;
}

}  // namespace partita
