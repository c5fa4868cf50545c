#include "runtime/search.h"

#include <algorithm>

#include "core/random.h"

namespace partita {
namespace {

// A tensor holds any of the search's types as a row of 32-bit words.
template <typename T>
constexpr int64_t kWords = sizeof(T) / size_of(DType::i32);

// Lays out a search's memory. With a device, it also fills in the lists.
class Builder {
 public:
  Builder(Arena& arena, Device* device) : arena_(arena), device_(device) {}

  SearchOp build(const Task& task, const BatchLimits& limits) {
    const GenerationSettings& settings = *task.generation;
    const ModelSpec& spec = task.model->spec();
    const SearchRules& rules = settings.rules;
    const bool has_beams = rules.strategy == Strategy::beam;
    const bool contrasts = rules.strategy == Strategy::contrastive;
    const int64_t rows = limits.step_rows();
    // Enough that the beams can go on even if each one's likeliest tokens all end it.
    const int64_t beam_candidates = std::max<int64_t>(2, 1 + std::ssize(settings.end_tokens)) * rules.width;
    const int64_t candidates = std::min(spec.vocabulary, has_beams ? beam_candidates : contrasts ? rules.width : 1);
    return {
        .rules = rules,
        .lists = lists_of(settings),
        .features = {.dtype = task.engine.dtype,
                     .width = spec.embedding_width,
                     .of_history = table<float>(contrasts ? limits.sources : 0, limits.steps * spec.embedding_width)},
        .sources_are_prompts = !spec.encoder,
        .out_of_time = table<int32_t>(1, 1).data,
        .rows = table<SearchRow>(rows, 1).data,
        .history = table<int32_t>(rows, limits.steps + 1),
        .hypotheses = table<Hypothesis>(rows, 1).data,
        .hypothesis_tokens = table<int32_t>(has_beams ? rows : 0, limits.steps),
        .candidates = table<Candidate>(rows, candidates),
        .merged = table<Candidate>(has_beams ? limits.sources : 0, std::min(beam_candidates, rules.width * candidates)),
        .chosen = table<Candidate>(rows, 1).data,
        .scratch = table<float>(rows, limits.longest + 1),
    };
  }

 private:
  template <typename T>
  Table<T> table(int64_t rows, int64_t cols) {
    return {arena_.take(DType::i32, rows * cols, kWords<T>).template row<T>(), cols};
  }

  IdList list(const TokenIds& ids) {
    const Tensor tensor = arena_.take(DType::i32, std::ssize(ids), 1);
    if (device_ != nullptr && tensor.data != nullptr) device_->write(tensor, ids);
    return {tensor.row<int32_t>(), static_cast<int>(ids.size())};
  }

  template <typename Run>
  IdLists lists(const std::vector<Run>& runs) {
    TokenIds ids;
    TokenIds offsets{0};
    for (const Run& run : runs) {
      ids.insert(ids.end(), run.begin(), run.end());
      offsets.push_back(static_cast<int32_t>(ids.size()));
    }
    return {list(ids).ids, list(offsets).ids, static_cast<int>(runs.size())};
  }

  SearchLists lists_of(const GenerationSettings& settings) {
    return {list(settings.end_tokens),       list(settings.forced_end_tokens), list(settings.suppressed),
            list(settings.suppressed_first), lists(settings.bad_words),        lists(settings.stop_strings),
            lists(settings.token_bytes)};
  }

