#pragma once

#include "core/random.h"
#include "kernels/search/processors.h"

// The first half of a step: one row's logits become its candidates.
namespace partita::search {

// The largest of scores plus this noise is a sample of their softmax, and the next largest are further samples
// without replacement.
PARTITA_ON_DEVICE inline float gumbel_noise(uint64_t bits) {
  const float uniform = fminf((static_cast<float>(bits) + 0.5F) * 0x1p-64F, 1 - 0x1p-24F);
  return -logf(-log1pf(-uniform));
}

// The largest cosine between the row's newest features and those of an earlier token.
template <typename Team>
PARTITA_ON_DEVICE float similarity_to_past(Team& team, const SearchOp& op, int64_t row) {
  const Features& features = op.features;
  const SearchRow& state = op.rows[row];
  const int prefix = sequence_of(op, row).prefix.count;
  const float* history = features.of_history[row / op.rules.width];
  return team.max(prefix + state.length, [&](int position) {
    float product = 0;
    float own_squares = 0;
    float other_squares = 0;
    for (int64_t i = 0; i < features.width; ++i) {
      const float own = value_at(features.of_step, features.dtype, row * features.width + i);
      const float other = position < prefix ? value_at(features.of_prompts, features.dtype,
                                                       (state.prompt_start + position) * features.width + i)
                                            : history[(position - prefix) * features.width + i];
      product += own * other;
      own_squares += own * own;
      other_squares += other * other;
    }
    return product / (sqrtf(own_squares) * sqrtf(other_squares));
  });
}

template <typename Team>
PARTITA_ON_DEVICE void rank_candidates(Team& team, const SearchOp& op, int64_t row) {
  const SearchRow state = op.rows[row];
  if (state.state != RowState::running) return;
  const float* scores = op.logits[row];
  const int vocabulary = static_cast<int>(op.logits.cols);
  Processors<Team> processors(team, op, row);
  if (op.parts.constrains) {
    if (team.max(vocabulary, [&](int id) { return fabsf(scores[id]) < kInfinity ? 0.0F : 1.0F; }) > 0) {
      team.once([&] { op.rows[row].state = RowState::not_finite; });
      return;
    }
    if (op.rules.strategy == Strategy::contrastive) {
      const float similarity = similarity_to_past(team, op, row);
      team.once([&] { op.rows[row].similarity = similarity; });
    }
    processors.constrain();
  }
  if (!op.parts.ranks) return;
  processors.conclude();

  const float base = op.rules.strategy == Strategy::beam ? state.score : 0;
  const uint64_t stream = random_bits(state.random_stream, state.length);
  const auto key = [&](int id) {
    const float score = base + scores[id];
    return op.rules.do_sample && score > -kInfinity ? score + gumbel_noise(random_bits(stream, id)) : score;
  };
  team.best(vocabulary, key, static_cast<int>(op.candidates.cols), [&](int place, int id) {
    op.candidates[row][place] = {key(id), base + scores[id], id, static_cast<int32_t>(row)};
  });
}

}  // namespace partita::search
