#include "runtime/session/call_keys.h"

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "runtime/job/trl_forms.h"
#include "runtime/session/origin.h"

namespace partita {
namespace {

// They would give compute_metrics other arrays than it gets.
void refuse_other_arrays(const GuardedKeys& keys) {
  constexpr std::string_view kRemedy =
      "compute_metrics gets one array of predictions and one of labels, in the rows' order";
  require_neutral(keys.include_for_metrics.setting(), Json::array(), kRemedy);
  require_neutral(keys.include_inputs_for_metrics.setting(), false, kRemedy);
  require_neutral(keys.eval_do_concat_batches.setting(), true, kRemedy);
}

}  // namespace

std::unique_ptr<const Job> job_of_trainer(const TrainerOptions& options) {
  std::vector<Settings> layers{{options.keys.is_null() ? Json::object() : options.keys, "the arguments of Trainer"}};
  if (!options.job_file.empty()) layers.push_back(read_job_file(options.job_file));
  if (const char* keys = std::getenv(kLaunchKeysVariable)) {
    layers.emplace_back(parse_json(keys, kLaunchKeysVariable), "the flags of partita launch");
  }
  const TrainingMethod* method = find_method(options.method);
  if (method == nullptr)
    throw InputError("the method is {}, but it must be train, sft, dpo or grpo", quote(options.method));
  auto job = std::make_unique<const Job>(layers, *method);
  if (options.compute_metrics) refuse_other_arrays(job->guarded);
  if (options.compute_metrics && !is_supervised(*method))
    throw InputError("{} has metrics of its own, and takes no compute_metrics; measure in a callback", method->name);
  if (!options.reward_funcs.empty() && !is_grpo(*method)) throw InputError("only grpo takes reward_funcs");
  return job;
}

Settings layer_of_call(const std::string& call, const Json& keys, const TrainingMethod& method) {
  const Settings given(keys.is_null() ? Json::object() : keys, "the arguments of " + call);
  // A count of new tokens beats a length, but not a length in a higher layer.
  Json values = given.values();
  // Nothing is cut for generate, so its max_length is generation's even where the job's cuts rows.
  if (method.cuts_rows && call == "generate" && given.has("max_length")) {
    values["generation_max_length"] = given["max_length"].values();
    values.erase("max_length");
  }
  const auto hide = [&](const Key& count, const Key& length) {
    const auto is_given = [&](std::string_view spelling) {
      return !values.value(std::string(spelling), Json()).is_null() && !(method.cuts_rows && spelling == "max_length");
    };
    if (std::ranges::any_of(length.spellings(), is_given)) values.emplace(std::string(count.name()), "None");
  };
  const GenerationKeys& declared = Job::declarations().generation;
  hide(declared.max_new_tokens, declared.max_length);
  hide(declared.min_new_tokens, declared.min_length);
  return {std::move(values), given.origin()};
}

std::unique_ptr<const Job> laid_over(Settings layer, const Job& below) {
  std::vector<Settings> layers{std::move(layer)};
  layers.insert(layers.end(), below.layers().begin(), below.layers().end());
  return std::make_unique<const Job>(layers, below.method);
}

std::vector<std::string> without_effect_in_any_call(const Job& job) {
  std::vector<std::string> spellings = job.without_effect({.command = JobFacts::Command::script});
  std::erase_if(spellings, [&](const std::string& spelling) {
    const Key* key = job.find(spelling);
    return key != &job.output.report_to && key != &job.output.run_name && &key->group() != &job.idle &&
           &key->group() != &job.guarded;
  });
  return spellings;
}

std::vector<std::string> without_effect_in_call(const Job& job, const Json& keys, const JobFacts& facts) {
  std::vector<std::string> spellings = job.without_effect(facts);
  std::erase_if(spellings, [&](const std::string& key) { return !keys.contains(key) || keys[key].is_null(); });
  return spellings;
}

}  // namespace partita
