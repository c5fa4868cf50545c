#include "io/checkpoint/checkpoint_folders.h"

#include <fmt/format.h>

#include <charconv>
#include <set>

#include "io/checkpoint/manifest.h"
#include "io/files.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWhole = "checkpoint-";
constexpr std::string_view kPartial = "partial-checkpoint-";
constexpr std::string_view kReplaced = "replaced-checkpoint-";
constexpr std::string_view kDeleted = "deleted-checkpoint-";

fs::path named(const fs::path& parent, std::string_view prefix, int64_t step) {
  return parent / fmt::format("{}{}", prefix, step);
}

std::optional<int64_t> step_in(const std::string& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + prefix.size(), name.data() + name.size(), step);
  return step >= 0 && name == named({}, prefix, step) ? std::optional(step) : std::nullopt;
}

std::set<int64_t> steps_in(const fs::path& parent, std::string_view prefix) {
  std::set<int64_t> steps;
  if (!fs::is_directory(parent)) return steps;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (const auto step = step_in(entry.path().filename(), prefix)) steps.insert(*step);
  }
  return steps;
}

// It loses its name before it loses a file.
void discard(const fs::path& folder, int64_t step) {
  const fs::path deleted = named(folder.parent_path(), kDeleted, step);
  fs::rename(folder, deleted);
  sync_folder(folder.parent_path());
  fs::remove_all(deleted);
}

// Renames what another program put in a checkpoint's place.
void make_way(const fs::path& folder) {
  fs::path aside = folder;
  while (fs::exists(fs::symlink_status(aside))) aside += ".other";
  if (aside != folder) fs::rename(folder, aside);
}

}  // namespace

bool CheckpointFolders::owns_name(const std::string& name) {
  return step_in(name, kWhole) || step_in(name, kPartial) || step_in(name, kReplaced) || step_in(name, kDeleted);
}

std::map<int64_t, fs::path> CheckpointFolders::list() const {
  std::map<int64_t, fs::path> whole;
  for (const std::string_view prefix : {kWhole, kReplaced}) {
    for (const int64_t step : steps_in(output_dir_, prefix)) {
      if (fs::path folder = folder_of(step); Manifest::exists_in(folder)) whole[step] = std::move(folder);
    }
  }
  return whole;
}

std::optional<fs::path> CheckpointFolders::latest_if_incomplete() const {
  const auto whole = list();
  std::optional<fs::path> latest;
  for (const int64_t step : steps_in(output_dir_, kWhole)) {
    const bool is_later = whole.empty() || step > whole.rbegin()->first;
    if (is_later && Manifest::is_lacking_in(folder_of(step))) latest = folder_of(step);
  }
  return latest;
}

fs::path CheckpointFolders::folder_of(int64_t step) const {
  const fs::path folder = named(output_dir_, kWhole, step);
  const fs::path replaced = named(output_dir_, kReplaced, step);
  return !Manifest::exists_in(folder) && Manifest::exists_in(replaced) ? replaced : folder;
}

fs::path CheckpointFolders::partial_of(int64_t step) const { return named(output_dir_, kPartial, step); }

void CheckpointFolders::commit(int64_t step) const {
  const fs::path folder = named(output_dir_, kWhole, step);
  const fs::path replaced = named(output_dir_, kReplaced, step);
  sync_folder(partial_of(step));
  // Network file systems cannot exchange two folders in one call.
  const bool replaces = Manifest::exists_in(folder);
  if (replaces) fs::rename(folder, replaced);
  make_way(folder);
  fs::rename(partial_of(step), folder);
  sync_folder(output_dir_);
  if (replaces) discard(replaced, step);
}

void CheckpointFolders::remove(int64_t step) const { discard(folder_of(step), step); }

void CheckpointFolders::clean() const {
  for (const std::string_view prefix : {kPartial, kDeleted}) {
    for (const int64_t step : steps_in(output_dir_, prefix)) fs::remove_all(named(output_dir_, prefix, step));
  }
  for (const int64_t step : steps_in(output_dir_, kReplaced)) {
    const fs::path folder = named(output_dir_, kWhole, step);
    const fs::path replaced = named(output_dir_, kReplaced, step);
    if (Manifest::exists_in(folder)) {
      discard(replaced, step);
    } else {
      make_way(folder);
      fs::rename(replaced, folder);
    }
  }
}

}  // namespace partita
