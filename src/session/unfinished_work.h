#pragma once

#include <list>

#include "runtime/row_journal.h"
#include "session/agreement.h"
#include "session/resident_model.h"

namespace partita {

// The journals of a session's evaluations, by which a job that was killed carries on.
class UnfinishedWork {
 public:
  // It notes the files of the task's weights now, since they may be replaced while those are in memory.
  UnfinishedWork(World& world, const Task& task);

  // Collective. Null if the work is a single round, or keeps logits. The weights are the task's, or else those of
  // `checkpoint`.
  RowJournal* open(const std::filesystem::path& output_dir, const LayeredSettings& job, const Assignment& assignment,
                   const Device& device, const std::optional<std::filesystem::path>& checkpoint);
  // Collective, after rank 0 has written the results.
  void discard();

 private:
  World& world_;
  Facts loaded_weights_;
  std::list<RowJournal> journals_;
};

}  // namespace partita
