#include "runtime/job/model_weights.h"

#include <algorithm>

#include "core/error.h"
#include "io/checkpoint.h"
#include "io/checkpoint_folders.h"
#include "io/conversion.h"
#include "model/families/registry.h"
#include "runtime/job/restarts.h"
#include "runtime/output/folder_contents.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

bool hold_equal_rows(const WeightReader& reader, const ModelSpec& spec, const std::string& one,
                     const std::string& other) {
  constexpr int64_t kRowsAtOnce = 256;
  for (int64_t first = 0; first < spec.stored_vocabulary; first += kRowsAtOnce) {
    const auto rows_of = [&](const std::string& name) {
      const int64_t rows = std::min(kRowsAtOnce, spec.stored_vocabulary - first);
      std::vector<float> values(rows * spec.embedding_width);
      reader.read_rows({name, {spec.stored_vocabulary, spec.embedding_width}}, first,
                       Tensor::dense(values.data(), DType::f32, rows, spec.embedding_width));
      return values;
    };
    if (rows_of(one) != rows_of(other)) return false;
  }
  return true;
}

// `hidden` is a tensor to do without.
template <typename Files>
void describe_from(const Files& files, const Settings& config, int64_t vocabulary, Task& task,
                   const std::string& hidden = "") {
  ModelSpec spec = describe_model(config, [&](const std::string& name) { return name != hidden && files.has(name); });
  spec.vocabulary = vocabulary;
  task.model = std::make_unique<Model>(std::move(spec));
  files.check_against(task.model->parameters());
}

// Many files hold a tied head twice. As transformers does, training keeps it tied if the two are equal.
bool repeats_tied_head(const Checkpoint& files, const Settings& config, const ModelSpec& spec) {
  if (spec.head == spec.decoder.embedding) return false;
  const ModelSpec headless =
      describe_model(config, [&](const std::string& name) { return name != spec.head && files.has(name); });
  return headless.head == headless.decoder.embedding && hold_equal_rows(files, spec, spec.head, headless.head);
}

// The folder may also hold another run's, which the first try was told to delete, or to resume from the middle of.
std::unique_ptr<ShardedCheckpoint> checkpoint_of_earlier_try(const fs::path& output_dir) {
  if (!is_restart()) return nullptr;
  const auto folders = CheckpointFolders(output_dir).list();
  for (auto entry = folders.rbegin(); entry != folders.rend(); ++entry) {
    auto checkpoint = std::make_unique<ShardedCheckpoint>(entry->second);
    if (is_of_earlier_try(checkpoint->progress())) return checkpoint;
  }
  return nullptr;
}

}  // namespace

void open_weights(std::unique_ptr<ShardedCheckpoint> files, const Settings& config, int64_t vocabulary, Task& task) {
  describe_from(*files, config, vocabulary, task);
  task.stored_dtype = files->export_dtype();
  task.weights = std::move(files);
}

void open_weights(const fs::path& folder, const Settings& config, int64_t vocabulary, Task& task) {
  if (ShardedCheckpoint::exists_in(folder)) {
    return open_weights(std::make_unique<ShardedCheckpoint>(folder), config, vocabulary, task);
  }
  auto files = std::make_unique<Checkpoint>(folder_of_safetensors(folder));
  describe_from(*files, config, vocabulary, task);
  if (task.purpose == Purpose::train && repeats_tied_head(*files, config, task.model->spec())) {
    describe_from(*files, config, vocabulary, task, std::string(task.model->spec().head));
  }
  task.stored_dtype = files->dtype_of(task.model->spec().decoder.embedding);
  task.weights = std::move(files);
}

std::unique_ptr<ShardedCheckpoint> checkpoint_to_resume(const LayeredSettings& job) {
  const Setting setting = job["resume_from_checkpoint"];
  if (const Setting light = job["save_only_model"]; restartable_run() && light.flag().value_or(false)) {
    light.refuse("max_restarts needs checkpoints that can be resumed");
  }
  if (auto own = checkpoint_of_earlier_try(output_folder(job))) return own;
  const Json value = setting ? plain_value(setting.value()) : Json();
  if (value.is_null() || value == false) return nullptr;
  const fs::path place = value == true ? output_folder(job) : fs::path(*setting.text());
  const std::optional<fs::path> folder = find_checkpoint(place);
  if (!folder) setting.refuse(fmt::format("{} is no checkpoint of Partita's, and holds none", place.string()));
  auto checkpoint = std::make_unique<ShardedCheckpoint>(*folder);
  if (!checkpoint->has(StatePart::second_moment)) {
    setting.refuse(
        fmt::format("{} was saved with save_only_model; start anew from it as model_name_or_path", folder->string()));
  }
  return checkpoint;
}

bool resumes_latest(const LayeredSettings& job) {
  const Setting setting = job["resume_from_checkpoint"];
  const Json value = setting ? plain_value(setting.value()) : Json();
  return value == true || (value.is_string() && !ShardedCheckpoint::exists_in(value.get<std::string>()));
}

}  // namespace partita
