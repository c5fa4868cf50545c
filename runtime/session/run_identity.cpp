#include "runtime/session/run_identity.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/error.h"
#include "io/checkpoint/block_file.h"
#include "io/checkpoint/checkpoint.h"
#include "io/secrets.h"
#include "model/families/registry.h"
#include "runtime/data/packing.h"
#include "runtime/report/folder_contents.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// Saving a model changes these. The tensors' names and shapes are checked in their place.
constexpr std::string_view kRewrittenKeys =
    "_name_or_path transformers_version dtype torch_dtype vocab_size tie_word_embeddings";
constexpr std::string_view kAnotherModel =
    "name the model that it was trained from, or leave model_name_or_path out to take the checkpoint's own";

// None if the folder's weights are not at hand: resuming fetches and converts none.
std::optional<std::string> checksum_of_folder(const fs::path& folder, const ParameterTable& table) {
  const auto checksum = [&](const auto& files) {
    try {
      files.check_against(table);
    } catch (const InputError&) {
      return std::string();
    }
    return checksum_of_weights(files, table);
  };
  try {
    return ShardedCheckpoint::exists_in(folder) ? checksum(ShardedCheckpoint(folder)) : checksum(Checkpoint(folder));
  } catch (const InputError&) {
    return std::nullopt;
  }
}

// Whether the folder is a checkpoint of the same run, or the output folder of that run.
bool is_of_run(const fs::path& folder, const RunHistory& run) {
  const std::optional<JobRecord> record = JobRecord::read(folder);
  const std::optional<RunHistory> theirs = record ? record->history : history_of_checkpoint(folder);
  return theirs && theirs->stretches().front().job == run.stretches().front().job;
}

ModelSpec function_of(const Json& config, const ShardedCheckpoint& checkpoint) {
  return function_of(describe_model({config, (checkpoint.folder() / "config.json").string()},
                                    [&](const std::string& name) { return checkpoint.has(name); }));
}

std::vector<std::string> compare_configs(const CheckedJob& checked, Json before, const Json& now) {
  for (const std::string_view word : split_words(kRewrittenKeys)) {
    const std::string key(word);
    before.erase(key);
    if (now.contains(key)) before[key] = now[key];
  }
  std::set<std::string> keys;
  for (const Json* config : {&std::as_const(before), &now}) {
    for (const auto& item : config->items()) keys.insert(item.key());
  }
  std::vector<std::string> edits;
  for (const std::string& key : keys) {
    const Json one = now.value(key, Json());
    const Json other = before.value(key, Json());
    if (nlohmann::json(one) == nlohmann::json(other)) continue;  // in any order of keys
    edits.push_back(fmt::format("{} in config.json is {}, not the checkpoint's {}", key, quote(one), quote(other)));
  }
  // A checkpoint's own config.json may be edited at will.
  const ShardedCheckpoint& checkpoint = *checked.weights.resumed;
  if (!edits.empty() && !fs::equivalent(checked.folder.path, checkpoint.folder()) &&
      function_of(before, checkpoint) != function_of(now, checkpoint)) {
    throw InputError("{} is another model than that of {}: {:.500}; {}", checked.folder.path.string(),
                     checkpoint.folder().string(), fmt::format("{}", fmt::join(edits, "; ")), kAnotherModel);
  }
  return edits;
}

}  // namespace

RunIdentity::RunIdentity(const CheckedJob& checked, int ranks) {
  const TrainingSettings& settings = checked.engine.training.value();
  const ParameterTable& table = checked.weights.model->parameters();
  Json keys{{"seed", settings.seed},
            {"data_seed", settings.data_seed},
            {"train_sampling_strategy", settings.shuffles ? "random" : "sequential"},
            {"learning_rate", settings.learning_rate.peak},
            {"weight_decay", settings.optimizer.weight_decay},
            {"label_smoothing_factor", checked.engine.loss.smoothing},
            {"loss_type", checked.engine.loss.scales_by_probability ? "dft" : "nll"},
            {"dtype", name_of(checked.engine.dtype)}};
  if (settings.dpo) keys["beta"] = settings.dpo->beta;
  if (const auto& grpo = settings.grpo) {
    keys.update(Json{{"beta", grpo->beta},
                     {"num_generations", grpo->group},
                     {"generation_batch_size", grpo->generation_batch},
                     {"num_iterations", grpo->iterations}});
  }
  keys["method"] = settings.dpo ? "dpo" : settings.grpo ? "grpo" : "supervised";
  saved = {{"keys", keys},
           {"rows", checked.training_data.checksums.of_all()},
           {"config", without_secrets(checked.folder.config.values())}};
  if (checked.reference_digest) saved["reference"] = *checked.reference_digest;
  if (checked.weights.resumed == nullptr) {
    // An adapter's base is checked whenever a checkpoint is opened.
    if (!checked.folder.adapter) saved["weights"] = checksum_of_weights(*checked.weights.reader, table);
    return;
  }

  const ShardedCheckpoint& checkpoint = *checked.weights.resumed;
  const Json& progress = checkpoint.progress();
  const Json before = progress.value("identity", Json::object());
  if (checked.reference_digest && before.value("reference", saved["reference"]) != saved["reference"]) {
    throw InputError(
        "the reference is not the one with which {} was trained; give model_name_or_path and any ref_model as the run "
        "began with them",
        checkpoint.folder().string());
  }
  const Json& weights = saved["weights"] = before.value("weights", Json());
  if (!weights.is_null() && !is_of_run(checked.folder.path, RunHistory::of(progress))) {
    if (const auto theirs = checksum_of_folder(checked.folder.path, table); theirs && weights != *theirs) {
      throw InputError("{} is another model than that of {}: its weights differ; {}", checked.folder.path.string(),
                       checkpoint.folder().string(), kAnotherModel);
    }
  }
  differences = compare_configs(
      checked, before.contains("config") ? before["config"] : read_json_object(checkpoint.folder() / "config.json"),
      saved["config"]);

  const auto compare = [&](const std::string& subject, const Json& now, const Json& then, std::string_view unit = "") {
    if (now == then) return;
    differences.push_back(fmt::format("{} {}{}, not the checkpoint's {}", subject, now.dump(), unit, then.dump()));
  };
  const int64_t rows = count_packs(checked.training_data.examples.shapes());
  compare("a step takes", settings.micro_batch * settings.accumulation * ranks, progress.at("global_batch"), " rows");
  compare("the training data has", rows, progress.at("rows"), " rows");
  if (rows == progress.at("rows") && before.value("rows", saved["rows"]) != saved["rows"]) {
    differences.push_back(
        fmt::format("the rows of {} are not the checkpoint's, though they are as many", checked.training_data.key));
  }
  const Json earlier_keys = before.value("keys", keys);
  for (const auto& item : keys.items())
    compare(item.key() + " is", item.value(), earlier_keys.value(item.key(), item.value()));
}

}  // namespace partita
