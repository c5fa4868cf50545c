#pragma once

#include <filesystem>
#include <functional>
#include <future>
#include <optional>

#include "comm/world.h"
#include "io/checkpoint/checkpoint_folders.h"
#include "io/checkpoint/companion_files.h"
#include "io/checkpoint/manifest.h"
#include "runtime/report/output_folder.h"
#include "runtime/training/saved_state.h"

namespace partita {

// Where a checkpoint's config and tokenizer come from. Without a tokenizer, `tokenizer_folder` is empty.
struct ModelFiles {
  std::filesystem::path model_folder, tokenizer_folder;
  int64_t vocabulary = 0;                      // as trained
  std::optional<DType> export_dtype;           // if it is not the type trained in
  Json generation_config;                      // if it is not the model's own
  std::optional<std::string> tokenizer_class;  // if the model's config would lead transformers to another
  std::optional<std::string> chat_template;    // in place of the tokenizer's, like the next
  std::optional<std::pair<std::string, int32_t>> end_token;
  Json languages;  // fields of tokenizer_config.json
  // Only for an adapter.
  Json adapter_config;
  std::optional<std::string> base_checksum;
  std::optional<std::string> base_digest;
};

// Writes checkpoints into an output folder that all ranks share, while training goes on. Every rank calls save, poll,
// finish and export_to_output together, from its main thread. If a write fails on any, all throw the same Error.
class CheckpointSaver {
 public:
  // Uses no collective and changes no file. It may throw InputError, so it belongs inside check_together. `world`,
  // `output` and whatever `state` reads must outlive the saver.
  CheckpointSaver(World& world, OutputFolder& output, const ModelFiles& files, SavedState state,
                  std::optional<int64_t> total_limit);

  // Starts saving checkpoint `step`, once an earlier save is finished. Training may change the state as soon as this
  // returns: it has been copied to host memory, or written already if any rank has no room for a copy. Rank 0's
  // `progress` is kept, with null for any number that is not finite, and so is its `unfinished_work`. Neither this
  // checkpoint nor that of `best_step` is deleted to meet the limit.
  void save(int64_t step, Json progress, bool weights_only, std::optional<int64_t> best_step,
            std::string unfinished_work = "");
  // Moves a save on to its next phase if all ranks are ready, and waits for no disk. With no save under way, it does
  // nothing.
  void poll();
  // Returns once the last checkpoint is whole, and the older ones are deleted.
  void finish();
  // Finishes, and writes the from_pretrained folder into output_dir: from a checkpoint, or else from the live state.
  void export_to_output(std::optional<int64_t> step);

  // Finishes. What is saved later has these settings in its generation_config.json.
  void set_generation_config(const Json& settings);

  std::filesystem::path folder_of(int64_t step) const { return folders_.folder_of(step); }

 private:
  struct Pending {
    int64_t step = 0;
    Json progress;
    std::optional<int64_t> best_step;
    std::string unfinished_work;
    bool is_written = false;  // on all ranks; rank 0 is then committing it
  };

  // Runs `work` on every rank, and returns all the results. If it fails on any, the save is abandoned and all throw.
  std::vector<Json> together(const std::function<Json()>& work);
  void on_root(const std::function<void()>& work);
  void start_folder(int64_t step);
  std::filesystem::path path_of(StatePart part) const;
  Json write_live_shard(std::span<const StatePart> parts) const;
  Json describe_shard(std::vector<std::string> checksums) const;
  void complete_folder(const Pending& pending, const std::vector<Json>& shards) const;
  // Empty unless every rank has room for its copy.
  std::vector<Snapshot> copy_state(std::span<const StatePart> parts);
  void advance(Pending& pending);

  World& world_;
  int rank_;
  OutputFolder& output_;
  CheckpointFolders folders_;
  SavedState state_;
  std::optional<int64_t> total_limit_;
  Manifest outline_;                          // what all checkpoints have in common
  std::optional<CompanionFiles> companions_;  // on rank 0
  std::filesystem::path partial_;             // the folder being written
  std::optional<Pending> pending_;
  std::future<Json> background_;  // last, so that it ends before what it reads
};

}  // namespace partita
