#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace partita {

// The checkpoints of one output folder. Each change is a series of renames, so wherever a process is killed, every
// checkpoint is either whole and found, or a leftover under another name. One process makes the changes.
class CheckpointFolders {
 public:
  explicit CheckpointFolders(std::filesystem::path output_dir) : output_dir_(std::move(output_dir)) {}

  // Whether a checkpoint may have this name, whole or not.
  static bool owns_name(const std::string& name);

  // Partita's whole checkpoints, by step.
  std::map<int64_t, std::filesystem::path> list() const;
  // A checkpoint that is later than those, and has some of its files.
  std::optional<std::filesystem::path> latest_if_incomplete() const;
  // The folder of a step's checkpoint: checkpoint-STEP, unless a kill came while that was moved aside for a new one.
  std::filesystem::path folder_of(int64_t step) const;
  // The folder in which a checkpoint is written, until it is committed.
  std::filesystem::path partial_of(int64_t step) const;

  // Makes the partial folder the checkpoint, in place of any other of that step.
  void commit(int64_t step) const;
  void remove(int64_t step) const;
  // Removes leftovers, and moves back a checkpoint whose replacement never came.
  void clean() const;

 private:
  std::filesystem::path output_dir_;
};

}  // namespace partita
