#include "session/unfinished_work.h"

#include <algorithm>

#include "io/block_file.h"
#include "io/process.h"
#include "session/same_job.h"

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

UnfinishedWork::UnfinishedWork(World& world, const Task& task) : world_(world) {
  if (world.is_root()) loaded_weights_ = stamp_weights(task.resumed != nullptr ? task.resumed->folder() : task.folder);
}

RowJournal* UnfinishedWork::open(const fs::path& output_dir, const LayeredSettings& job, const Assignment& assignment,
                                 const Device& device, const std::optional<fs::path>& checkpoint) {
  const RunPlan& plan = assignment.plan.value();
  const int ranks = world_.placement().size;
  if (std::ssize(plan.batches) <= ranks || assignment.task.keeps_logits) return nullptr;
  std::string identity;
  if (world_.is_root()) {
    const bool in_place = plan.decoding.strategy == DecodeStrategy::in_place;
    const Json all{facts_of_evaluation(job, assignment.task),
                   checkpoint ? stamp_weights(*checkpoint) : loaded_weights_,
                   stamp_of(own_binary()),
                   device.name(),
                   plan.limits.sources,
                   in_place ? ranks : 0};
    identity = checksum_of(all.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace));
  }
  return &journals_.emplace_back(world_, output_dir, world_.all_gather(identity).front());
}

void UnfinishedWork::discard() {
  if (journals_.empty()) return;
  world_.barrier();
  for (RowJournal& journal : journals_) journal.remove();
  journals_.clear();
}

}  // namespace partita
