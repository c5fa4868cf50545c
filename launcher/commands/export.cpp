#include "comm/agreement.h"
#include "io/checkpoint/adapter_files.h"
#include "launcher/commands/console.h"
#include "runtime/engine/adapted_weights.h"
#include "runtime/engine/merged_weights.h"
#include "runtime/report/folder_contents.h"
#include "runtime/session/job_description.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

fs::path checkpoint_at(const fs::path& place) {
  if (!fs::is_directory(place)) throw InputError("there is no folder {}", place.string());
  if (const auto found = find_checkpoint(place)) return *found;
  throw InputError("{} has neither {} nor a checkpoint-N folder with one; name a folder that `partita train` wrote",
                   place.string(), Manifest::kFileName);
}

DType chosen_dtype(const ModelKeys& keys, DType usual) {
  const std::optional<bool> bf16 = keys.bf16.stated();
  const std::optional<bool> fp16 = keys.fp16.stated();
  if (bf16 == true && fp16 == true) throw InputError("bf16 and fp16 are both set; keep one of the two");
  if (bf16 == true) return DType::bf16;
  if (fp16 == true) return DType::f16;
  const DType named = named_dtype(keys, {Json{{"dtype", name_of(usual)}}, "the checkpoint"}).value_or(usual);
  return bf16.has_value() || fp16.has_value() ? DType::f32 : named;
}

// What is exported: a checkpoint as it is, or an adapter in its base.
class ExportSource {
 public:
  // An output folder's own adapter is the run's result, so merging prefers it to the folder's checkpoints.
  ExportSource(const fs::path& place, const Job& job)
      : path(job.adapter.merge.value() && holds_adapter(place) ? place : checkpoint_at(place)) {
    if (ShardedCheckpoint::exists_in(path)) history = RunHistory::of(checkpoint_.emplace(path).progress());
    if (!job.adapter.merge.value()) {
      dtype = chosen_dtype(job.model, checkpoint_.value().export_dtype());
      return;
    }
    if (!holds_adapter(path)) job.adapter.merge.refuse(fmt::format("{} holds no adapter", path.string()));
    ModelFolder& folder = folder_.emplace(open_model_folder(path, job.model));
    folder.load_tokenizer(job.model);
    ModelWeights weights = open_weights(folder, job, /*trains=*/false);
    check_base(*make_solo_world(), folder, /*is_saved=*/false, weights);
    dtype = chosen_dtype(job.model, weights.stored_dtype.value());
    merged_.emplace(std::move(weights), folder);
  }

  ModelToExport model() const {
    return merged_ ? merged_->to_export(folder_.value()) : ModelToExport::of(checkpoint_.value());
  }
  bool is_adapter() const { return !merged_ && holds_adapter(path); }
  // Merging cannot be undone, so it replaces neither the adapter nor the base.
  void require_spared_by(const fs::path& target) const {
    std::error_code ignored;
    if (!folder_ || !(fs::equivalent(path, target, ignored) || fs::equivalent(folder_->path, target, ignored))) return;
    throw InputError("{} holds the adapter or its base, which the merged model would replace; write to another folder",
                     target.string());
  }

  fs::path path;
  std::optional<RunHistory> history;
  DType dtype = DType::f32;

 private:
  std::optional<ShardedCheckpoint> checkpoint_;
  std::optional<ModelFolder> folder_;
  std::optional<MergedWeights> merged_;
};

}  // namespace

int run_export(const Invocation& call) {
  World& world = call.world;
  std::optional<ExportSource> opened;
  OutputJob job = describe_job("export", call.job);
  check_together(world, [&] {
    opened.emplace(call.subject, call.job).require_spared_by(call.target);
    job.overwrites = call.job.output.overwrite_output_dir.value();
  });
  const ExportSource& source = opened.value();
  OutputFolder target(world, call.target, std::move(job));
  target.begin_export(source.history, source.path, source.is_adapter());
  check_together(world, [&] {
    if (!world.is_root()) return;
    print_keys_without_effect(
        call.job, {.command = JobFacts::Command::export_model, .opens_model = call.job.adapter.merge.value()});
    target.write_model(source.model(), source.dtype);
    print_result(fmt::format("exported {} to {}, in {}\n", source.path.string(), call.target, name_of(source.dtype)));
  });
  return 0;
}

}  // namespace partita
