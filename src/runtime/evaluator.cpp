#include "runtime/evaluator.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "runtime/all_logits.h"
#include "runtime/arrays.h"
#include "runtime/loss.h"
#include "runtime/stopwatch.h"

namespace partita {

// For the ranks to exchange.
void to_json(Json& packed, const RowResult& result) {
  packed = {result.loss, result.has_last_word};
  for (const auto& [tokens, state, score] : result.sequences) packed.push_back({tokens, state, score});
}

void from_json(const Json& packed, RowResult& result) {
  result = {packed[0].get<double>(), packed[1].get<bool>()};
  for (auto item = packed.begin() + 2; item != packed.end(); ++item) {
    result.sequences.push_back({item->at(0).get<TokenIds>(), item->at(1).get<RowState>(), item->at(2).get<float>()});
  }
}

namespace {

void put_rows(const Json& indexed, std::vector<RowResult>& all) {
  for (const Json& row : indexed) row.at(1).get_to(all.at(row.at(0).get<size_t>()));
}

}  // namespace

Evaluator::Evaluator(World& world, Engine& engine, const Task& task)
    : world_(world), task_(task), examples_(task.dataset.examples), engine_(engine) {
  if (task.generation) generator_.emplace(world, engine_, task);
}

Evaluation Evaluator::evaluate(const EvaluationHooks& hooks) {
  const Placement placement = world_.placement();
  const std::vector<Batch>& batches = engine_.plan().batches;
  const std::vector<int64_t> numbers = batches_to_run(hooks.journal);
  const double captured_before = engine_.decode_counts().capture_seconds;
  world_.barrier();  // another rank's loading is not part of the time
  const Stopwatch stopwatch;

  Evaluation evaluation{.rows = std::vector<RowResult>(examples_.size()),
                        .logits = std::vector<Array>(task_.keeps_logits ? examples_.size() : 0)};
  int64_t dealt = std::ssize(examples_);
  for (const int64_t number : numbers) dealt -= std::ssize(batches[number]);
  if (hooks.journal != nullptr) {
    for (const auto& batch : hooks.journal->finished()) put_rows(batch.second, evaluation.rows);
    evaluation.seconds = hooks.journal->earlier_seconds();
  }
  Json mine = Json::array();
  for (size_t first = 0; first < numbers.size(); first += placement.size) {
    std::vector<Batch> round(placement.size);
    std::vector<int64_t> sizes_by_rank(placement.size);
    for (size_t rank = 0; rank < round.size() && first + rank < numbers.size(); ++rank) {
      round[rank] = batches[numbers[first + rank]];
      sizes_by_rank[rank] = std::ssize(round[rank]);
    }
    const Batch& batch = round[placement.rank];
    const Stopwatch own_time;
    const std::vector<RowResult> results = run_batch(batch, sizes_by_rank, hooks);
    Json rows = Json::array();
    for (size_t row = 0; row < batch.size(); ++row) rows.push_back({batch[row], results[row]});
    if (hooks.journal != nullptr && !batch.empty()) {
      hooks.journal->add(numbers[first + placement.rank], rows, own_time.seconds());
    }
    for (Json& row : rows) mine.push_back(std::move(row));
    if (task_.keeps_logits) share_logits(round, compute_logits(batch, hooks.preprocess_logits), evaluation.logits);
    if (hooks.take_logits) {
      EvalPrediction arrays = lay_out_round(task_, round, evaluation);
      arrays.compute_result = first + placement.size >= numbers.size();
      hooks.take_logits(arrays);
    }
    dealt = std::accumulate(sizes_by_rank.begin(), sizes_by_rank.end(), dealt);
    if (hooks.on_progress) hooks.on_progress(dealt);
    if (hooks.poll) hooks.poll();
  }
  share(mine, evaluation.rows);
  evaluation.seconds += stopwatch.seconds();
  evaluation.capture_seconds = engine_.decode_counts().capture_seconds - captured_before;
  return evaluation;
}

// In place, a batch's rounding depends on the others of its round, so a round is run again unless it is whole.
std::vector<int64_t> Evaluator::batches_to_run(const RowJournal* journal) const {
  const int64_t count = std::ssize(engine_.plan().batches);
  const int64_t together = engine_.plan().decoding.strategy == DecodeStrategy::in_place ? world_.placement().size : 1;
  const auto is_finished = [&](int64_t number) { return journal != nullptr && journal->finished().contains(number); };
  std::vector<int64_t> numbers;
  for (int64_t first = 0; first < count; first += together) {
    std::vector<int64_t> group(std::min(together, count - first));
    std::iota(group.begin(), group.end(), first);
    if (!std::ranges::all_of(group, is_finished)) numbers.insert(numbers.end(), group.begin(), group.end());
  }
  return numbers;
}

std::vector<RowResult> Evaluator::run_batch(const Batch& batch, const std::vector<int64_t>& sizes_by_rank,
                                            const EvaluationHooks& hooks) {
  std::vector<const Example*> examples;
  std::vector<TokenIds> sources;
  for (const int64_t index : batch) sources.push_back(examples.emplace_back(&examples_[index])->source);
  std::vector<RowResult> results(batch.size());
  if (engine_.plan().has(Phase::encode)) {
    engine_.workspace().set_sources(sources);
    engine_.run(Phase::encode, [&](const Pass& pass) { engine_.model().encode(pass); });
  }
  if (generator_) {
    auto generated = generator_->generate(batch, sizes_by_rank, hooks);
    for (size_t row = 0; row < batch.size(); ++row) results[row].sequences = std::move(generated[row]);
  }
  if (task_.dataset.has_loss) score(examples, results);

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

void Evaluator::score(std::span<const Example* const> batch, std::vector<RowResult>& results) {
  std::vector<TokenIds> inputs;
  std::vector<TokenIds> labels;
  for (const Example* example : batch) {
    inputs.push_back(example->inputs);
    labels.push_back(example->labels);
  }
  Workspace& workspace = engine_.workspace();
  workspace.set_targets(inputs, labels);
  engine_.run(Phase::score, [&](const Pass& pass) { engine_.model().score(pass); });

  const std::vector<LogitSummary> summaries = read_summaries(engine_.device(), workspace);
  auto next = summaries.begin();
  for (size_t row = 0; row < batch.size(); ++row) {
    RowResult& result = results[row];
    result.has_last_word = true;
    for (int64_t place = 0; place < std::ssize(labels[row]); ++place) {
      if (labels[row][place] == kIgnoredLabel) continue;
      const LogitSummary& summary = *next++;
      result.loss += label_loss(summary, task_);
      const bool in_last_word = place >= batch[row]->last_word_start && place < batch[row]->last_word_end;
      if (in_last_word && summary.label_logit < summary.maximum) result.has_last_word = false;
    }
  }
}

std::vector<Array> Evaluator::compute_logits(const Batch& batch, const PreprocessLogits& preprocess) {
  std::vector<TokenIds> inputs;
  for (const int64_t index : batch) inputs.push_back(examples_[index].all_inputs);
  const AllLogits logits(engine_, inputs);
  std::vector<Array> rows;
  int64_t first = 0;
  for (const int64_t index : batch) {
    const int64_t length = std::ssize(examples_[index].all_inputs);
    Array row{{1, length, logits.values.cols}, engine_.device().read<float>(logits.values.slice_rows(first, length))};
    rows.push_back(preprocess ? preprocess(std::move(row), labels_of(task_, examples_[index])) : std::move(row));
    first += length;
  }
  return rows;
}

// A row at a time, and each is freed once it is packed, so that only one for each rank is ever held twice.
void Evaluator::share_logits(std::span<const Batch> round, std::vector<Array> mine, std::vector<Array>& all) {
  for (size_t row = 0; row < round.front().size(); ++row) {
    std::string packed = row < mine.size() ? pack(std::exchange(mine[row], {})) : "";
    const std::vector<std::string> parts = world_.all_gather(std::exchange(packed, {}));
    for (size_t rank = 0; rank < round.size(); ++rank) {
      if (row < round[rank].size()) all[round[rank][row]] = unpack(parts[rank]);
    }
  }
}

void Evaluator::share(const Json& mine, std::vector<RowResult>& all) {
  std::string packed;
  Json::to_cbor(mine, packed);
  for (const std::string& part : world_.all_gather(packed)) put_rows(Json::from_cbor(part), all);
}

}  // namespace partita
