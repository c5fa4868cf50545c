#pragma once

#include <list>

#include "comm/agreement.h"
#include "runtime/evaluation/row_journal.h"
#include "runtime/session/checked_job.h"
#include "runtime/session/loaded_model.h"

namespace partita {

// The journals of a session's evaluations, by which a job that was killed carries on.
class UnfinishedWork {
 public:
  // It notes the files of the job's weights now, since they may be replaced while those are in memory.
  UnfinishedWork(World& world, const CheckedJob& checked);

  // Collective. Null if the work is a single round, or keeps logits. The weights are the job's, or else those of
  // `checkpoint`.
  RowJournal* open(const std::filesystem::path& output_dir, const Job& job, const ModelFolder& folder,
                   const EvalSet& set, const LoadedModel& model,
                   const std::optional<std::filesystem::path>& checkpoint);
  // Collective, after rank 0 has written the results.
  void discard();

 private:
  World& world_;
  Facts loaded_weights_;
  std::list<RowJournal> journals_;
};

}  // namespace partita
