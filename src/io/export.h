#pragma once

#include <filesystem>

#include "io/sharded_checkpoint.h"

namespace partita {

// Throws InputError for a folder that is itself a sharded checkpoint.
void check_export_folder(const std::filesystem::path& folder);

// Writes a folder that from_pretrained opens, a few megabytes at a time. Weights that the folder already has stay until
// the new ones are whole. A file passes `largest_file` bytes of weights only if one tensor does.
void export_model(const ShardedCheckpoint& checkpoint, const std::filesystem::path& folder, DType dtype,
                  int64_t largest_file = 5'000'000'000);

}  // namespace partita
