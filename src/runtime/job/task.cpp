#include "runtime/job/task.h"

#include <cmath>

#include "core/error.h"
#include "core/random.h"
#include "io/hub.h"
#include "model/families/registry.h"
#include "runtime/job/model_weights.h"
#include "runtime/job/row_reader.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

void load_tokenizer(const LayeredSettings& job, const HubOptions& hub, Task& task) {
  const auto name = job["tokenizer_name"].text();
  if (!name && !Tokenizer::exists_in(task.folder)) return;
  task.tokenizer_folder = name ? locate_model(*name, HubFiles::settings, hub) : task.folder;
  task.tokenizer = std::make_shared<Tokenizer>(Tokenizer::load(task.tokenizer_folder));
}

bool asks_for_evaluation(const LayeredSettings& job, const TrainingSettings& training) {
  return training.evaluation.kind != Cadence::Kind::never || training.evaluates_on_start ||
         job["do_eval"].flag().value_or(false);
}

// The percentage of the training rows to evaluate on if the job has no others.
std::optional<double> held_out_share(const LayeredSettings& job, const ModelSpec& spec, const Task& task,
                                     const TaskInputs& inputs) {
  if (spec.encoder || inputs.training_rows || inputs.evaluation_rows || job["validation_file"]) return std::nullopt;
  if (const auto stated = job["validation_split_percentage"].positive(99)) return stated;
  const bool evaluates = !task.engine.training || asks_for_evaluation(job, *task.engine.training);
  return inputs.follows_examples && evaluates ? std::optional(5.0) : std::nullopt;
}

RowSource rows_of(const LayeredSettings& job, Split split, const ModelSpec& spec, const Task& task,
                  const TaskInputs& inputs) {
  if (const auto& given = split == Split::train ? inputs.training_rows : inputs.evaluation_rows) return *given;
  const auto share = split == Split::test ? std::nullopt : held_out_share(job, spec, task, inputs);
  return share && names_rows(job, Split::train) ? open_rows_holding_out(job, split, *share) : open_rows(job, split);
}

bool evaluates(const LayeredSettings& job, const ModelSpec& spec, const Task& task, const TaskInputs& inputs) {
  if (inputs.evaluation_rows) return true;
  const bool has_file = static_cast<bool>(job["validation_file"]);
  if (task.purpose == Purpose::verify) return has_file;
  if (!task.engine.training) return has_file || !inputs.rows_may_come_later;
  if (!asks_for_evaluation(job, *task.engine.training)) {
    return has_file && !job["do_eval"] && !inputs.follows_examples;
  }
  if (names_rows(job, Split::validation) || held_out_share(job, spec, task, inputs)) return true;
  throw InputError("eval_strategy, eval_on_start or do_eval asks for evaluation, but there is no {}",
                   inputs.rows_may_come_later ? "eval_dataset or validation_file" : "validation_file");
}

// As transformers' language-modelling example chooses it.
int64_t default_block_size(const Task& task, const ModelSpec& spec) {
  constexpr int64_t kUsual = 1024;
  const fs::path path = task.tokenizer_folder / "tokenizer_config.json";
  const Settings config = task.tokenizer && fs::exists(path) ? Settings(read_json_object(path), path) : Settings();
  const double longest = config.get<double>("model_max_length").value_or(Setting::kNoLimit);
  const int64_t positions = most_positions(spec);
  return longest > static_cast<double>(positions) ? std::min(kUsual, positions) : std::llround(std::max(longest, 2.0));
}

// The token that closes a target.
std::optional<int32_t> taught_end(const Task& task, const Settings& config, const ModelSpec& spec) {
  if (!task.tokenizer) return std::nullopt;
  if (const auto token = task.tokenizer->end_token()) return token;
  const auto ends = config.integers("eos_token_id", 0, spec.vocabulary - 1);
  return ends && !ends->empty() ? std::optional<int32_t>(ends->front()) : std::nullopt;
}

RowNeeds needs_of(const Task& task, const Settings& config, const ModelSpec& spec, const TaskInputs& inputs) {
  const auto family = config.get<std::string>("model_type");
  return {.spec = spec,
          .tokenizer = task.tokenizer.get(),
          .end_token = taught_end(task, config, spec),
          .embeds_token_types = family == "gpt2" || family == "gptj",
          .default_block_size = inputs.follows_examples ? std::optional(default_block_size(task, spec)) : std::nullopt};
}

void read_evaluation_settings(const LayeredSettings& job, const Settings& config, const ModelSpec& spec, Task& task,
                              const TaskInputs& inputs) {
  task.batch_size = job["per_device_eval_batch_size"].integer(1, kLargestBatch);
  task.metric_prefix = inputs.metric_prefix.value_or(task.purpose == Purpose::generate ? "predict" : "eval");
  const bool predicts = task.purpose == Purpose::generate || !inputs.may_generate ||
                        (task.purpose != Purpose::verify && !job["prediction_loss_only"].flag().value_or(false));
  if (task.purpose == Purpose::generate ||
      (predicts && inputs.may_generate && job["predict_with_generate"].flag().value_or(false))) {
    refuse_other_cache(config, spec);
    task.generation = read_generation_settings(job, stored_generation_settings(job, task.folder, config, spec), spec);
  }
  task.keeps_logits = inputs.wants_logits && predicts && !task.generation;
  task.held_logits = inputs.held_logits;
  task.batch_eval_metrics = inputs.wants_logits && job["batch_eval_metrics"].flag().value_or(false);
}

