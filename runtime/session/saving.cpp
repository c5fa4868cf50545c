#include "runtime/session/saving.h"

#include "comm/agreement.h"
#include "core/host_limits.h"
#include "runtime/job/adapter_config.h"

namespace partita {
namespace {

SavedState state_to_save(Session& session) {
  LoadedModel& model = session.model();
  TrainStep* step = model.existing_train_step();
  const CheckedJob& checked = session.checked();
  const bool is_root = session.world().is_root();
  SavedState state =
      step != nullptr ? state_of(*step) : unchanged_state(checked.weights, checked.engine.dtype, is_root);
  add_carried(state, checked.weights, is_root);
  if (step == nullptr) return state;
  // The plan counts memory that has not been touched yet. Half of what is free is left to other programs.
  state.spare_bytes = [&model, ranks = session.world().placement().local_size] {
    return std::min({model.spare_host_bytes(), main_memory().free / ranks / 2, spare_address_space() / 2});
  };
  return state;
}

// Under mixed precision, Trainer saves fp32 weights if it loaded them. Rounding those would undo most of a small step.
ModelFiles files_of(const CheckedJob& checked) {
  const EngineSettings& engine = checked.engine;
  const bool keeps_fp32 = engine.keeps_stored_dtype &&
                          (engine.loaded_dtype ? engine.loaded_dtype : checked.weights.stored_dtype) == DType::f32;
  const auto& [chat_template, end_token] = checked.folder.replacements;
  ModelFiles files{checked.folder.path,
                   checked.folder.tokenizer_path,
                   checked.weights.model->spec().vocabulary,
                   keeps_fp32 ? std::optional(DType::f32) : std::nullopt,
                   checked.saved_generation,
                   checked.folder.tokenizer_class_to_save(),
                   chat_template,
                   end_token ? std::optional(std::pair{*end_token, checked.folder.end_token().value()}) : std::nullopt};
  files.languages = checked.saved_languages;
  const ModelFolder& folder = checked.folder;
  if (!folder.adapter) return files;
  files.export_dtype = DType::f32;  // as PEFT keeps adapters
  if (files.generation_config.is_null()) files.generation_config = folder.adapters_generation_config();
  // A folder's full path still holds in another working directory.
  const std::string base =
      std::filesystem::is_directory(folder.name) ? absolute(folder.path).lexically_normal().string() : folder.name;
  files.adapter_config = config_to_save(folder.adapter->config, checked.weights.model->spec(), base, folder.revision);
  files.base_checksum = checked.weights.base_checksum;
  files.base_digest = checked.weights.base_digest;
  return files;
}

}  // namespace

std::unique_ptr<CheckpointSaver> make_saver(Session& session, OutputFolder& folder,
                                            std::optional<int64_t> total_limit) {
  return read_together(session.world(), [&] {
    return std::make_unique<CheckpointSaver>(session.world(), folder, files_of(session.checked()),
                                             state_to_save(session), total_limit);
  });
}

void save_model(Session& session, const std::optional<std::filesystem::path>& path) {
  World& world = session.world();
  const BackendUse use(session.model().backend());
  const std::optional<OutputFolder>& own = session.folder();
  const bool trains = own && own->trains();
  std::error_code ignored;
  std::optional<OutputFolder> other;
  if (path && !world.any(trains && std::filesystem::equivalent(*path, own->path(), ignored))) {
    other.emplace(world, *path, session.describe("save_model"));
    other->open();
    require_shared_folder(world, *path);
    other->begin_export(trains ? std::optional(own->history()) : std::nullopt, session.checked().weights_path(),
                        session.checked().folder.adapter.has_value());
  }
  make_saver(session, other ? *other : session.begin_training(), std::nullopt)->export_to_output(std::nullopt);
}

}  // namespace partita
