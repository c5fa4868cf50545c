#pragma once

#include <cstdint>

#include "core/dtype.h"

// One step of a search, from logits to the next inputs. All pointers are to device memory.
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
  constexpr bool contains(int32_t id) const {
    for (int i = 0; i < count; ++i) {
      if (ids[i] == id) return true;
    }
    return false;
  }
};

struct IdLists {
  const int32_t* ids = nullptr;
  const int32_t* offsets = nullptr;
  int count = 0;

  constexpr IdList operator[](int index) const { return {ids + offsets[index], offsets[index + 1] - offsets[index]}; }
};

// In `single`, each row goes its own way. In the others, the rows of a prompt are one search.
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

  bool operator==(const SearchRules&) const = default;
};

struct SearchLists {
  IdList end_tokens;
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
  int32_t prompt_start = 0;
  int32_t prompt_length = 0;
  uint64_t random_stream = 0;
  float score = 0;       // a beam's log-probability, or that of a contrastive row's last token
  float similarity = 0;  // of that token to the likest one before it
};

struct Candidate {
  float key = 0;  // what it is ranked by: its score, plus noise when sampling
  float score = 0;
  int32_t token = 0;
  int32_t row = 0;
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

// What the head reads, for contrastive search.
struct Features {
  DType dtype = DType::f32;
  int64_t width = 0;
  const void* of_prompts = nullptr;  // beside the prompts
  const void* of_step = nullptr;     // by row
  Table<float> of_history;           // by prompt: `width` values for each token that was fed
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
  int64_t row_count = 0;
  Table<float> logits;  // left as the rules make them
  Features features;

  const int32_t* prompts = nullptr;
  // There is no encoder: each of `prompts` lacks its last token, and its rows' histories go on from it.
  bool continues_prompts = false;
  const int32_t* out_of_time = nullptr;

  SearchRow* rows = nullptr;
  Table<int32_t> history;  // the first input, then the generated tokens
  Table<int32_t> owners;   // as in DecodeAttentionOp
  int32_t* tokens = nullptr;
  int32_t* positions = nullptr;

  Hypothesis* hypotheses = nullptr;  // by row, in no order within a prompt
  Table<int32_t> hypothesis_tokens;

  Table<Candidate> candidates;  // by row, the best first
  Table<Candidate> merged;      // by prompt
  Candidate* chosen = nullptr;  // by row
  Table<float> scratch;         // by row, as long as a whole sequence

  SearchParts parts;

  constexpr int rows_of_a_search() const { return rules.strategy == Strategy::single ? 1 : rules.width; }
};

}  // namespace partita