// Under transformers' Trainer, generation stops at the tokenizer's end token from the start of training. An evaluation
// whose loss counts that token as the end of each completion stops there too.
void stop_at_taught_end(const LayeredSettings& job, std::optional<int32_t> end, Task& task) {
  const bool is_taught = task.engine.training || (task.purpose == Purpose::evaluate && task.dataset.has_completions);
  if (!task.generation || !end || !is_taught || job["eos_token_id"] || !task.generation->add_end_token(*end)) return;
  task.dataset.remarks.push_back(
      fmt::format("generation also stops at token {}, with which the tokenizer ends a text", *end));
}

void load_data(const LayeredSettings& job, const Settings& config, const ModelSpec& spec, Task& task,
               const TaskInputs& inputs) {
  const Setting metrics = job["metrics"];
  const std::optional<MetricNames> named = read_metric_names(metrics);
  if (named && !task.tokenizer) metrics.refuse("text metrics need a tokenizer; name one with tokenizer_name");
  if (task.generation && !task.generation->stop_strings.empty()) {
    if (!task.tokenizer) throw InputError("stop_strings needs a tokenizer; name one with tokenizer_name");
    for (int32_t id = 0; id < spec.vocabulary; ++id) {
      task.generation->token_bytes.push_back(task.tokenizer->token_bytes(id));
    }
  }
  const bool needs_targets = task.purpose != Purpose::generate;
  RowNeeds needs = needs_of(task, config, spec, inputs);
  needs.generation = task.generation ? &*task.generation : nullptr;
  needs.targets = needs_targets;
  needs.last_word = needs_targets && named && named->last_word && inputs.may_generate;
  needs.keeps_logits = task.keeps_logits;
  task.dataset =
      load_dataset(job, rows_of(job, needs_targets ? Split::validation : Split::test, spec, task, inputs), needs);
  if (task.generation) assign_random_streams(task.dataset.examples, task.generation->seed);
  stop_at_taught_end(job, needs.end_token, task);

  const bool has_texts = task.generation && task.dataset.has_references;
  if (named && named->need_text() && needs_targets && !has_texts && inputs.may_generate) {
    metrics.refuse("that needs predict_with_generate, and a target in every row");
  }
  task.metrics = named.value_or(MetricNames{.rouge = true, .bleu = static_cast<bool>(job["target_lang"])});
  task.metrics.language = job["target_lang"].text().value_or("");
  if (!has_texts) task.metrics = {.last_word = task.metrics.last_word};
  task.metrics.last_word &= needs_targets;
}

Dataset read_training_data(const LayeredSettings& job, const Settings& config, const ModelSpec& spec, const Task& task,
                           const TaskInputs& inputs) {
  RowNeeds needs = needs_of(task, config, spec, inputs);
  needs.trains = true;
  return load_dataset(job, rows_of(job, Split::train, spec, task, inputs), needs);
}

Settings config_in(const fs::path& folder) {
  return {read_json_object(folder / "config.json"), (folder / "config.json").string()};
}

class BlankWeights final : public WeightReader {
  void read_rows(const Piece& piece, int64_t /*first_row*/, const Tensor& /*host*/) const override {
    throw Error("{} has no values", piece.name);
  }
  bool has_values() const override { return false; }
};

}  // namespace

fs::path output_folder(const LayeredSettings& job) { return job["output_dir"].text().value_or("trainer_output"); }

void read_task_settings(const LayeredSettings& job, const Settings& config, const ModelSpec& spec, Task& task,
                        int ranks, const TaskInputs& inputs) {
  const bool trains = task.purpose == Purpose::train;
  if (trains && spec.untrainable) throw InputError("{}", *spec.untrainable);
  task.engine = read_engine_settings(job, spec.hidden, trains ? std::optional(ranks) : std::nullopt, config);
  if (!trains || evaluates(job, spec, task, inputs)) read_evaluation_settings(job, config, spec, task, inputs);
}

