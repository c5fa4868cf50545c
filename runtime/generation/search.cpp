#include "runtime/generation/search.h"

#include <algorithm>
#include <tuple>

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

  SearchOp build(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& limits) {
    const SearchRules& rules = settings.rules;
    const bool has_beams = rules.strategy == Strategy::beam;
    const bool contrasts = rules.strategy == Strategy::contrastive;
    const bool scores_tokens = settings.log_probability_temperature.has_value();
    const int64_t rows = limits.decode_rows;
    const int64_t searches = rows / rules.rows_of_a_search();
    const auto token_table = [&](int64_t count) {
      return TokenTable{table<int32_t>(count, limits.decode_steps + 1),
                        table<float>(count, scores_tokens ? limits.decode_steps + 1 : 0)};
    };
    // Enough that the beams can go on even if each one's likeliest tokens all end it.
    const int64_t beam_candidates = std::max<int64_t>(2, 1 + std::ssize(settings.end_tokens)) * rules.width;
    const int64_t candidates = std::min(spec.vocabulary, has_beams ? beam_candidates : contrasts ? rules.width : 1);
    return {
        .rules = rules,
        .lists = lists_of(settings),
        .vocabulary = static_cast<int>(spec.vocabulary),
        .continues_prompts = !spec.encoder,
        .searches = table<int32_t>(searches, 1).data,
        .raw = scores_tokens
                   ? RawLogits{table<float>(rows, logit_stride(spec.vocabulary)), table<LogitSummary>(rows, 1).data,
                               settings.log_probability_temperature.value()}
                   : RawLogits(),
        .prompts = table<int32_t>(searches, limits.longest),
        .merged = table<Candidate>(has_beams ? searches : 0, std::min(beam_candidates, rules.width * candidates)),
        .rows = table<SearchRow>(rows, 1).data,
        .history = token_table(rows),
        .hypotheses = table<Hypothesis>(rows, 1).data,
        .hypothesis_tokens = token_table(has_beams ? rows : 0),
        .candidates = table<Candidate>(rows, candidates),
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

  IdList sorted_list(TokenIds ids) {
    std::ranges::sort(ids);
    return list(ids);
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
    return {sorted_list(settings.end_tokens), sorted_list(settings.forced_end_tokens),
            list(settings.suppressed),        list(settings.suppressed_first),
            lists(settings.bad_words),        lists(settings.stop_strings),
            lists(settings.token_bytes)};
  }

  Arena& arena_;
  Device* device_;
};

}  // namespace

Search::Search(Device& device, GenerationSettings settings, const Model& model, const PassBuffers& buffers,
               const BatchLimits& capacity)
    : settings_(std::move(settings)), head_(model.head()), arena_(Arena::fitted(device, [&](Arena& arena) {
        op_ = Builder(arena, &device).build(settings_, model.spec(), capacity);
      })) {
  const KvCache& cache = buffers.cache;
  op_.logits = {buffers.scratch.logits.row<float>(), logit_stride(op_.vocabulary)};
  op_.slots = {cache.table.row<int32_t>(), cache.table.cols};
  op_.window_slots = {cache.window_table.row<int32_t>(), cache.window_table.cols};
  op_.features = {cache.features.dtype, cache.features.cols, cache.features.data};
}

int64_t Search::bytes_needed(const GenerationSettings& settings, const ModelSpec& spec, const BatchLimits& capacity) {
  Arena counter;
  Builder(counter, nullptr).build(settings, spec, capacity);
  return counter.used();
}

bool Search::serves(const GenerationSettings& settings) const {
  const auto shared = [](const GenerationSettings& all) {
    return std::tie(all.rules, all.returned, all.max_time, all.start_token, all.end_tokens, all.forced_end_tokens,
                    all.suppressed, all.suppressed_first, all.bad_words, all.stop_strings,
                    all.log_probability_temperature);
  };
  return shared(settings) == shared(settings_);
}

std::span<const int32_t> Search::prompt_of(const Example& example) const {
  return std::span(example.source).first(example.source.size() - (op_.continues_prompts ? 1 : 0));
}