  Arena& arena_;
  Device* device_;
};

}  // namespace

Search::Search(Device& device, const Task& task, const Workspace& workspace)
    : device_(device), settings_(*task.generation), arena_(Arena::fitted(device, [&](Arena& arena) {
        op_ = Builder(arena, &device).build(task, workspace.limits());
      })) {
  op_.logits = {workspace->logits.row<float>(), task.model->spec().vocabulary};
  op_.features.of_sources = workspace->source_features.data;
  op_.features.of_step = workspace->features.data;
  op_.sources = workspace->sources.ids.row<int32_t>();
  op_.owners = {workspace->step.owners.row<int32_t>(), workspace->step.owners.cols};
  op_.tokens = workspace->step.tokens.ids.row<int32_t>();
  op_.positions = workspace->step.tokens.positions.row<int32_t>();
}

int64_t Search::bytes_needed(const Task& task, const BatchLimits& limits) {
  Arena counter;
  Builder(counter, nullptr).build(task, limits);
  return counter.used();
}

template <typename T>
void Search::write(const T* target, const std::vector<T>& values) const {
  device_.write(Tensor::dense(const_cast<T*>(target), DType::i32, 0, 0), values);
}

template <typename T>
std::vector<T> Search::read(const T* source, int64_t count) const {
  return device_.read<T>(Tensor::dense(const_cast<T*>(source), DType::i32, count, kWords<T>));
}

void Search::start(std::span<const Example* const> batch) {
  const int width = op_.rules.width;
  op_.row_count = std::ssize(batch) * width;
  std::vector<SearchRow> rows;
  TokenIds tokens;
  TokenIds positions;
  TokenIds history(op_.row_count * op_.history.cols);
  int32_t source_start = 0;
  for (const Example* example : batch) {
    const auto source_length = static_cast<int32_t>(example->source.size()) - (op_.sources_are_prompts ? 1 : 0);
    for (int copy = 0; copy < width; ++copy) {
      tokens.push_back(op_.sources_are_prompts ? example->source.back() : settings_.start_token);
      positions.push_back(op_.sources_are_prompts ? source_length : 0);
      history[rows.size() * op_.history.cols] = tokens.back();
      // Beams start alike, so only the first may have successors.
      rows.push_back({.min_length = static_cast<int32_t>(example->min_new_tokens),
                      .max_length = static_cast<int32_t>(example->max_new_tokens),
                      .source_start = source_start,
                      .source_length = source_length,
                      .random_stream = random_bits(example->random_stream, copy),
                      .score = copy == 0 ? 0 : kHopeless});
    }
    source_start += source_length;
  }
  write(op_.rows, rows);
  write(op_.tokens, tokens);
  write(op_.positions, positions);
  write(op_.history.data, history);
  write(op_.hypotheses, std::vector<Hypothesis>(rows.size()));
  write(op_.out_of_time, {0});
}

void Search::run_out_of_time() { write(op_.out_of_time, {1}); }

bool Search::is_running() const {
  const std::vector<SearchRow> rows = read(op_.rows, op_.row_count);
  return std::any_of(rows.begin(), rows.end(), [](const SearchRow& row) { return row.state == RowState::running; });
}

std::vector<std::vector<Generated>> Search::results() const {
  const std::vector<Generated> rows = op_.rules.strategy == Strategy::beam ? finished_beams() : finished_rows();
  std::vector<std::vector<Generated>> results;
  for (auto first = rows.begin(); first != rows.end(); first += op_.rules.width) {
    results.emplace_back(first, first + settings_.returned);
  }
  return results;
}

std::vector<Generated> Search::finished_rows() const {
  const TokenIds history = read(op_.history.data, op_.row_count * op_.history.cols);
  std::vector<Generated> results;
  for (const SearchRow& row : read(op_.rows, op_.row_count)) {
    const auto first = history.begin() + std::ssize(results) * op_.history.cols + 1;
    results.push_back({{first, first + row.length}, row.state});
  }
  return results;
}

std::vector<Generated> Search::finished_beams() const {
  const std::vector<SearchRow> rows = read(op_.rows, op_.row_count);
  const TokenIds tokens = read(op_.hypothesis_tokens.data, op_.row_count * op_.hypothesis_tokens.cols);
  std::vector<Generated> results;
  for (const auto& [score, length, state] : read(op_.hypotheses, op_.row_count)) {
    const auto first = tokens.begin() + std::ssize(results) * op_.hypothesis_tokens.cols;
    const bool failed = rows[results.size()].state == RowState::not_finite;
    results.push_back({{first, first + length}, failed ? RowState::not_finite : state, score});
  }
  for (auto first = results.begin(); first != results.end(); first += op_.rules.width) {
    std::stable_sort(first, first + op_.rules.width, [](auto& left, auto& right) { return left.score > right.score; });
  }
  return results;
}

}  // namespace partita
