#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "comm/world.h"
#include "core/stopwatch.h"
#include "io/files.h"
#include "runtime/evaluation/evaluation.h"

namespace partita {

// The finished rows of one evaluation, kept on the disk until its results are. Each rank of each try appends to a
// file of its own, so no rank waits for another. A record is its size, its checksum and its packed values, and one that
// a kill cut short is passed over.
class RowJournal {
 public:
  // Collective. Reads what earlier tries finished, on any host. `identity` is the same on every rank, and changes with
  // all that the results depend on, the program included.
  RowJournal(World& world, const std::filesystem::path& output_dir, std::string identity);

  // By index.
  const std::map<int64_t, RowResult>& finished() const { return finished_; }
  double earlier_seconds() const { return earlier_seconds_; }

  void add(const IndexedResults& rows, double seconds);
  // Every try's files. Every rank calls it.
  void remove();

 private:
  // Those that this rank's host sees, on its first rank.
  std::vector<std::string> list_files() const;
  void take_records(std::string_view bytes);

  Placement placement_;
  std::filesystem::path folder_;
  std::string identity_;
  std::map<int64_t, RowResult> finished_;
  double earlier_seconds_ = 0;
  std::optional<OutputFile> file_;
  int64_t written_ = 0;
  Stopwatch unsynced_;
};

}  // namespace partita
