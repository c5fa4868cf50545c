#pragma once

#include <filesystem>

#include "io/checkpoint/companion_files.h"
#include "io/checkpoint/sharded_checkpoint.h"
#include "io/files.h"

namespace partita {

// What an export holds. The reader must outlive it.
struct ModelToExport {
  const WeightReader& weights;
  SavedTensors tensors;
  std::map<std::string, std::string> copies;  // as a Manifest's
  CompanionFiles companions;
  std::optional<std::string> base;  // if it is an adapter: its base's name or folder

  static ModelToExport of(const ShardedCheckpoint& checkpoint);
};

// Throws InputError if an adapter in `folder` would take the place of its base.
void require_base_spared(const std::filesystem::path& base, const std::filesystem::path& folder);
// Throws InputError for a folder that is itself a sharded checkpoint.
void check_export_folder(const std::filesystem::path& folder);
// Whether an export may replace or delete the file or subfolder of this name.
bool is_exported_name(const std::string& name);

// Writes a folder that transformers or PEFT opens, a few megabytes at a time, and `other_files` with it. Nothing in the
// folder changes until all the new files are whole. A file passes `largest_file` bytes of weights only if one tensor
// does.
void export_model(const ModelToExport& model, const std::filesystem::path& folder, DType dtype,
                  const FileContents& other_files = {}, int64_t largest_file = 5'000'000'000);
// Completes an export that a kill cut short after its files were whole. It does nothing if there is none.
void finish_export(const std::filesystem::path& folder);

}  // namespace partita
