#include "runtime/report/checkpoint_saver.h"

#include <new>

#include "io/checkpoint/block_file.h"
#include "model/families/saved_form.h"

// At most one save is under way, and all ranks are in the same phase of it:
//  - Idle: `pending_` is empty.
//  - Writing: `save` has made the partial folder, and each rank's `background_` writes its shard there from a snapshot.
//    Without room for snapshots, `save` writes the live state itself and goes straight on to the next phase.
//  - Committing (`is_written`): rank 0's `background_` adds the config, tokenizer and manifest, renames the folder to
//    checkpoint-N, and deletes the checkpoints beyond the limit.
// `advance` waits for `background_`, shares its outcome among the ranks and starts the next phase. So only main threads
// use collectives. A failure on any rank removes the partial folder, and leaves every rank idle.
namespace partita {

namespace fs = std::filesystem;

CheckpointSaver::CheckpointSaver(World& world, OutputFolder& output, const ModelFiles& files, SavedState state,
                                 std::optional<int64_t> total_limit)
    : world_(world),
      rank_(world.placement().rank),
      output_(output),
      folders_(output.path()),
      state_(std::move(state)),
      total_limit_(total_limit),
      outline_{.dtype = state_.dtype,
               .tensors = tensors_of(state_.table.without_frozen()),
               .export_dtype = files.export_dtype,
               .base_checksum = files.base_checksum,
               .base_digest = files.base_digest} {
  if (!world_.is_root()) return;
  CompanionFiles& companions = companions_.emplace(files.model_folder, files.tokenizer_folder);
  if (files.tokenizer_class) companions.set_tokenizer_class(*files.tokenizer_class);
  companions.set_languages(files.languages);
  if (files.chat_template) companions.set_chat_template(*files.chat_template);
  if (files.end_token) companions.set_end_token(files.end_token->first, files.end_token->second);
  if (!files.generation_config.is_null()) companions.set_generation_config(files.generation_config);
  if (files.base_checksum) {
    companions.set_adapter_config(files.adapter_config);
    return;
  }
  SavedForm form = saved_form(
      {companions.config(), (files.model_folder / "config.json").string()},
      [this](const std::string& name) { return outline_.tensors.contains(name); }, files.vocabulary);
  companions.config() = std::move(form.config);
  companions.set_dtype(files.export_dtype.value_or(state_.dtype));
  outline_.copies = std::move(form.copies);
}

void CheckpointSaver::save(int64_t step, Json progress, bool weights_only, std::optional<int64_t> best_step,
                           std::string unfinished_work) {
  finish();
  start_folder(step);
  const auto parts = std::span(kStateParts).first(weights_only ? 1 : kStateParts.size());
  pending_ = {step, std::move(progress), best_step, std::move(unfinished_work)};
  std::vector<Snapshot> snapshots = copy_state(parts);
  if (snapshots.empty()) {
    background_ = std::async(std::launch::deferred, [this, parts] { return write_live_shard(parts); });
    return advance(*pending_);
  }
  background_ = std::async(std::launch::async, [this, snapshots = std::move(snapshots)]() mutable {
    std::vector<std::string> checksums(snapshots.size());
    for (size_t i = 0; i < snapshots.size(); ++i)
      checksums[i] = std::move(snapshots[i]).write(path_of(kStateParts.at(i)));
    return describe_shard(std::move(checksums));
  });
}

void CheckpointSaver::set_generation_config(const Json& settings) {
  finish();
  if (companions_) companions_->set_generation_config(settings);
}

std::vector<Snapshot> CheckpointSaver::copy_state(std::span<const StatePart> parts) {
  std::vector<Snapshot> snapshots;
  if (!world_.all(state_.spare_bytes && state_.bytes_of_a_part() * std::ssize(parts) <= state_.spare_bytes()))
    return {};
  try {
    for (const StatePart part : parts) snapshots.emplace_back(state_, part);
  } catch (const std::bad_alloc&) {
    snapshots.clear();
  }
  if (!world_.all(!snapshots.empty())) snapshots.clear();
  return snapshots;
}

void CheckpointSaver::poll() {
  if (!pending_) return;
  const bool is_busy = background_.wait_for(std::chrono::seconds(0)) == std::future_status::timeout;
  if (!world_.any(is_busy)) advance(*pending_);
}

void CheckpointSaver::finish() {
  while (pending_) advance(*pending_);
}

void CheckpointSaver::export_to_output(std::optional<int64_t> step) {
  finish();
  const auto export_from = [this](const fs::path& folder) {
    output_.write_model(ModelToExport::of(ShardedCheckpoint(folder)), outline_.export_dtype.value_or(state_.dtype));
  };
  if (step) {
    return on_root([&] {
      folders_.clean();
      export_from(folder_of(*step));
    });
  }
  // The rows meet on the disk, in a checkpoint that is never committed.
  start_folder(0);
  const std::vector<Json> shards = together([&] { return write_live_shard(std::span(kStateParts).first(1)); });
  on_root([&] {
    complete_folder({}, shards);
    export_from(partial_);
    folders_.clean();
  });
}

std::vector<Json> CheckpointSaver::together(const std::function<Json()>& work) {
  Json result;
  std::string failure;
  try {
    result = work();
  } catch (const fs::filesystem_error& error) {
    failure = fmt::format("cannot write {}: {}", error.path1().string(), error.code().message());
  } catch (const Error& error) {
    failure = error.what();
  }
  for (const std::string& message : world_.all_gather(failure)) {
    if (message.empty()) continue;
    pending_.reset();
    // The disk may be full. No rank is still writing, and none may end the job before this is done.
    std::error_code ignored;
    if (world_.is_root()) fs::remove_all(partial_, ignored);
    world_.barrier();
    throw Error("{}", message);
  }
  return world_.all_gather(result);
}

void CheckpointSaver::on_root(const std::function<void()>& work) {
  together([&] {
    if (world_.is_root()) work();
    return Json();
  });
}

void CheckpointSaver::start_folder(int64_t step) {
  partial_ = folders_.partial_of(step);
  on_root([&] {
    folders_.clean();
    fs::create_directories(partial_);
  });
  together([&] {
    if (fs::is_directory(partial_)) return Json();
    throw Error("rank {} cannot see {}; output_dir must be on a file system that all ranks share",
                world_.placement().rank, partial_.string());
  });
}

fs::path CheckpointSaver::path_of(StatePart part) const { return partial_ / Shard::file_name(part, rank_); }

Json CheckpointSaver::write_live_shard(std::span<const StatePart> parts) const {
  std::vector<std::string> checksums;
  for (const StatePart part : parts) checksums.push_back(write_live(state_, part, path_of(part)));
  return describe_shard(std::move(checksums));
}

Json CheckpointSaver::describe_shard(std::vector<std::string> checksums) const {
  return Shard{tensor_runs_of(state_.table, state_.runs), std::move(checksums)}.to_json();
}

void CheckpointSaver::complete_folder(const Pending& pending, const std::vector<Json>& shards) const {
  Manifest manifest = outline_;
  manifest.progress = pending.progress;
  if (const std::string& work = pending.unfinished_work; !work.empty()) {
    BlockFileWriter file(partial_ / UnfinishedFile::kFileName);
    file.append(work.data(), std::ssize(work));
    manifest.unfinished = {std::ssize(work), file.finish()};
  }
  for (const Json& shard : shards) manifest.shards.push_back(Shard::from_json(shard));
  if (companions_) companions_->write(partial_);
  manifest.write(partial_);
}

void CheckpointSaver::advance(Pending& pending) {
  std::vector<Json> shards = together([this] { return background_.get(); });
  if (pending.is_written) return pending_.reset();
  pending.is_written = true;
  const bool is_root = world_.is_root();
  background_ = std::async(is_root ? std::launch::async : std::launch::deferred,
                           [this, is_root, pending, shards = std::move(shards)] {
                             if (is_root) {
                               complete_folder(pending, shards);
                               output_.commit_checkpoint(pending.step, pending.best_step, total_limit_);
                             }
                             return Json();
                           });
}

}  // namespace partita
