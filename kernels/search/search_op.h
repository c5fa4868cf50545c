#pragma once

#include <cstdint>

#include "kernels/ops.h"

// One step of some searches, from logits to their next tokens. A search has one row, or one for each beam. Its state
// stays in one place while it lasts, and the step names the searches that take part. All pointers are to device memory.
namespace partita {

template <typename T>
struct Table {
  T* data = nullptr;
  int64_t cols = 0;

  constexpr T* operator[](int64_t row) const { return data + row * cols; }
};

struct IdList {
  const int32_t* ids = nullptr;
  int count = 0;

  constexpr int32_t operator[](int index) const { return ids[index]; }
  // For a list in rising order.
  constexpr bool contains(int32_t id) const {
    int first = 0;
    for (int left = count; left > 1; left -= left / 2) first += ids[first + left / 2] <= id ? left / 2 : 0;
    return count > 0 && ids[first] == id;
  }
};

struct IdLists {
  const int32_t* ids = nullptr;
  const int32_t* offsets = nullptr;
  int count = 0;

  constexpr IdList operator[](int index) const { return {ids + offsets[index], offsets[index + 1] - offsets[index]}; }
};

// In `single`, each sample of a prompt is a search of its own. In the others, the rows of a prompt are one search.
enum class Strategy { single, beam, contrastive };

enum class EarlyStopping { heuristic, when_full, never };

// GenerationConfig's values, under its names where they apply as they are.
struct SearchRules {
  Strategy strategy = Strategy::single;
  int width = 1;  // rows for each prompt
  bool do_sample = false;
  bool renormalize_logits = false;

  float repetition_penalty = 1;
  int no_repeat_ngram_size = 0;
  int encoder_no_repeat_ngram_size = 0;
  int32_t forced_bos_token_id = -1;

  float temperature = 1;
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float typical_p = 1;
  float epsilon_cutoff = 0;
  float eta_cutoff = 0;

  double length_penalty = 1;
  EarlyStopping early_stopping = EarlyStopping::heuristic;
  float penalty_alpha = 0;

  constexpr int rows_of_a_search() const { return strategy == Strategy::single ? 1 : width; }
  bool operator==(const SearchRules&) const = default;
};

struct SearchLists {
  IdList end_tokens;  // in rising order, as is the next
  IdList forced_end_tokens;
  IdList suppressed;
  IdList suppressed_first;
  IdLists bad_words;
  IdLists stop_strings;  // as bytes
  IdLists token_bytes;   // by id; needed only with stop strings
};

enum class RowState : int32_t { running = 0, ended, full, stopped, timed_out, not_finite };

struct SearchRow {
  RowState state = RowState::running;
  int32_t length = 0;  // tokens generated
  int32_t min_length = 0;
  int32_t max_length = 0;
  int32_t prompt_length = 0;
  int32_t is_out_of_time = 0;  // the next step is then its last
  uint64_t random_stream = 0;
  float score = 0;       // a beam's log-probability, or that of a contrastive row's last token
  float similarity = 0;  // of that token to the likest one before it
};

struct Candidate {
  float key = 0;  // what it is ranked by: its score, plus noise when sampling
  float score = 0;
  int32_t token = 0;
  int32_t row = 0;
  float log_probability = 0;
  RowState outcome = RowState::running;  // between a step's parts, the host may make it `stopped`
};

// As transformers marks a beam that must not be chosen.
constexpr float kHopeless = -1e9F;

// A finished beam.
struct Hypothesis {
  float score = kHopeless;
  int32_t length = 0;
  RowState state = RowState::running;  // while this place is empty
};

// For contrastive search: what the LM head reads for each token, by its slot in the KV cache.
struct Features {
  DType dtype = DType::f32;
  int64_t width = 0;
  const void* values = nullptr;
};

// What gives tokens their log-probabilities, by the step's row. It is null if they are not wanted.
struct RawLogits {
  Table<float> values;  // before any rule
  const LogitSummary* summaries = nullptr;
  float temperature = 1;
};

// Rows of tokens, and if they are wanted, the log-probability of each.
struct TokenTable {
  Table<int32_t> tokens;
  Table<float> log_probabilities;

  constexpr float log_probability(int64_t row, int place) const {
    return log_probabilities.cols > 0 ? log_probabilities[row][place] : 0;
  }
  constexpr void set(int64_t row, int place, int32_t token, float log_probability) const {
    tokens[row][place] = token;
    if (log_probabilities.cols > 0) log_probabilities[row][place] = log_probability;
  }
};

// The parts of a step, in order. A caller who steers the search runs them apart, and acts between them.
struct SearchParts {
  bool constrains = true;  // penalties and bans
  bool ranks = true;       // sampling's warpers, and each row's candidates
  bool advances = true;

  bool operator==(const SearchParts&) const = default;
};

struct SearchOp {
  SearchRules rules;
  SearchLists lists;
  int vocabulary = 0;
  // There is no encoder: each of `prompts` lacks its last token, and its rows' histories go on from it.
  bool continues_prompts = false;
  SearchParts parts;

  // The step's rows are those of its searches in turn.
  int64_t search_count = 0;
  const int32_t* searches = nullptr;
  Table<float> logits;  // by the step's row; the rules write over them
  RawLogits raw;

  // By search.
  Table<int32_t> prompts;
  Table<Candidate> merged;

  // By row. Search s has the rows from s * rules.rows_of_a_search().
  SearchRow* rows = nullptr;
  TokenTable history;           // the first input, and then the generated tokens
  Table<int32_t> slots;         // the KV cache's table, in which a beam takes over the past of another
  Table<int32_t> window_slots;  // the same for its windowed layers, or without columns
  Features features;
  Hypothesis* hypotheses = nullptr;  // in no order within a search
  TokenTable hypothesis_tokens;      // laid out as `history`
  Table<Candidate> candidates;       // the best first
  Candidate* chosen = nullptr;
  Table<float> scratch;  // as long as a whole sequence

  constexpr int64_t step_rows() const { return search_count * rules.rows_of_a_search(); }
  constexpr int64_t row_at(int64_t step_row) const {
    const int width = rules.rows_of_a_search();
    return int64_t{searches[step_row / width]} * width + step_row % width;
  }
  // The position of the row's first input.
  constexpr int first_position(int64_t row) const { return continues_prompts ? rows[row].prompt_length : 0; }
};

}  // namespace partita
