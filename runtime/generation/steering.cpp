#include "runtime/generation/steering.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/progress.h"

namespace partita {
namespace {

struct RunningRow {
  int64_t step_row = 0;
  int64_t row = 0;
  int64_t index = 0;  // of its example
  int64_t generated = 0;
  TokenIds sequence;  // the prompt or the start token, and what has been generated
};

template <typename T>
std::vector<T> read_values(Device& device, const T* source, int64_t count) {
  std::vector<T> values(count);
  device.download(values.data(), source, count * static_cast<int64_t>(sizeof(T)));
  return values;
}

template <typename T>
void write_values(Device& device, T* target, const std::vector<T>& values) {
  device.upload(target, values.data(), static_cast<int64_t>(std::span(values).size_bytes()));
}

std::vector<RunningRow> running_rows(std::span<const SteeredSearch> searches, const Search& search, Device& device) {
  const SearchOp& op = search.op();
  const int width = op.rules.rows_of_a_search();
  std::vector<RunningRow> running;
  for (int64_t step_row = 0; step_row < op.step_rows(); ++step_row) {
    const auto& [place, index, example] = searches[step_row / width];
    const int64_t row = int64_t{place} * width + step_row % width;
    const SearchRow state = read_values(device, op.rows + row, 1).front();
    if (state.state != RowState::running) continue;
    TokenIds sequence = read_values(device, search.inputs_of(row), state.length + 1);
    if (op.continues_prompts) sequence.insert(sequence.begin(), example->source.begin(), example->source.end() - 1);
    running.push_back({step_row, row, index, state.length, std::move(sequence)});
  }
  return running;
}

void process_logits(const LogitsProcessor& processor, const std::vector<RunningRow>& rows, const SearchOp& op,
                    Device& device) {
  for (const RunningRow& row : rows) {
    std::vector<float> scores = read_values(device, op.logits[row.step_row], op.vocabulary);
    processor(row.index, row.sequence, scores);
    note_progress();
    if (!std::ranges::all_of(scores, [](float score) { return score < std::numeric_limits<float>::infinity(); })) {
      throw Error("a logits processor gave NaN or +inf for the row of index {}; ban a token with -inf", row.index);
    }
    write_values(device, op.logits[row.step_row], scores);
  }
}

// The key of the last candidate that the beams of `row`'s search will consider.
float least_considered(const SearchOp& op, int64_t row, Device& device) {
  const int width = op.rules.width;
  std::vector<float> keys;
  for (const Candidate& candidate :
       read_values(device, op.candidates[row / width * width], width * op.candidates.cols)) {
    keys.push_back(candidate.key);
  }
  std::ranges::sort(keys, std::greater<>());
  return keys[op.merged.cols - 1];
}

void mark_stops(const StoppingCriterion& criterion, const std::vector<RunningRow>& rows, const SearchOp& op,
                Device& device) {
  for (auto [step_row, row, index, generated, sequence] : rows) {
    note_progress();
    std::vector<Candidate> candidates = read_values(device, op.candidates[row], op.candidates.cols);
    if (op.rules.strategy == Strategy::contrastive) {
      // The row has tried its candidate already, and the step judges that one.
      if (generated > 0 && criterion(index, sequence)) candidates.front().outcome = RowState::stopped;
    } else {
      const float least =
          op.rules.strategy == Strategy::beam ? least_considered(op, row, device) : candidates.front().key;
      sequence.emplace_back();
      for (Candidate& candidate : candidates) {
        sequence.back() = candidate.token;
        if (candidate.key >= least && criterion(index, sequence)) candidate.outcome = RowState::stopped;
      }
    }
    write_values(device, op.candidates[row], candidates);
  }
}

}  // namespace

void take_steered_step(const Steering& steering, std::span<const SteeredSearch> searches, const Search& search,
                       Device& device, Kernels& kernels) {
  search.step(kernels, {.ranks = false, .advances = false});
  const std::vector<RunningRow> rows = running_rows(searches, search, device);
  if (steering.logits_processor) process_logits(steering.logits_processor, rows, search.op(), device);
  search.step(kernels, {.constrains = false, .advances = false});
  if (steering.stopping_criterion) mark_stops(steering.stopping_criterion, rows, search.op(), device);
  search.step(kernels, {.constrains = false, .ranks = false});
}

}  // namespace partita
