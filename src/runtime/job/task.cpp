#include "runtime/job/task.h"

#include "core/error.h"
#include "io/checkpoint.h"
#include "io/hub.h"
#include "model/families/registry.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

HubOptions hub_options(const LayeredSettings& job) {
  HubOptions options{job["model_revision"].text(), job["cache_dir"].text()};
  // transformers also takes true, for the token that is already stored. An error must not quote the value.
  const Setting token = job["token"] ? job["token"] : job["use_auth_token"];
  if (token && plain_value(token.value()).is_string()) options.token = token.text();
  return options;
}

std::optional<Tokenizer> load_tokenizer(const LayeredSettings& job, const fs::path& model_folder,
                                        const HubOptions& hub) {
  if (const auto name = job["tokenizer_name"].text()) {
    return Tokenizer::load(locate_model(*name, HubFiles::settings, hub));
  }
  return Tokenizer::exists_in(model_folder) ? std::optional(Tokenizer::load(model_folder)) : std::nullopt;
}

void check_metrics(const Setting& metrics, bool has_tokenizer) {
  if (!metrics) return;
  for (const Json& item : metrics.value().is_array() ? metrics.value() : Json::array({metrics.value()})) {
    if (!item.is_string()) metrics.refuse("it must hold names");
    for (const std::string_view name : split_words(item.get_ref<const std::string&>())) {
      if (name != "rouge" && name != "ROUGE") metrics.refuse("the only supported metric is rouge");
      if (!has_tokenizer) metrics.refuse("text metrics need a tokenizer; name one with tokenizer_name");
    }
  }
}

}  // namespace

void read_task_settings(const LayeredSettings& job, const ModelSpec& spec,
                        const std::function<Settings()>& stored_generation, Task& task) {
  task.engine = read_engine_settings(job, spec.hidden);
  task.batch_size = job["per_device_eval_batch_size"].integer(1, kLargestBatch);
  if (!job["prediction_loss_only"].flag().value_or(false) && job["predict_with_generate"].flag().value_or(false)) {
    task.generation = read_generation_settings(job, stored_generation(), spec);
  }
}

Task load_task(const LayeredSettings& job) {
  const std::string name = job.require("model_name_or_path");
  const HubOptions hub = hub_options(job);
  const fs::path folder = locate_model(name, HubFiles::settings, hub);
  const Settings config(read_json_object(folder / "config.json"), (folder / "config.json").string());
  // Which tensors the checkpoint holds changes only their names.
  const ModelSpec outline = describe_model(config, [](const std::string&) { return true; });

  Task task;
  read_task_settings(
      job, outline, [&] { return stored_generation_settings(job, folder, config); }, task);
  task.tokenizer = load_tokenizer(job, folder, hub);
  if (task.generation) check_metrics(job["metrics"], task.tokenizer.has_value());
  task.dataset = load_dataset(job, task.tokenizer ? &*task.tokenizer : nullptr, outline.vocabulary);

  auto checkpoint = std::make_unique<Checkpoint>(locate_model(name, HubFiles::weights, hub));
  task.model = std::make_unique<Model>(
      describe_model(config, [&](const std::string& tensor) { return checkpoint->has(tensor); }));
  checkpoint->check_against(task.model->parameters());
  task.weights = std::move(checkpoint);
  return task;
}

}  // namespace partita
