#include "runtime/job/objective_settings.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/job/job.h"
#include "runtime/job/training_settings.h"

namespace partita {
namespace {

// The enumeration is in the order of the key's choices.
template <typename Enumeration>
Enumeration choice_of(std::string_view choices, std::string_view name) {
  const std::vector<std::string_view> words = split_words(choices);
  return static_cast<Enumeration>(std::ranges::find(words, name) - words.begin());
}

// A key of `group` that the job states, and that would mean nothing under its own method. Null if there is none.
const Key* stated_key_of_other_method(const Job& job, const KeyGroup& group) {
  const auto found =
      std::ranges::find_if(group.keys(), [&](const Key* key) { return *key && job.find(key->name()) == key; });
  return found == group.keys().end() ? nullptr : *found;
}

DpoSettings read_dpo(const Job& job) {
  const DpoKeys& keys = job.dpo;
  DpoSettings settings{.beta = keys.beta.value(),
                       .label_smoothing = keys.label_smoothing.value(),
                       .precomputes_reference = keys.precompute_ref_log_probs.value()};
  const std::vector<std::string> names = keys.loss_type.value();
  if (names.empty()) keys.loss_type.refuse("it must name at least one loss");
  const std::vector<double> weights = keys.loss_weights.stated().value_or(std::vector<double>(names.size(), 1));
  if (weights.size() != names.size())
    keys.loss_weights.refuse(
        fmt::format("it must have one number for each loss_type, of which there are {}", names.size()));
  for (size_t i = 0; i < names.size(); ++i)
    settings.terms.push_back({choice_of<DpoSettings::Loss>("sigmoid hinge ipo robust sft", names[i]), weights[i]});

  constexpr const char* kWholeAnswers = "dpo compares whole answers, and never their prompt; leave it out";
  if (job.data.assistant_only_loss.value()) job.data.assistant_only_loss.refuse(kWholeAnswers);
  if (!job.data.completion_only_loss.value()) job.data.completion_only_loss.refuse(kWholeAnswers);
  return settings;
}

// `round` is one micro-batch on every rank. TRL's argument object fills in both keys.
int64_t read_generation_batch(const GrpoKeys& keys, int64_t round, int64_t accumulation) {
  const std::optional<int64_t> stated = keys.generation_batch_size.stated();
  if (!stated) return round * keys.steps_per_generation.stated().value_or(accumulation);
  if (*stated % round != 0) {
    keys.generation_batch_size.refuse(
        fmt::format("it must be a multiple of per_device_train_batch_size x ranks, which is {}", round));
  }
  if (keys.steps_per_generation.stated().value_or(*stated / round) != *stated / round)
    keys.generation_batch_size.refuse("steps_per_generation gives another size; keep one of the two");
  return *stated;
}

GrpoSettings read_grpo(const GrpoKeys& keys, int64_t round, int64_t accumulation) {
  const std::string_view scaling = keys.scale_rewards.value();
  GrpoSettings settings{.group = keys.num_generations.value(),
                        .generation_batch = read_generation_batch(keys, round, accumulation),
                        .iterations = keys.num_iterations.value(),
                        .longest_completion = keys.max_completion_length.value(),
                        .reward_weights = keys.reward_weights.value(),
                        .scaling = scaling == "batch"                        ? GrpoSettings::Scaling::batch
                                   : scaling == "none" || scaling == "false" ? GrpoSettings::Scaling::none
                                                                             : GrpoSettings::Scaling::group,
                        .normalizes_each_reward = keys.multi_objective_aggregation.value() == "normalize_then_sum",
                        .loss = choice_of<GrpoSettings::Loss>("dapo grpo dr_grpo bnpo", keys.loss_type.value()),
                        .epsilon_low = keys.epsilon.value(),
                        .epsilon_high = keys.epsilon_high.stated().value_or(keys.epsilon.value()),
                        .delta = keys.delta.stated(),
                        .has_sequence_ratios = keys.importance_sampling_level.value() == "sequence",
                        .masks_cut_completions = keys.mask_truncated_completions.value(),
                        .beta = keys.beta.value(),
                        .corrects_divergence = keys.use_bias_correction_kl.value(),
                        .shown_completions = keys.log_completions.value() ? keys.num_completions_to_print.value() : 0,
                        .shows_unique_prompts = keys.log_unique_prompts.value()};
  if (settings.generation_batch % settings.group != 0 || settings.generation_batch > GrpoKeys::kMostCompletions) {
    throw InputError(
        "a generation batch has {} completions, which must be a multiple of num_generations, {}, and at most {}; "
        "change "
        "per_device_train_batch_size, gradient_accumulation_steps or steps_per_generation",
        settings.generation_batch, settings.group, GrpoKeys::kMostCompletions);
  }
  return settings;
}

}  // namespace

void read_objective_settings(const Job& job, int ranks, TrainingSettings& settings) {
  job.fixed_dpo_and_grpo.check();
  for (const auto& [method, group] :
       {std::pair<const TrainingMethod*, const KeyGroup*>{&kDpo, &job.dpo}, {&kGrpo, &job.grpo}}) {
    const Key* key = method != &job.method ? stated_key_of_other_method(job, *group) : nullptr;
    if (key != nullptr)
      key->refuse(fmt::format("that is a key of `partita {}`, and this job is {}'s", method->name, job.method.name));
  }
  if (is_supervised(job.method)) return;
  if (job.data.block_size) job.data.block_size.refuse("each row is a prompt of its own; leave it out");
  settings.averages_tokens = true;
  if (is_dpo(job.method)) {
    settings.dpo = read_dpo(job);
    return;
  }
  settings.grpo = read_grpo(job.grpo, settings.micro_batch * ranks, settings.accumulation);
  settings.shuffles &= job.grpo.shuffle_dataset.value();
  settings.groups_by_length &= settings.shuffles;
}

const TrainingMethod& method_of_keys(const Job& job) {
  if (stated_key_of_other_method(job, job.grpo) != nullptr) return kGrpo;
  if (stated_key_of_other_method(job, job.dpo) != nullptr) return kDpo;
  return stated_key_of_other_method(job, job.sft) != nullptr ? kSft : kPlainTraining;
}

}  // namespace partita
