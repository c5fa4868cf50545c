#include "runtime/evaluation/evaluator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "runtime/data/batching.h"
#include "runtime/evaluation/arrays.h"
#include "runtime/evaluation/cross_entropy.h"

namespace partita {
namespace {

constexpr double kRoundSeconds = 0.25;
// A rank keeps this many rows waiting, or twice as many as it has just begun, unless its batch is smaller.
constexpr int64_t kFewestWaiting = 256;

}  // namespace

Evaluator::Evaluator(World& world, Engine& engine, Generator* generator, const EvalSet& set, RowJournal* journal)
    : world_(world),
      engine_(engine),
      generator_(generator),
      set_(set),
      examples_(set.data.examples),
      journal_(journal),
      dealer_(unfinished(generator != nullptr ? in_order_of_prompts(examples_) : RowIndices())),
      demands_(world.placement().size, std::min(set.limits.sequences, kFewestWaiting)),
      evaluation_{.rows = std::vector<RowResult>(examples_.size()),
                  .logits = std::vector<Array>(set.settings.keeps_logits ? examples_.size() : 0)},
      captured_before_(engine.counts().capture_seconds) {
  for (const RowIndices& batch : set.batches) {
    if (RowIndices rows = unfinished(batch); !rows.empty()) batches_.push_back(std::move(rows));
  }
  if (journal != nullptr) {
    for (const auto& [index, result] : journal->finished()) evaluation_.rows.at(index) = result;
    rows_done_ = std::ssize(journal->finished());
    evaluation_.seconds = journal->earlier_seconds();
  }
  if (generator != nullptr) generator->start(set.settings.generation.value(), examples_, set.limits, set.data.has_loss);
  world.barrier();  // another rank's loading is not part of the time
  stopwatch_ = since_finished_ = {};
}

RowIndices Evaluator::unfinished(RowIndices rows) const {
  if (journal_ != nullptr) std::erase_if(rows, [&](int64_t index) { return journal_->finished().contains(index); });
  return rows;
}

void Evaluator::run_round(const EvaluationCallbacks& callbacks) {
  generator_ != nullptr ? generate_round(callbacks.generation) : score_round(callbacks);
  if (callbacks.generation.poll) callbacks.generation.poll();
}

void Evaluator::score_round(const EvaluationCallbacks& callbacks) {
  const Placement placement = world_.placement();
  round_.assign(placement.size, {});
  for (size_t rank = 0; rank < round_.size() && next_ < batches_.size(); ++rank) {
    round_[rank] = batches_[next_++];
    rows_done_ += std::ssize(round_[rank]);
  }
  const RowIndices& batch = round_[placement.rank];
  if (engine_.model().encoder()) engine_.encode(tokens_of(examples_, batch, &Example::source));
  if (set_.data.has_loss) score(batch);
  finish_rows(batch);
  if (set_.settings.keeps_logits) share_logits(compute_logits(batch, callbacks.preprocess_logits));
}

void Evaluator::generate_round(const GenerationCallbacks& callbacks) {
  const std::vector<RowIndices> hands = dealer_.deal(demands_);
  if (set_.data.has_loss && !engine_.model().encoder()) score_hands(hands);
  for (const int64_t index : hands[world_.placement().rank]) generator_->add(index);

  // A rank that runs by itself would wait for the others if it paused early.
  const bool pauses_for_rows = !dealer_.empty() && (hands.size() == 1 || generator_->is_in_lockstep());
  const int64_t waiting = generator_->waiting();
  int64_t finished = 0;
  const Stopwatch stopwatch;
  for (bool pauses = false; !pauses;) {
    const bool lacks_rows = pauses_for_rows && waiting > 0 && generator_->waiting() == 0;
    Generator::Events events = generator_->step(callbacks, lacks_rows || stopwatch.seconds() >= kRoundSeconds);
    if (events.encoded && set_.data.has_loss) score(*events.encoded);
    RowIndices rows;
    for (auto& [index, sequences] : events.finished) {
      under_way_[index].sequences = std::move(sequences);
      rows.push_back(index);
    }
    finish_rows(rows);
    finished += std::ssize(rows);
    pauses = events.pauses;
  }

  const int64_t begun = waiting - generator_->waiting();
  const int64_t demand = std::max(std::min(set_.limits.sequences, kFewestWaiting), 2 * begun) - generator_->waiting();
  demands_.clear();
  for (const auto& [their_demand, their_rows] : world_.all_gather(std::pair{demand, finished})) {
    demands_.push_back(their_demand);
    rows_done_ += their_rows;
  }
}

// Every rank makes as many passes as the one with the most batches.
void Evaluator::score_hands(const std::vector<RowIndices>& hands) {
  const BatchLimits& limits = set_.limits;
  std::vector<RowIndices> own = make_batches(examples_, hands[world_.placement().rank], /*has_encoder=*/false,
                                             limits.sequences, limits.target_tokens);
  own.resize(world_.maximum(std::ssize(own)));
  for (const RowIndices& batch : own) score(batch);
}

EvalPrediction Evaluator::take_round() {
  EvalPrediction arrays = lay_out_round(set_, engine_.model().spec(), round_, evaluation_);
  arrays.compute_result = is_done();
  return arrays;
}

Evaluation Evaluator::finish() {
  for (IndexedResults& part : world_.all_gather(std::move(own_results_))) {
    for (auto& [index, result] : part) evaluation_.rows.at(index) = std::move(result);
  }
  evaluation_.seconds += stopwatch_.seconds();
  evaluation_.capture_seconds = engine_.counts().capture_seconds - captured_before_;
  return std::move(evaluation_);
}

void Evaluator::finish_rows(const RowIndices& rows) {
  if (rows.empty()) return;
  const auto failed = [](const Generated& sequence) { return sequence.state == RowState::not_finite; };
  IndexedResults results;
  for (const int64_t index : rows) {
    const RowResult& result = results.emplace_back(index, std::move(under_way_[index])).second;
    under_way_.erase(index);
    if (std::isfinite(result.loss) && std::ranges::none_of(result.sequences, failed)) continue;
    throw Error("the model's output is not finite for the row of index {}; {}", index,
                engine_.plan().layout.dtype == DType::f16 ? "its values may pass fp16's range of 65504, so use bf16"
                                                          : "check its weights for NaN or infinity");
  }
  if (journal_ != nullptr) journal_->add(results, std::exchange(since_finished_, {}).seconds());
  std::ranges::move(results, std::back_inserter(own_results_));
}

// A source that is encoded again is scored again, with the same result.
void Evaluator::score(const RowIndices& batch) {
  const std::optional<float> temperature = set_.settings.log_probability_temperature;
  const MicroBatch rows{.sources = std::vector<TokenIds>(batch.size()),
                        .inputs = tokens_of(examples_, batch, &Example::inputs),
                        .labels = tokens_of(examples_, batch, &Example::labels),
                        .shares_starts = set_.limits.unshared_tokens > 0};
  const std::vector<LabelScore> scores =
      rows.shares_starts ? engine_.score(rows) : engine_.score(rows.inputs, rows.labels, temperature.value_or(1));
  auto next = scores.begin();
  for (const int64_t index : batch) {
    const Example& example = examples_[index];
    RowResult& result = under_way_[index] = {.has_last_word = true};
    for (int64_t place = 0; place < std::ssize(example.labels); ++place) {
      if (example.labels[place] == kIgnoredLabel) continue;
      const LabelScore& label = *next++;
      result.loss += cross_entropy(label, set_.settings.loss);
      result.tokens.add(label);
      if (temperature) result.log_probabilities.push_back(label.token_log_probability);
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
