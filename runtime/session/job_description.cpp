#include "runtime/session/job_description.h"

#include "io/config_file.h"
#include "io/files.h"
#include "io/secrets.h"
#include "runtime/data/row_order.h"
#include "runtime/session/resolved_keys.h"

namespace partita {
namespace {

// Flags and YAML give every value as text.
Json typed(Json value) {
  if (!value.is_structured()) return plain_value(value);
  for (Json& each : value) each = typed(each);
  return value;
}

// The items of a list or of an object, which a flag spells as JSON. Any other value is its own only part.
Json parts_of(const Json& value) {
  const Json parts =
      value.is_string() ? Json::parse(value.get<std::string>(), nullptr, /*allow_exceptions=*/false) : value;
  return parts.is_structured() ? parts : Json::array({value});
}

Json resolve_training(const CheckedJob& checked, int ranks) {
  const TrainingSettings& training = checked.engine.training.value();
  const Shapes examples = checked.training_data.examples.shapes();
  Json keys = resolved_training_keys(training);
  keys["trainable_parameters"] = checked.weights.model->parameters().trainable_size();
  keys["train_samples"] = count_packs(examples);
  if (!examples.empty()) keys["max_steps"] = RowOrder(examples, training, ranks).total_steps();
  if (checked.weights.resumed != nullptr) keys["resume_from_checkpoint"] = checked.weights.resumed->folder().string();
  return keys;
}

Json resolve_generation(const GenerationSettings& generation) {
  const SearchRules& rules = generation.rules;
  const auto as_typed = [](float value) { return Json::parse(fmt::format("{}", value), nullptr, false); };
  return {{generation.max_length.counts_prompt ? "max_length" : "max_new_tokens", generation.max_length.tokens},
          {"eos_token_id", generation.end_tokens},
          {"num_beams", rules.strategy == Strategy::contrastive ? 1 : rules.width},
          {"num_return_sequences", generation.returned},
          {"do_sample", rules.do_sample},
          {"seed", generation.seed},
          {"temperature", as_typed(rules.temperature)},
          {"top_k", rules.top_k},
          {"top_p", as_typed(rules.top_p)},
          {"repetition_penalty", as_typed(rules.repetition_penalty)},
          {"no_repeat_ngram_size", rules.no_repeat_ngram_size},
          {"length_penalty", rules.length_penalty}};
}

}  // namespace

OutputJob describe_job(const std::string& command, const Job& job) {
  const Json keys = job.stated();
  OutputJob described{command, {{"version", PARTITA_VERSION}, {"keys", without_secrets(typed(keys))}}};
  for (const Settings& layer : job.layers()) described.inputs.emplace_back(layer.origin());
  for (const auto& [spelling, value] : keys.items()) {
    if (!job.find(spelling)->has(kNamesInput)) continue;
    for (const Json& each : parts_of(value)) {
      if (!each.is_string()) continue;
      for (const std::string& path : expand_pattern(each)) described.inputs.emplace_back(path);
    }
  }
  return described;
}

OutputJob describe_job(const std::string& command, const Job& job, const CheckedJob& checked, const LoadedModel& model,
                       int ranks) {
  OutputJob described = describe_job(command, job);
  if (const Setting deepspeed = job.sharding.deepspeed.setting()) {
    described.settings["deepspeed"] = without_secrets(typed(read_named_or_inline_config(deepspeed).values()));
  }
  Json resolved{{"model_folder", checked.folder.path.string()},
                {"num_ranks", ranks},
                {"device", model.backend().device->kind()},
                {"dtype", name_of(checked.engine.dtype)},
                {"stage", checked.engine.sharding.stage}};
  if (&job.method != &kPlainTraining) resolved["method"] = job.method.name;
  if (checked.engine.training) resolved["training"] = resolve_training(checked, ranks);
  for (const EvalSet* set : checked.evaluations()) {
    const std::string& name = set->settings.set_name;
    Json& sizes = name.empty() ? resolved["evaluation"] : resolved["evaluation"][name];
    sizes["samples"] = count_packs(shapes_of(set->data.examples));
    sizes["per_device_eval_batch_size"] = set->limits.sequences;
  }
  if (const auto& generation =
          checked.sampling.empty() ? checked.evaluation.settings.generation : checked.training_data.sampling)
    resolved["generation"] = resolve_generation(*generation);
  described.settings["resolved"] = without_secrets(std::move(resolved));
  return described;
}

}  // namespace partita
