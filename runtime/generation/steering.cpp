#include "runtime/generation/steering.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/progress.h"

namespace partita {
namespace {

using RunningRows = std::vector<Search::RunningRow>;

void process_logits(const LogitsProcessor& processor, std::span<const int64_t> batch, const RunningRows& rows,
                    Search& search) {
  const Table<float> logits = search.step().logits;
  std::vector<float> all = search.read_table(logits);
  for (const auto& [row, example, generated, sequence] : rows) {
    const std::span scores = std::span(all).subspan(row * logits.cols, logits.cols);
    processor(batch[example], sequence, scores);
    note_progress();
    if (!std::ranges::all_of(scores, [](float score) { return score < std::numeric_limits<float>::infinity(); })) {
      throw Error("a logits processor gave NaN or +inf for the row of index {}; ban a token with -inf", batch[example]);
    }
  }
  search.write(logits.data, all);
}

// The key of the last candidate that the beams of `row`'s search will consider.
float least_considered(const SearchOp& op, const std::vector<Candidate>& candidates, int64_t row) {
  const int64_t count = op.rules.width * op.candidates.cols;
  std::vector<float> keys;
  for (const Candidate& candidate : std::span(candidates).subspan(row / op.rules.width * count, count)) {
    keys.push_back(candidate.key);
  }
  std::ranges::sort(keys, std::greater<>());
  return keys[op.merged.cols - 1];
}

void mark_stops(const StoppingCriterion& criterion, std::span<const int64_t> batch, const RunningRows& rows,
                Search& search) {
  const SearchOp op = search.step();
  std::vector<Candidate> all = search.read_table(op.candidates);
  for (auto [row, example, generated, sequence] : rows) {
    note_progress();
    const std::span candidates = std::span(all).subspan(row * op.candidates.cols, op.candidates.cols);
    if (op.rules.strategy == Strategy::contrastive) {
      // The row has tried its candidate already, and the step judges that one.
      if (generated > 0 && criterion(batch[example], sequence)) candidates.front().outcome = RowState::stopped;
      continue;
    }
    const float least = op.rules.strategy == Strategy::beam ? least_considered(op, all, row) : candidates.front().key;
    sequence.emplace_back();
    for (Candidate& candidate : candidates) {
      sequence.back() = candidate.token;
      if (candidate.key >= least && criterion(batch[example], sequence)) candidate.outcome = RowState::stopped;
    }
  }
  search.write(op.candidates.data, all);
}

}  // namespace

SearchParts parts_with_decode(const Steering& steering) {
  return {.ranks = !steering.logits_processor, .advances = !steering.logits_processor && !steering.stopping_criterion};
}

void finish_step(const Steering& steering, std::span<const int64_t> batch, Search& search, Kernels& kernels) {
  if (parts_with_decode(steering).advances) return;
  const RunningRows rows = search.running_rows();
  if (steering.logits_processor) {
    process_logits(steering.logits_processor, batch, rows, search);
    kernels.search(search.step({.constrains = false, .advances = !steering.stopping_criterion}));
  }
  if (steering.stopping_criterion) {
    mark_stops(steering.stopping_criterion, batch, rows, search);
    kernels.search(search.step({.constrains = false, .ranks = false}));
  }
}

}  // namespace partita
