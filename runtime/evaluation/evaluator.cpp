#include "runtime/evaluation/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/evaluation/arrays.h"
#include "runtime/evaluation/cross_entropy.h"

namespace partita {
namespace {

std::vector<TokenIds> tokens_of(const std::vector<Example>& examples, const RowIndices& batch,
                                TokenIds Example::*part) {
  std::vector<TokenIds> rows;
  rows.reserve(batch.size());
  for (const int64_t index : batch) rows.push_back(examples[index].*part);
  return rows;
}

}  // namespace

Evaluator::Evaluator(World& world, Engine& engine, Generator* generator, const EvalSet& set, RowJournal* journal)
    : world_(world),
      engine_(engine),
      generator_(generator),
      set_(set),
      examples_(set.data.examples),
      journal_(journal),
      pending_(batches_to_run()),
      rows_done_(std::ssize(examples_)),
      evaluation_{.rows = std::vector<RowResult>(examples_.size()),
                  .logits = std::vector<Array>(set.settings.keeps_logits ? examples_.size() : 0)},
      captured_before_(engine.counts().capture_seconds) {
  engine.set_limits(set.limits);
  for (const int64_t number : pending_) rows_done_ -= std::ssize(set.batches[number]);
  if (journal != nullptr) {
    for (const auto& batch : journal->finished()) keep(batch.second);
    evaluation_.seconds = journal->earlier_seconds();
  }
  world.barrier();  // another rank's loading is not part of the time
  stopwatch_ = {};
}

// In place, a batch's rounding depends on the others of its round, so a round is run again unless it is whole.
std::vector<int64_t> Evaluator::batches_to_run() const {
  const int64_t count = std::ssize(set_.batches);
  const int64_t together = generator_ != nullptr && engine_.plan().decodes_in_place() ? world_.placement().size : 1;
  const auto is_finished = [&](int64_t number) { return journal_ != nullptr && journal_->finished().contains(number); };
  std::vector<int64_t> numbers;
  for (int64_t first = 0; first < count; first += together) {
    std::vector<int64_t> group(std::min(together, count - first));
    std::iota(group.begin(), group.end(), first);
    if (!std::ranges::all_of(group, is_finished)) numbers.insert(numbers.end(), group.begin(), group.end());
  }
  return numbers;
}

void Evaluator::run_round(const EvaluationCallbacks& callbacks) {
  const Placement placement = world_.placement();
  const size_t first = std::exchange(next_, next_ + placement.size);
  round_.assign(placement.size, {});
  for (size_t rank = 0; rank < round_.size() && first + rank < pending_.size(); ++rank) {
    round_[rank] = set_.batches[pending_[first + rank]];
    rows_done_ += std::ssize(round_[rank]);
  }

  const RowIndices& batch = round_[placement.rank];
  const Stopwatch own_time;
  std::vector<RowResult> results = run_batch(batch, callbacks.generation);
  IndexedResults indexed;
  for (size_t row = 0; row < batch.size(); ++row) indexed.emplace_back(batch[row], std::move(results[row]));
  if (journal_ != nullptr && !batch.empty())
    journal_->add(pending_[first + placement.rank], indexed, own_time.seconds());
  std::ranges::move(indexed, std::back_inserter(own_results_));
  if (set_.settings.keeps_logits) share_logits(compute_logits(batch, callbacks.preprocess_logits));
  if (callbacks.generation.poll) callbacks.generation.poll();
}

EvalPrediction Evaluator::take_round() {
  EvalPrediction arrays = lay_out_round(set_, engine_.model().spec(), round_, evaluation_);
  arrays.compute_result = is_done();
  return arrays;
}

Evaluation Evaluator::finish() {
  for (const IndexedResults& part : world_.all_gather(std::move(own_results_))) keep(part);
  evaluation_.seconds += stopwatch_.seconds();
  evaluation_.capture_seconds = engine_.counts().capture_seconds - captured_before_;
  return std::move(evaluation_);
}

void Evaluator::keep(const IndexedResults& results) {
  for (const auto& [index, result] : results) evaluation_.rows.at(index) = result;
}

std::vector<RowResult> Evaluator::run_batch(const RowIndices& batch, const GenerationCallbacks& callbacks) {
  std::vector<RowResult> results(batch.size());
  if (generator_ != nullptr || engine_.model().encoder())
    engine_.prefill(tokens_of(examples_, batch, &Example::source));
  if (generator_ != nullptr) {
    std::vector<int64_t> sizes_by_rank(round_.size());
    std::ranges::transform(round_, sizes_by_rank.begin(), std::ranges::ssize);
    auto generated = generator_->generate(examples_, batch, sizes_by_rank, callbacks);
    for (size_t row = 0; row < batch.size(); ++row) results[row].sequences = std::move(generated[row]);
  }
  if (set_.data.has_loss) score(batch, results);

  const auto failed = [](const Generated& sequence) { return sequence.state == RowState::not_finite; };
  for (size_t row = 0; row < batch.size(); ++row) {
    const RowResult& result = results[row];
    if (std::isfinite(result.loss) && std::none_of(result.sequences.begin(), result.sequences.end(), failed)) continue;
    throw Error("the model's output is not finite for the row of index {}; {}", batch[row],
                engine_.plan().layout.dtype == DType::f16 ? "its values may pass fp16's range of 65504, so use bf16"
                                                          : "check its weights for NaN or infinity");
  }
  return results;
}

void Evaluator::score(const RowIndices& batch, std::vector<RowResult>& results) {
  const std::vector<LabelScore> scores =
      engine_.score(tokens_of(examples_, batch, &Example::inputs), tokens_of(examples_, batch, &Example::labels));
  auto next = scores.begin();
  for (size_t row = 0; row < batch.size(); ++row) {
    const Example& example = examples_[batch[row]];
    RowResult& result = results[row];
    result.has_last_word = true;
    for (int64_t place = 0; place < std::ssize(example.labels); ++place) {
      if (example.labels[place] == kIgnoredLabel) continue;
      const LabelScore& label = *next++;
      result.loss += cross_entropy(label, set_.settings.label_smoothing);
      const bool in_last_word = place >= example.last_word_start && place < example.last_word_end;
      if (in_last_word && !label.is_likeliest()) result.has_last_word = false;
    }
  }
}

std::vector<Array> Evaluator::compute_logits(const RowIndices& batch, const PreprocessLogits& preprocess) {
  const Logits logits = engine_.compute_logits(tokens_of(examples_, batch, &Example::all_inputs));
  std::vector<Array> rows;
  int64_t first = 0;
  for (const int64_t index : batch) {
    const int64_t length = std::ssize(examples_[index].all_inputs);
    Array row{{1, length, logits.values.cols}, engine_.device().read<float>(logits.values.slice_rows(first, length))};
    if (preprocess) row = preprocess(std::move(row), labels_of(examples_[index], engine_.model().spec()));
    rows.push_back(std::move(row));
    first += length;
  }
  return rows;
}

// A row at a time, and each is freed once it is sent, so that only one for each rank is ever held twice.
void Evaluator::share_logits(std::vector<Array> own) {
  own.resize(round_.front().size());
  for (size_t row = 0; row < own.size(); ++row) {
    std::vector<Array> parts = world_.all_gather(std::move(own[row]));
    for (size_t rank = 0; rank < round_.size(); ++rank) {
      if (row < round_[rank].size()) evaluation_.logits[round_[rank][row]] = std::move(parts[rank]);
    }
  }
}

}  // namespace partita
