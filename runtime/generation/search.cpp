#include "runtime/generation/search.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "core/random.h"

namespace partita {
namespace {

// A tensor holds any of the search's types as a row of 32-bit words.
template <typename T>
constexpr int64_t kWords = sizeof(T) / size_of(DType::i32);

bool is_running(const SearchRow& row) { return row.state == RowState::running; }

// Lays out a search's memory. With a device, it also fills in the lists.
class Builder {
 public:
  Builder(Arena& arena, Device* device) : arena_(arena), device_(device) {}

  SearchOp build(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& limits) {
    const SearchRules& rules = settings.rules;
    const bool has_beams = rules.strategy == Strategy::beam;
    const bool contrasts = rules.strategy == Strategy::contrastive;
    const int64_t rows = limits.decode_rows;
    // Enough that the beams can go on even if each one's likeliest tokens all end it.
    const int64_t beam_candidates = std::max<int64_t>(2, 1 + std::ssize(settings.end_tokens)) * rules.width;
    const int64_t candidates = std::min(spec.vocabulary, has_beams ? beam_candidates : contrasts ? rules.width : 1);
    return {
        .rules = rules,
        .lists = lists_of(settings),
        .features = {.width = spec.embedding_width,
                     .of_history =
                         table<float>(contrasts ? limits.sequences : 0, limits.decode_steps * spec.embedding_width)},
        .continues_prompts = !spec.encoder,
        .out_of_time = table<int32_t>(1, 1).data,
        .rows = table<SearchRow>(rows, 1).data,
        .history = table<int32_t>(rows, limits.decode_steps + 1),
        .hypotheses = table<Hypothesis>(rows, 1).data,
        .hypothesis_tokens = table<int32_t>(has_beams ? rows : 0, limits.decode_steps),
        .candidates = table<Candidate>(rows, candidates),
        .merged =
            table<Candidate>(has_beams ? limits.sequences : 0, std::min(beam_candidates, rules.width * candidates)),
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

Search::Search(Device& device, GenerationSettings settings, const ModelSpec& spec, PassBuffers& buffers,
               const BatchLimits& capacity)
    : device_(device),
      buffers_(buffers),
      settings_(std::move(settings)),
      arena_(Arena::fitted(device,
                           [&](Arena& arena) { op_ = Builder(arena, &device).build(settings_, spec, capacity); })) {
  const auto& [batch, cache, scratch] = buffers;
  op_.logits = {scratch.logits.row<float>(), spec.vocabulary};
  op_.features.dtype = scratch.features.dtype;
  op_.features.of_prompts = scratch.prompt_features.data;
  op_.features.of_step = scratch.features.data;
  op_.prompts = batch.prompts.ids.row<int32_t>();
  op_.tokens = batch.decode_ids.row<int32_t>();
  op_.positions = batch.decode_positions.row<int32_t>();
  op_.owners = {cache.owners().row<int32_t>(), cache.owners().cols};
}

int64_t Search::bytes_needed(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& capacity) {
  Arena counter;
  Builder(counter, nullptr).build(settings, spec, capacity);
  return counter.used();
}

bool Search::serves(const GenerationSettings& settings) const {
  const auto shared = [](const GenerationSettings& all) {
    return std::tie(all.rules, all.returned, all.max_time, all.start_token, all.end_tokens, all.forced_end_tokens,
                    all.suppressed, all.suppressed_first, all.bad_words, all.stop_strings);
  };
  return shared(settings) == shared(settings_);
}

SearchOp Search::step(const SearchParts& parts) const {
  SearchOp op = op_;
  op.parts = parts;
  return op;
}

template <typename T>
std::vector<T> Search::picked(const Table<T>& table, int64_t rows, const std::vector<int64_t>& order) const {
  const std::vector<T> all = read(table.data, rows * table.cols);
  std::vector<T> values;
  for (const int64_t row : order) {
    values.insert(values.end(), all.begin() + row * table.cols, all.begin() + (row + 1) * table.cols);
  }
  return values;
}

template <typename T>
void Search::reorder(const Table<T>& table, int64_t rows, const std::vector<int64_t>& order) const {
  write(table.data, picked(table, rows, order));
}

void Search::start(std::span<const Example* const> batch) {
  const int width = op_.rules.width;
  buffers_.cache.start_decoding(device_, buffers_.batch.prompt_offsets(), width,
                                /*rows_swap=*/op_.rules.strategy != Strategy::single);
  op_.row_count = std::ssize(batch) * width;
  std::vector<SearchRow> rows;
  TokenIds tokens;
  TokenIds positions;
  TokenIds history(op_.row_count * op_.history.cols);
  TokenIds owners;
  int32_t prompt_start = 0;
  for (const Example* example : batch) {
    const auto prompt_length = static_cast<int32_t>(example->source.size()) - (op_.continues_prompts ? 1 : 0);
    for (int copy = 0; copy < width; ++copy) {
      tokens.push_back(op_.continues_prompts ? example->source.back() : settings_.start_token);
      positions.push_back(op_.continues_prompts ? prompt_length : 0);
      history[rows.size() * op_.history.cols] = tokens.back();
      owners.insert(owners.end(), op_.owners.cols, static_cast<int32_t>(rows.size()));
      // Beams start alike, so only the first may have successors.
      rows.push_back({.min_length = static_cast<int32_t>(example->min_new_tokens),
                      .max_length = static_cast<int32_t>(example->max_new_tokens),
                      .prompt_start = prompt_start,
                      .prompt_length = prompt_length,
                      .random_stream = random_bits(example->random_stream, copy),
                      .score = copy == 0 ? 0 : kHopeless});
    }
    prompt_start += prompt_length;
  }
  write(op_.rows, rows);
  write(op_.tokens, tokens);
  write(op_.positions, positions);
  write(op_.history.data, history);
  write(op_.owners.data, owners);
  write(op_.hypotheses, std::vector<Hypothesis>(rows.size()));
  write(op_.out_of_time, {0});
  batch_.assign(batch.begin(), batch.end());
  examples_.resize(batch.size());
  std::iota(examples_.begin(), examples_.end(), 0);
  results_.assign(batch.size(), {});
}

void Search::run_out_of_time() { write(op_.out_of_time, {1}); }

std::vector<int64_t> Search::running_places(const std::vector<SearchRow>& rows) const {
  std::vector<int64_t> places;
  for (int64_t place = 0; place < std::ssize(examples_); ++place) {
    const auto first = rows.begin() + place * op_.rules.width;
    if (std::any_of(first, first + op_.rules.width, is_running)) places.push_back(place);
  }
  return places;
}

int64_t Search::count_running() const { return std::ssize(running_places(read(op_.rows, op_.row_count))); }

std::vector<Search::RunningRow> Search::running_rows() const {
  const std::vector<SearchRow> rows = read(op_.rows, op_.row_count);
  const TokenIds history = read_table(op_.history);
  std::vector<RunningRow> running;
  for (int64_t row = 0; row < op_.row_count; ++row) {
    if (!is_running(rows[row])) continue;
    const int64_t example = examples_[row / op_.rules.width];
    TokenIds sequence = op_.continues_prompts ? batch_[example]->source : TokenIds{settings_.start_token};
    const auto first = history.begin() + row * op_.history.cols + 1;
    sequence.insert(sequence.end(), first, first + rows[row].length);
    running.push_back({row, example, rows[row].length, std::move(sequence)});
  }
  return running;
}

void Search::shrink(int64_t places) {
  collect_results();
  const std::vector<SearchRow> rows = read(op_.rows, op_.row_count);
  std::vector<int64_t> kept = running_places(rows);
  // A rank whose examples are all finished may still have to take steps with the others.
  if (kept.empty() && places > 0) kept = {0};
  move_rows(rows, kept, places);
  for (int64_t& place : kept) place = examples_[place];
  examples_ = std::move(kept);
  buffers_.cache.keep_prompts(device_, examples_, places);
}

// A step stores each row's key under the row's new number, where another row's earlier keys may lie. So every row,
// running or not, goes on from the position of a running one, past all the keys that are still read.
void Search::move_rows(const std::vector<SearchRow>& rows, std::vector<int64_t> order, int64_t places) {
  const int width = op_.rules.width;
  const int64_t kept = std::ssize(order);
  order.resize(places, kept > 0 ? order.front() : 0);
  std::vector<int64_t> states;
  std::vector<int64_t> inputs;
  std::vector<SearchRow> moved;
  for (int64_t place = 0; place < places; ++place) {
    const auto first = rows.begin() + order[place] * width;
    const auto running = std::find_if(first, first + width, is_running);
    for (auto row = first; row != first + width; ++row) {
      states.push_back(row - rows.begin());
      inputs.push_back((is_running(*row) || running == first + width ? row : running) - rows.begin());
      moved.push_back(*row);
      if (place >= kept) moved.back().state = RowState::ended;
    }
  }
  TokenIds owners = picked(op_.owners, op_.row_count, inputs);
  for (int64_t row = 0; row < std::ssize(inputs); ++row) {
    const int64_t stored = is_running(rows[inputs[row]]) ? rows[inputs[row]].length : 0;
    std::fill_n(owners.begin() + row * op_.owners.cols + stored, op_.owners.cols - stored, static_cast<int32_t>(row));
  }
  write(op_.owners.data, owners);
  write(op_.rows, moved);
  reorder<int32_t>({op_.tokens, 1}, op_.row_count, inputs);
  reorder<int32_t>({op_.positions, 1}, op_.row_count, inputs);
  reorder(op_.history, op_.row_count, states);
  if (op_.rules.strategy == Strategy::beam) {
    reorder<Hypothesis>({op_.hypotheses, 1}, op_.row_count, states);
    reorder(op_.hypothesis_tokens, op_.row_count, states);
  } else if (op_.rules.strategy == Strategy::contrastive) {
    reorder(op_.features.of_history, op_.row_count / width, order);
  }
  op_.row_count = places * width;
}

void Search::collect_results() {
  const std::vector<Generated> rows = op_.rules.strategy == Strategy::beam ? finished_beams() : finished_rows();
  for (int64_t place = 0; place < std::ssize(examples_); ++place) {
    const auto first = rows.begin() + place * op_.rules.width;
    results_[examples_[place]].assign(first, first + settings_.returned);
  }
}

std::vector<std::vector<Generated>> Search::take_results() {
  collect_results();
  return std::move(results_);
}

std::vector<Generated> Search::finished_rows() const {
  const TokenIds history = read_table(op_.history);
  std::vector<Generated> results;
  for (const SearchRow& row : read(op_.rows, op_.row_count)) {
    const auto first = history.begin() + std::ssize(results) * op_.history.cols + 1;
    results.push_back({{first, first + row.length}, row.state});
  }
  return results;
}

std::vector<Generated> Search::finished_beams() const {
  const std::vector<SearchRow> rows = read(op_.rows, op_.row_count);
  const TokenIds tokens = read_table(op_.hypothesis_tokens);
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