void Search::start(Transfers& transfers, int32_t place, const Example& example, int sample) const {
  const std::span<const int32_t> prompt = prompt_of(example);
  std::ranges::copy(prompt, transfers.write(op_.prompts[place], std::ssize(prompt)).begin());
  const int width = op_.rules.rows_of_a_search();
  const std::span<SearchRow> rows = transfers.write(op_.rows + first_row(place), width);
  for (int offset = 0; offset < width; ++offset) {
    // Beams start alike, so only the first may have successors.
    rows[offset] = {.min_length = static_cast<int32_t>(example.min_new_tokens),
                    .max_length = static_cast<int32_t>(example.max_new_tokens),
                    .prompt_length = static_cast<int32_t>(prompt.size()),
                    .random_stream = random_bits(example.random_stream, sample + offset),
                    .score = offset == 0 ? 0 : kHopeless};
    transfers.write(op_.history.tokens[first_row(place) + offset], 1).front() = first_input(example);
  }
  if (op_.rules.strategy == Strategy::beam)
    transfers.write(op_.hypotheses + first_row(place), std::vector<Hypothesis>(width));
}

void Search::run_out_of_time(Transfers& transfers, int32_t place) const {
  for (int64_t row = first_row(place); row < first_row(place + 1); ++row)
    transfers.write(&op_.rows[row].is_out_of_time, 1).front() = 1;
}

void Search::choose(Transfers& transfers, const std::vector<int32_t>& places) {
  op_.search_count = std::ssize(places);
  transfers.write(const_cast<int32_t*>(op_.searches), places);
}

void Search::step(Kernels& kernels, const SearchParts& parts) const {
  if (const RawLogits& raw = op_.raw; parts.constrains && raw.summaries != nullptr) {
    const int64_t rows = op_.step_rows();
    const auto rows_of = [&](const Table<float>& table) {
      return Tensor::dense(table.data, DType::f32, rows, table.cols);
    };
    head_.summarize(kernels, rows_of(op_.logits), raw.temperature,
                    Tensor::dense(const_cast<LogitSummary*>(raw.summaries), DType::f32, rows, kWords<LogitSummary>));
    kernels.copy(rows_of(op_.logits), rows_of(raw.values));
  }
  SearchOp op = op_;
  op.parts = parts;
  kernels.search(op);
}

const Search::Progress& Search::read_progress(Transfers& transfers, int32_t place) const {
  static_assert(offsetof(SearchRow, length) == offsetof(Progress, length));
  return transfers.read(reinterpret_cast<const Progress*>(op_.rows + first_row(place)), 1).front();
}

Search::Fetched Search::fetch(Transfers& transfers, int32_t place, const Progress& progress) const {
  const bool has_beams = op_.rules.strategy == Strategy::beam;
  const TokenTable& table = has_beams ? op_.hypothesis_tokens : op_.history;
  const int64_t first = first_row(place);
  const int rows = has_beams ? op_.rules.width : 1;
  // A beam's last token joins its hypothesis alone.
  const int64_t length = std::min<int64_t>(progress.length + (has_beams ? 1 : 0), table.tokens.cols - 1);
  Fetched fetched{progress.state, transfers.read(op_.hypotheses + first, has_beams ? rows : 0)};
  for (int64_t row = first; row < first + rows; ++row) {
    fetched.tokens.push_back(transfers.read(table.tokens[row] + 1, length));
    if (table.log_probabilities.cols > 0)
      fetched.log_probabilities.push_back(transfers.read(table.log_probabilities[row] + 1, length));
  }
  return fetched;
}

std::vector<Generated> Search::results_of(const Fetched& fetched) const {
  std::vector<Generated> results;
  for (size_t row = 0; row < fetched.tokens.size(); ++row) {
    const Hypothesis found = fetched.hypotheses.empty()
                                 ? Hypothesis{0, static_cast<int32_t>(fetched.tokens[row].size()), fetched.state}
                                 : fetched.hypotheses[row];
    const auto start_of = [&]<typename T>(std::span<const T> all) {
      return std::vector<T>(all.begin(), all.begin() + found.length);
    };
    results.push_back(
        {start_of(fetched.tokens[row]), fetched.state == RowState::not_finite ? fetched.state : found.state,
         found.score,
         fetched.log_probabilities.empty() ? std::vector<float>() : start_of(fetched.log_probabilities[row])});
  }
  std::ranges::stable_sort(results, std::greater<>(), &Generated::score);
  results.resize(std::min<size_t>(results.size(), settings_.returned));
  return results;
}

}  // namespace partita
