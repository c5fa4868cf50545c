#include "runtime/evaluation/row_journal.h"

#include <unistd.h>

#include <charconv>
#include <random>
#include <set>

#include "io/checkpoint/block_file.h"

namespace partita {

namespace fs = std::filesystem;

namespace {

constexpr size_t kFieldDigits = 16;  // of a record's size and of its checksum, in hexadecimal

// Some rows' share of the job's seconds, and their results.
using Record = std::tuple<double, IndexedResults>;

}  // namespace

RowJournal::RowJournal(World& world, const fs::path& output_dir, std::string identity)
    : placement_(world.placement()), folder_(output_dir / "unfinished"), identity_(std::move(identity)) {
  // A file that several hosts see is read by the first.
  std::set<std::string> taken;
  std::vector<std::string> mine;
  const std::vector<std::vector<std::string>> lists = world.all_gather(list_files());
  for (int rank = 0; rank <= placement_.rank; ++rank) {
    for (const std::string& name : lists[rank]) {
      if (taken.insert(name).second && rank == placement_.rank) mine.push_back(name);
    }
  }
  for (int64_t turn = 0, turns = world.maximum(std::ssize(mine)); turn < turns; ++turn) {
    const std::string bytes = turn < std::ssize(mine) ? read_file(folder_ / mine[turn], kAnySize) : "";
    for (const std::string& each : world.all_gather(bytes)) take_records(each);
  }

  // A host that does not share output_dir may be unable to make it. Its rows are then done again.
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  if (access(folder_.c_str(), W_OK) != 0) return;
  file_.emplace(folder_ / fmt::format("{}-{}-{:08x}.rows", identity_, placement_.rank, std::random_device()()));
}

std::vector<std::string> RowJournal::list_files() const {
  std::vector<std::string> names;
  if (placement_.local_rank != 0) return names;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, ignored)) {
    if (std::string name = entry.path().filename(); name.starts_with(identity_)) names.push_back(std::move(name));
  }
  return names;
}

void RowJournal::take_records(std::string_view bytes) {
  while (bytes.size() >= 2 * kFieldDigits) {
    size_t size = 0;
    std::from_chars(bytes.data(), bytes.data() + kFieldDigits, size, 16);
    const std::string_view packed = bytes.substr(2 * kFieldDigits, size);
    if (checksum_of(packed) != bytes.substr(kFieldDigits, kFieldDigits)) return;
    auto [seconds, rows] = unpack<Record>(std::string(packed));
    const size_t before = finished_.size();
    finished_.insert(std::make_move_iterator(rows.begin()), std::make_move_iterator(rows.end()));
    if (finished_.size() > before) earlier_seconds_ += seconds;
    bytes.remove_prefix(2 * kFieldDigits + packed.size());
  }
}

void RowJournal::add(const IndexedResults& rows, double seconds) {
  constexpr double kSyncSeconds = 10;  // the most that is lost with a host
  if (!file_) return;
  const std::string packed = pack(Record{seconds / placement_.size, rows});
  const std::string record = fmt::format("{:016x}{}{}", packed.size(), checksum_of(packed), packed);
  file_->write(written_, record.data(), std::ssize(record));
  written_ += std::ssize(record);
  if (unsynced_.seconds() < kSyncSeconds) return;
  file_->sync();
  unsynced_ = {};
}

void RowJournal::remove() {
  file_.reset();
  std::error_code ignored;
  for (const std::string& name : list_files()) fs::remove(folder_ / name, ignored);
  if (placement_.local_rank == 0) fs::remove(folder_, ignored);  // if it is empty
}

}  // namespace partita
