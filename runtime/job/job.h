#pragma once

#include "runtime/job/keys/adapter_keys.h"
#include "runtime/job/keys/command_keys.h"
#include "runtime/job/keys/data_keys.h"
#include "runtime/job/keys/dpo_keys.h"
#include "runtime/job/keys/generation_keys.h"
#include "runtime/job/keys/grpo_keys.h"
#include "runtime/job/keys/model_keys.h"
#include "runtime/job/keys/rank_keys.h"
#include "runtime/job/keys/sft_keys.h"
#include "runtime/job/keys/training_keys.h"
#include "runtime/job/keys/unapplied_keys.h"

namespace partita {

// A job's keys, parsed from its layers. It reads no file, and never changes.
class Job {
  // Before the groups, which point into them.
  std::vector<Settings> layers_;
  std::vector<Settings> generation_layers_;  // the same, less any max_length that cuts rows

 public:
  // The first layer is on top. Throws InputError for an unknown key, and for one that no job may have.
  explicit Job(const std::vector<Settings>& layers, const TrainingMethod& method = kPlainTraining);

  // Every key's declaration, as a job that states nothing.
  static const Job& declarations(const TrainingMethod& method = kPlainTraining);

  const TrainingMethod& method;

  const GeneralKeys general{layers_};
  const ModelKeys model{layers_};
  const RankKeys ranks{layers_};
  const HostKeys hosts{layers_};
  const ShardingKeys sharding{layers_};
  const DataKeys data{layers_, method};
  const EvaluationKeys evaluation{layers_};
  const OutputKeys output{layers_};
  const TrainingKeys training{layers_, method};
  const LossKeys loss{layers_, method};
  const OptimizerKeys optimizer{layers_, method};
  const MonitoringKeys monitoring{layers_, method};
  const CheckpointKeys checkpoints{layers_};
  const GenerationKeys generation{generation_layers_};
  const SftKeys sft{layers_, method};
  const DpoKeys dpo{layers_, method};
  const GrpoKeys grpo{layers_, method};
  const AdapterKeys adapter{layers_};
  const ChatKeys chat{layers_};
  const ScoreKeys score{layers_};
  const VerifyKeys verify{layers_};
  const BenchKeys bench{layers_};
  const CompareKeys compare{layers_};

  const FixedKeys fixed{layers_, FixedKeys::Scope::every_job};
  const FixedKeys fixed_generation{layers_, FixedKeys::Scope::generation};
  const FixedKeys fixed_training{layers_, FixedKeys::Scope::training};
  const FixedKeys fixed_dpo_and_grpo{layers_, FixedKeys::Scope::dpo_and_grpo};
  const GuardedKeys guarded{layers_};
  const IdleKeys idle{layers_};

  // The groups of the keys that Partita applies, in the order of the help.
  std::vector<const KeyGroup*> applied_groups() const;
  // By any of its spellings; null if it is unknown. Of keys that share a spelling, the method's own comes first.
  const Key* find(std::string_view spelling) const;

  const std::vector<Settings>& layers() const { return layers_; }
  // Each stated spelling with its uppermost value, as it was written.
  Json stated() const;
  // Those of the stated spellings that have no effect on such a job, in the same order.
  std::vector<std::string> without_effect(const JobFacts& facts) const;

 private:
  void refuse_unknown_keys() const;

  std::vector<const Key*> keys_;
};

}  // namespace partita
