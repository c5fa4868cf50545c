#include "runtime/data/id_cache.h"

#include <unistd.h>

#include <cstring>
#include <random>

#include "io/process.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

constexpr uintmax_t kFewestBytes = 1 << 20;  // less is read in a moment
constexpr auto kLongestUnused = std::chrono::days(30);
constexpr auto kLongestUnfinished = std::chrono::days(1);

// After the store and the facts.
struct Trailer {
  int64_t store_bytes = 0;
  Checksum sum;  // of all before it
};

auto found_by_reading(StoredDataset& data) {
  return std::tie(data.example_count, data.cut_sources, data.cut_targets, data.cut_rows, data.reaches_position_limit,
                  data.skipped_rows, data.remarks, data.dropped_tokens, data.has_loss, data.has_references,
                  data.has_completions, data.has_conversations, data.assumed_block_size, data.checksums);
}

Checksum checksum_of_start(const fs::path& path, int64_t bytes) {
  Checksum sum;
  sum.add_file(path, bytes);
  return sum;
}

}  // namespace

std::optional<IdCache> IdCache::of(const RowSource& source, const Checksum& settings) {
  uintmax_t bytes = 0;
  for (const std::string& file : source.files) bytes += fs::file_size(file);
  const std::optional<fs::path> folder = cache_folder();
  if (bytes < kFewestBytes || !folder) return std::nullopt;
  return IdCache(source, settings, *folder / "ids");
}

// The source's name is in remarks, and another build may read rows another way.
IdCache::IdCache(const RowSource& source, const Checksum& settings, const fs::path& folder)
    : files_(source.files), settings_(settings), identity_(find_identity()) {
  Checksum name;
  for (const std::string& part : {identity_, source.name, source.key}) name.add(part);
  name.add_file(own_binary());
  path_ = folder / (name.text() + ".ids");
}

std::string IdCache::find_identity() const {
  Checksum sum = settings_;
  for (const std::string& file : files_) {
    sum.add(fs::path(file).filename().string());  // which may decide its format
    sum.add_file(file);
  }
  return sum.text();
}

bool IdCache::open(StoredDataset& data) const {
  try {
    const MappedFile file(path_);
    const int64_t end = std::ssize(file.bytes) - static_cast<int64_t>(sizeof(Trailer));
    if (end < 0) return false;
    const auto trailer = unpack<Trailer>(std::string(file.bytes.substr(end)));
    if (checksum_of_start(path_, end + offsetof(Trailer, sum)).text() != trailer.sum.text()) return false;
    packing::Reader reader{file.bytes.substr(trailer.store_bytes)};
    auto found = found_by_reading(data);
    packing::walk(reader, found);
    data.examples = {file.bytes.substr(0, trailer.store_bytes), file.mapping};
  } catch (const InputError&) {
    return false;
  }
  std::error_code ignored;
  last_write_time(path_, fs::file_time_type::clock::now(), ignored);
  return true;
}

std::optional<std::string> IdCache::prepare() const {
  const fs::path folder = path_.parent_path();
  std::error_code failure;
  create_directories(folder, failure);
  // The ids say as much as the rows do.
  if (!failure) permissions(folder, fs::perms::owner_all, failure);
  if (!failure && access(folder.c_str(), W_OK) != 0) failure.assign(errno, std::generic_category());
  if (failure) return fmt::format("{}: {}", folder.string(), failure.message());
  for (const fs::directory_entry& file : fs::directory_iterator(folder, failure)) {
    const fs::path kind = file.path().extension();
    const auto age = fs::file_time_type::clock::now() - file.last_write_time(failure);
    if (!failure && (kind == ".ids" ? age > kLongestUnused : kind == ".partial" && age > kLongestUnfinished))
      remove(file.path(), failure);
  }
  return std::nullopt;
}

fs::path IdCache::scratch_path() const {
  std::random_device chance;
  return path_.parent_path() / fmt::format("{:08x}{:08x}.partial", chance(), chance());
}

void IdCache::save(StoredDataset& data) const {
  const std::string_view store = data.examples.bytes();
  packing::Writer rest;
  auto found = found_by_reading(data);
  packing::walk(rest, found);
  rest.bytes += pack(std::ssize(store));
  const fs::path partial = scratch_path();
  try {
    const OutputFile file(partial);
    file.write(0, store.data(), std::ssize(store));
    file.write(std::ssize(store), rest.bytes.data(), std::ssize(rest.bytes));
    const int64_t size = std::ssize(store) + std::ssize(rest.bytes);
    const Checksum sum = checksum_of_start(partial, size);
    file.write(size, &sum, sizeof(sum));
    if (find_identity() != identity_) throw Error("the rows changed while they were read");
    if (std::rename(partial.c_str(), path_.c_str()) != 0)
      throw Error("cannot write {}: {}", path_.string(), std::strerror(errno));
  } catch (const Error&) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace partita