Task load_task(const LayeredSettings& job, Purpose purpose, int ranks, const TaskInputs& inputs) {
  std::unique_ptr<ShardedCheckpoint> resumed = purpose == Purpose::train ? checkpoint_to_resume(job) : nullptr;
  const std::string name =
      resumed && !job["model_name_or_path"] ? resumed->folder().string() : job.require("model_name_or_path");
  const HubOptions hub = hub_options(job);
  Task task{purpose, locate_model(name, HubFiles::settings, hub)};
  const Settings config = config_in(task.folder);
  // Which tensors the checkpoint holds changes only their names.
  ModelSpec outline = describe_model(config, [](const std::string&) { return true; });

  const bool has_data = purpose != Purpose::verify || job["validation_file"];
  if (has_data) load_tokenizer(job, hub, task);
  if (task.tokenizer) outline.vocabulary = std::max<int64_t>(outline.vocabulary, task.tokenizer->size());
  read_task_settings(job, config, outline, task, ranks, inputs);
  if (purpose == Purpose::train || inputs.rows_may_come_later) {
    const auto end = purpose == Purpose::train ? taught_end(task, config, outline) : std::nullopt;
    task.saved_generation = generation_to_save(job, task.folder, config, outline, end);
  }
  if (purpose == Purpose::train &&
      (inputs.training_rows || names_rows(job, Split::train) || !inputs.rows_may_come_later)) {
    task.training_data = read_training_data(job, config, outline, task, inputs);
  }
  if (evaluates(job, outline, task, inputs)) load_data(job, config, outline, task, inputs);
  if (!has_data) {
    const int64_t length = std::min<int64_t>(48, most_positions(outline));
    task.dataset = {
        {random_example(outline, job["seed"].integer(0).value_or(42), outline.encoder ? length : 0, length)}};
    task.dataset.has_loss = true;
  }

  task.resumed = resumed.get();
  if (resumed) {
    open_weights(std::move(resumed), config, outline.vocabulary, task);
  } else {
    open_weights(locate_model(name, HubFiles::weights, hub), config, outline.vocabulary, task);
  }
  return task;
}

Task derive_task(const Task& base, const LayeredSettings& job, Purpose purpose, const TaskInputs& inputs) {
  Task task{.purpose = purpose,
            .folder = base.folder,
            .model = base.model,
            .weights = base.weights,
            .stored_dtype = base.stored_dtype,
            .tokenizer = base.tokenizer,
            .engine = base.engine,
            .tokenizer_folder = base.tokenizer_folder,
            .resumed = base.resumed,
            .saved_generation = base.saved_generation};
  const Settings config = config_in(task.folder);
  read_evaluation_settings(job, config, task.model->spec(), task, inputs);
  load_data(job, config, task.model->spec(), task, inputs);
  return task;
}

Dataset load_training_rows(const Task& base, const LayeredSettings& job, const RowSource& rows) {
  return read_training_data(job, config_in(base.folder), base.model->spec(), base, {.training_rows = rows});
}

Sketch sketch_task(const LayeredSettings& job, Purpose purpose, int ranks) {
  const HubOptions hub = hub_options(job);
  Sketch sketch{{purpose, locate_model(job.require("model_name_or_path"), HubFiles::settings, hub)}};
  Task& task = sketch.task;
  const Settings config = config_in(task.folder);
  ModelSpec spec = describe_from_config(config);
  load_tokenizer(job, hub, task);
  if (task.tokenizer) spec.vocabulary = std::max<int64_t>(spec.vocabulary, task.tokenizer->size());
  read_task_settings(job, config, spec, task, ranks);
  const auto failure_of = [&](auto load) -> std::optional<std::string> {
    try {
      load();
      return std::nullopt;
    } catch (const InputError& error) {
      return error.what();
    }
  };
  if (purpose == Purpose::train) {
    sketch.no_training_rows = failure_of([&] { task.training_data = read_training_data(job, config, spec, task, {}); });
  }
  if (evaluates(job, spec, task, {})) {
    sketch.no_evaluation_rows = failure_of([&] { load_data(job, config, spec, task, {}); });
  }
  task.model = std::make_unique<Model>(std::move(spec));
  task.weights = make_blank_weights();
  return sketch;
}

Purpose purpose_of(const LayeredSettings& job) {
  const bool evaluates = static_cast<bool>(job["validation_file"]);
  const bool generates = !evaluates && (job["test_file"] || job["prompt"]);
  if (job["do_train"].flag().value_or(!evaluates && !generates && job["train_file"])) return Purpose::train;
  return generates ? Purpose::generate : Purpose::evaluate;
}

ModelSpec describe_from_config(const Settings& config) {
  const bool tied = config.get<bool>("tie_word_embeddings").value_or(true);
  return describe_model(config, [&](const std::string& tensor) { return !tied || tensor != "lm_head.weight"; });
}

std::unique_ptr<const WeightReader> make_blank_weights() { return std::make_unique<BlankWeights>(); }

Example random_example(const ModelSpec& spec, uint64_t stream, int64_t source_tokens, int64_t target_tokens) {
  uint64_t drawn = 0;
  const auto tokens = [&](int64_t count) {
    TokenIds ids(count);
    for (int32_t& id : ids) id = static_cast<int32_t>(random_bits(stream, drawn++) % spec.vocabulary);
    return ids;
  };
  Example example{.source = tokens(source_tokens), .labels = tokens(target_tokens)};
  example.inputs = example.labels;
  align_labels(example, spec);
  return example;
}

}  // namespace partita
