#pragma once

#include "kernels/search/search_op.h"

namespace partita::search {

// The tokens that a row's rules look at: what transformers calls its input_ids.
struct Sequence {
  IdList prefix;
  IdList rest;

  constexpr int size() const { return prefix.count + rest.count; }
  constexpr int32_t operator[](int index) const {
    return index < prefix.count ? prefix[index] : rest[index - prefix.count];
  }

  // Whether it ends with `count` tokens of `other`, from `first` on.
  template <typename Tokens>
  constexpr bool ends_with(const Tokens& other, int first, int count) const {
    if (count > size()) return false;
    for (int i = 0; i < count; ++i) {
      if ((*this)[size() - count + i] != other[first + i]) return false;
    }
    return true;
  }
};

constexpr Sequence sequence_of(const SearchOp& op, int64_t row) {
  return {{op.prompts[row / op.rules.rows_of_a_search()], op.first_position(row)},
          {op.history.tokens[row], op.rows[row].length + 1}};
}

// The encoder's input, or the whole prompt.
constexpr Sequence prompt_of(const SearchOp& op, int64_t row) {
  return {{op.prompts[row / op.rules.rows_of_a_search()], op.rows[row].prompt_length},
          {op.history.tokens[row], op.continues_prompts ? 1 : 0}};
}

// Whether the text of `before` and then `last` holds `stop`, ending inside `last`.
constexpr bool completes(const IdLists& bytes_of, const Sequence& before, int32_t last, const IdList& stop) {
  for (int end = bytes_of[last].count; end > 0; --end) {
    IdList bytes{bytes_of[last].ids, end};
    int earlier = before.size();
    int left = stop.count;
    while (left > 0) {
      while (bytes.count == 0 && earlier > 0) bytes = bytes_of[before[--earlier]];
      if (bytes.count == 0 || bytes[--bytes.count] != stop[left - 1]) break;
      --left;
    }
    if (left == 0) return true;
  }
  return false;
}

// The state of a candidate's row once `token` follows `before` as its `length`th generated token.
constexpr RowState outcome_of(const SearchOp& op, const Candidate& candidate, const Sequence& before, int32_t token,
                              int length) {
  if (op.lists.end_tokens.contains(token)) return RowState::ended;
  if (candidate.outcome == RowState::stopped) return RowState::stopped;
  for (int i = 0; i < op.lists.stop_strings.count; ++i) {
    if (completes(op.lists.token_bytes, before, token, op.lists.stop_strings[i])) return RowState::stopped;
  }
  if (length >= op.rows[candidate.row].max_length) return RowState::full;
  return op.rows[candidate.row].is_out_of_time != 0 ? RowState::timed_out : RowState::running;
}

}  // namespace partita::search
