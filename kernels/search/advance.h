#pragma once

#include "kernels/search/sequence.h"
#include "kernels/search/team.h"

// The second half of a step: one search takes its next tokens from its rows' candidates. Further steps change nothing
// of a search that has stopped.
namespace partita::search {

constexpr void append(const SearchOp& op, int64_t row, const Candidate& candidate, RowState outcome) {
  SearchRow& state = op.rows[row];
  op.history.set(row, ++state.length, candidate.token, candidate.log_probability);
  state.state = outcome;
}

constexpr RowState outcome_of(const SearchOp& op, const Candidate& candidate) {
  return outcome_of(op, candidate, sequence_of(op, candidate.row), candidate.token, op.rows[candidate.row].length + 1);
}

constexpr void stop(const SearchOp& op, int64_t first, RowState state) {
  for (int64_t row = first; row < first + op.rules.width; ++row) op.rows[row].state = state;
}

// Each row becomes its chosen candidate: that row's past, and then the token. No key or value is moved.
template <typename Team>
PARTITA_ON_DEVICE void follow_chosen(Team& team, const SearchOp& op, int64_t first) {
  struct Place {
    int32_t token;
    float log_probability;
    int32_t slot;
    int32_t window_slot;
  };
  const int first_position = op.first_position(first);
  const bool has_windows = op.window_slots.cols > 0;
  team.rewrite_columns(
      op.rules.width, op.rows[first].length + 1,
      [&](int offset, int place) {
        const int64_t row = op.chosen[first + offset].row;
        return Place{op.history.tokens[row][place], op.history.log_probability(row, place),
                     op.slots[row][first_position + place],
                     has_windows ? op.window_slots[row][first_position + place] : 0};
      },
      [&](int offset, int place, const Place& taken) {
        const int64_t row = first + offset;
        op.history.set(row, place, taken.token, taken.log_probability);
        op.slots[row][first_position + place] = taken.slot;
        if (has_windows) op.window_slots[row][first_position + place] = taken.window_slot;
      });
  team.each(op.rules.width, [&](int offset) {
    op.rows[first + offset].score = op.chosen[first + offset].score;
    append(op, first + offset, op.chosen[first + offset], RowState::running);
  });
}

// Beam search

PARTITA_ON_DEVICE inline float length_penalized(const SearchOp& op, float score, int length) {
  return score / static_cast<float>(pow(static_cast<double>(length), op.rules.length_penalty));
}

constexpr int64_t worst_hypothesis(const SearchOp& op, int64_t first) {
  int64_t worst = first;
  for (int64_t row = first; row < first + op.rules.width; ++row) {
    if (op.hypotheses[row].score < op.hypotheses[worst].score) worst = row;
  }
  return worst;
}

PARTITA_ON_DEVICE inline void offer_hypothesis(const SearchOp& op, int64_t first, const Candidate& candidate) {
  const int length = op.rows[first].length + 1;
  const float score = length_penalized(op, candidate.score, length);
  const int64_t place = worst_hypothesis(op, first);
  if (score <= op.hypotheses[place].score) return;
  op.hypotheses[place] = {score, length, candidate.outcome};
  for (int i = 1; i < length; ++i) {
    op.hypothesis_tokens.set(place, i, op.history.tokens[candidate.row][i],
                             op.history.log_probability(candidate.row, i));
  }
  op.hypothesis_tokens.set(place, length, candidate.token, candidate.log_probability);
}

// The best of all rows' candidates, in order and with their outcomes. Each row's own are in order already, so a
// candidate's place is the number that come before it. Among equals, the earlier row is first.
template <typename Team>
PARTITA_ON_DEVICE void merge_candidates(Team& team, const SearchOp& op, int64_t first, Candidate* merged) {
  const int width = op.rules.width;
  const auto count = static_cast<int>(op.candidates.cols);
  team.each(width * count, [&](int i) {
    Candidate own = op.candidates[first + i / count][i % count];
    const uint64_t rank = rank_of(own.key, i / count);
    int place = i % count;
    for (int other = 0; other < width && place < op.merged.cols; ++other) {
      const Candidate* others = op.candidates[first + other];
      int low = 0;
      for (int high = other == i / count ? 0 : count; low < high;) {
        const int middle = (low + high) / 2;
        rank_of(others[middle].key, other) > rank ? low = middle + 1 : high = middle;
      }
      place += low;
    }
    if (place >= op.merged.cols) return;
    own.outcome = outcome_of(op, own);
    merged[place] = own;
  });
}

PARTITA_ON_DEVICE inline void choose_beams(const SearchOp& op, int64_t first, Candidate* merged) {
  const SearchRules& rules = op.rules;
  bool any_goes_on = false;
  for (int64_t place = 0; place < op.merged.cols; ++place) {
    Candidate& candidate = merged[place];
    if (candidate.outcome == RowState::running) {
      any_goes_on = true;
    } else {
      if (place < rules.width) offer_hypothesis(op, first, candidate);
      candidate.score += kHopeless;
    }
  }
  for (int beam = 0; beam < rules.width; ++beam) {
    int64_t best = beam;
    for (int64_t place = beam; place < op.merged.cols; ++place) {
      if (merged[place].score > merged[best].score) best = place;
    }
    op.chosen[first + beam] = merged[best];
    merged[best] = merged[beam];
  }

  const SearchRow& state = op.rows[first];
  const bool longest_is_best = rules.early_stopping == EarlyStopping::never && rules.length_penalty > 0;
  const float hope =
      length_penalized(op, op.chosen[first].score, longest_is_best ? state.max_length : state.length + 1);
  const Hypothesis& worst = op.hypotheses[worst_hypothesis(op, first)];
  const bool has_enough = rules.early_stopping == EarlyStopping::when_full && worst.state != RowState::running;
  if (!any_goes_on || has_enough || hope <= worst.score) stop(op, first, RowState::ended);
}

// Contrastive search. Each row has tried one candidate for the last place; the winner's own candidates come next.

constexpr void choose_by_contrast(const SearchOp& op, int64_t first, int64_t winner) {
  const int length = op.rows[first].length;
  Sequence before = sequence_of(op, winner);
  --before.rest.count;
  const int32_t token = op.history.tokens[winner][length];
  const RowState outcome =
      length == 0 ? RowState::running : outcome_of(op, *op.candidates[winner], before, token, length);
  if (outcome != RowState::running) {
    op.history.set(first, length, token, op.history.log_probability(winner, length));
    stop(op, first, outcome);
  }
  for (int offset = 0; offset < op.rules.width; ++offset) op.chosen[first + offset] = op.candidates[winner][offset];
}

template <typename Team>
PARTITA_ON_DEVICE void advance_by_contrast(Team& team, const SearchOp& op, int64_t first) {
  const int length = op.rows[first].length;
  const float alpha = op.rules.penalty_alpha;
  int64_t winner = first;
  float best = -kInfinity;
  for (int64_t row = first; row < first + op.rules.width && length > 0; ++row) {
    const float merit = (1 - alpha) * expf(op.rows[row].score) - alpha * op.rows[row].similarity;
    if (merit <= best || op.rows[row].score == -kInfinity) continue;
    best = merit;
    winner = row;
  }
  team.once([&] { choose_by_contrast(op, first, winner); });
}

// For a search of one row.
constexpr void take_best(const SearchOp& op, int64_t row) {
  if (op.rows[row].state == RowState::running)
    append(op, row, *op.candidates[row], outcome_of(op, *op.candidates[row]));
}

template <typename Team>
PARTITA_ON_DEVICE void advance(Team& team, const SearchOp& op, int64_t place) {
  const int64_t first = op.row_at(place * op.rules.rows_of_a_search());
  const auto is_stopped = [&](int offset) { return op.rows[first + offset].state == RowState::running ? 0.0F : 1.0F; };
  if (op.rules.strategy == Strategy::single) return team.once([&] { take_best(op, first); });
  if (team.max(op.rules.width, is_stopped) > 0) {
    // One row that is not finite stops them all.
    const auto is_running = [&](int offset) { return 1 - is_stopped(offset); };
    if (team.max(op.rules.width, is_running) > 0) team.once([&] { stop(op, first, RowState::not_finite); });
    return;
  }
  if (op.rules.strategy == Strategy::beam) {
    Candidate* merged = op.merged[first / op.rules.width];
    merge_candidates(team, op, first, merged);
    team.once([&] { choose_beams(op, first, merged); });
  } else {
    advance_by_contrast(team, op, first);
  }
  if (team.max(1, is_stopped) == 0) follow_chosen(team, op, first);
}

}  // namespace partita::search
