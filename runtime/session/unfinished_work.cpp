#include "runtime/session/unfinished_work.h"

#include <algorithm>

#include "io/checkpoint/block_file.h"
#include "io/process.h"
#include "runtime/session/same_job.h"

namespace partita {
namespace {

namespace fs = std::filesystem;

// Reading every weight would cost as much as loading them.
Facts::value_type stamp_of(const fs::path& file) {
  std::error_code ignored;
  return {fs::weakly_canonical(file, ignored),
          fmt::format("{} {}", fs::file_size(file, ignored),
                      fs::last_write_time(file, ignored).time_since_epoch().count())};
}

Facts stamp_weights(const fs::path& folder) {
  Facts stamps;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path kind = entry.path().extension();
    if (kind == ".safetensors" || kind == ".bin" || kind == ".state") stamps.push_back(stamp_of(entry));
  }
  std::ranges::sort(stamps);
  return stamps;
}

}  // namespace

UnfinishedWork::UnfinishedWork(World& world, const CheckedJob& checked) : world_(world) {
  if (!world.is_root()) return;
  loaded_weights_ = stamp_weights(checked.weights_path());
  if (checked.folder.adapter)
    std::ranges::copy(stamp_weights(checked.folder.path), std::back_inserter(loaded_weights_));
}

RowJournal* UnfinishedWork::open(const fs::path& output_dir, const Job& job, const ModelFolder& folder,
                                 const EvalSet& set, const LoadedModel& model,
                                 const std::optional<fs::path>& checkpoint) {
  const int ranks = world_.placement().size;
  const size_t pieces = set.settings.generation ? set.data.examples.size() : set.batches.size();
  if (static_cast<int64_t>(pieces) <= ranks || set.settings.keeps_logits) return nullptr;
  std::string identity;
  if (world_.is_root()) {
    const Json all{facts_of_evaluation(job, folder, set), checkpoint ? stamp_weights(*checkpoint) : loaded_weights_,
                   stamp_of(own_binary()), model.backend().device->name()};
    identity = checksum_of(all.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
  }
  return &journals_.emplace_back(world_, output_dir, world_.broadcast(identity));
}

void UnfinishedWork::discard() {
  if (journals_.empty()) return;
  world_.barrier();
  for (RowJournal& journal : journals_) journal.remove();
  journals_.clear();
}

}  // namespace partita
