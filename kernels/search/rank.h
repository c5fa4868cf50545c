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

// More than gumbel_noise(bits), which is under -log(uniform), and far cheaper.
PARTITA_ON_DEVICE inline float noise_bound(uint64_t bits) {
#ifdef __CUDA_ARCH__
  float exponent = static_cast<float>(static_cast<uint32_t>(bits >> 32));
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
  return fminf(22.2F - 0.693147F * exponent, 46);
#else
  return 0.7F * static_cast<float>(std::countl_zero(bits) + 1);
#endif
}

// The largest cosine between the row's newest features and those of an earlier token.
template <typename Team>
PARTITA_ON_DEVICE float similarity_to_past(Team& team, const SearchOp& op, int64_t row) {
  const Features& features = op.features;
  const int32_t* slots = op.slots[row];
  const int newest = op.first_position(row) + op.rows[row].length;
  return team.max(newest, [&](int position) {
    float product = 0;
    float own_squares = 0;
    float other_squares = 0;
    for (int64_t i = 0; i < features.width; ++i) {
      const float own = value_at(features.values, features.dtype, slots[newest] * features.width + i);
      const float other = value_at(features.values, features.dtype, slots[position] * features.width + i);
      product += own * other;
      own_squares += own * own;
      other_squares += other * other;
    }
    return product / (sqrtf(own_squares) * sqrtf(other_squares));
  });
}

// kSamples is the rules' do_sample. A GPU fetches this code afresh in each step, so less of it takes less time.
template <bool kSamples, typename Team>
PARTITA_ON_DEVICE void rank_candidates(Team& team, const SearchOp& op, int64_t step_row) {
  const int64_t row = op.row_at(step_row);
  const SearchRow state = op.rows[row];
  if (state.state != RowState::running) return;
  float* logits = op.logits[step_row];
  Processors<Team> processors(team, op, row, logits);
  if (op.parts.constrains) {
    if (!processors.survey()) {
      team.once([&] { op.rows[row].state = RowState::not_finite; });
      return;
    }
    if (op.rules.strategy == Strategy::contrastive) {
      const float similarity = similarity_to_past(team, op, row);
      team.once([&] { op.rows[row].similarity = similarity; });
    }
    processors.constrain(/*is_last=*/op.parts.ranks && !kSamples);
  }
  if (!op.parts.ranks) return;
  if constexpr (kSamples) processors.warp();
  const Scores scores = processors.conclude();

  const float base = op.rules.strategy == Strategy::beam ? state.score : 0;
  const float shift = processors.shift();
  const uint64_t stream = random_bits(state.random_stream, state.length);
  const auto choose = [&](auto bound, auto key) {
    team.best(scores, bound, key, static_cast<int>(op.candidates.cols), [&](int place, int index) {
      const int32_t id = scores.id(index);
      const float score = scores.values[index];
      const RawLogits& raw = op.raw;
      op.candidates[row][place] = {
          key(index, score), base + (score - shift), id, static_cast<int32_t>(row),
          raw.summaries != nullptr ? raw.summaries[step_row].log_probability(raw.values[step_row][id] / raw.temperature)
                                   : 0};
    });
  };
  const auto plain = [&](int /*index*/, float score) { return score - shift + base; };
  if (!kSamples) return choose(plain, plain);
  const auto noisy = [&](int index, float score) {
    return score + base + gumbel_noise(random_bits(stream, scores.id(index)));
  };
  if (scores.ids != nullptr) return choose([](int /*index*/, float /*score*/) { return kInfinity; }, noisy);
  choose([&](int index, float score) { return score + base + noise_bound(random_bits(stream, index)); }, noisy);
}

}  // namespace partita::search
