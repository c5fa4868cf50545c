#include "model/scratch.h"

#include "model/layers/positions.h"

namespace partita {
namespace {

// Scoring holds at most this many logits at once, however long the batch, unless a decode step needs more.
constexpr int64_t kScoredLogits = int64_t{16} << 20;

int64_t most_tokens(const BatchLimits& limits) {
  return std::max({limits.source_tokens, limits.target_tokens, limits.step_tokens});
}

int64_t count_logits(const BatchLimits& limits, int64_t vocabulary) {
  const int64_t stride = logit_stride(vocabulary);
  return std::max(limits.decode_rows * stride, std::min(limits.target_tokens * stride, kScoredLogits));
}

// A band of a matmul's rows, or else the terms' factors in 16 bits, with the padding that a GPU's matmul gives them.
Tensor take_low_rank_sums(Arena& arena, const LowRankNeeds& needs, int64_t tokens) {
  constexpr int64_t kBandRows = 512;
  constexpr int64_t kMostPadding = 128;
  if (tokens == 0 || needs.outputs == 0) return {};
  const int64_t width = round_up(needs.outputs, 4);
  const int64_t factors = (tokens + width) * (needs.reduced + kMostPadding) / 2;
  return arena.take(DType::f32, std::max(std::min(tokens, kBandRows), ceil_div(factors, width)), width);
}

}  // namespace

Routing::Routing(Arena& arena, const ExpertNeeds& needs, DType dtype, int64_t tokens, int64_t hidden)
    : logits(arena.take(DType::f32, tokens, logit_stride(needs.count + needs.shared))),
      weights(arena.take(DType::f32, tokens, needs.chosen + needs.shared)),
      choices{needs.count, needs.chosen, arena.take(DType::i32, tokens * needs.chosen, 1),
              arena.take(DType::i32, tokens * needs.chosen, 1),
              arena.take(DType::i32, needs.count > 0 ? needs.count + 1 : 0, 1)},
      results(arena.take(dtype, tokens * needs.chosen, hidden)),
      shared_results(arena.take(dtype, tokens * needs.shared, hidden)) {}

Scratch::Scratch(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype,
                 const BatchLimits& capacity, bool trains)
    : routing(arena, needs.experts, dtype, most_tokens(capacity), trains ? 0 : spec.hidden),
      frequencies_(needs.frequencies()) {
  const int64_t tokens = most_tokens(capacity);
  const int64_t widest = std::max(spec.hidden, spec.embedding_width);
  if (spec.encoder) encoder_positions = take_position_table(arena, *spec.encoder, capacity.longest, spec.hidden);
  decoder_positions = take_position_table(arena, spec.decoder, capacity.longest, spec.hidden);
  frequencies = arena.take(DType::f32, 1, std::ssize(frequencies_));
  residual = arena.take(DType::f32, tokens, spec.hidden);
  selected = arena.take(DType::f32, spec.decoder.project_in || needs.sums() > 0 ? tokens : capacity.target_tokens,
                        std::max(widest, needs.sums()));
  normed = arena.take(dtype, needs.norms() * tokens, widest).reshaped(needs.norms() * tokens, spec.hidden);
  source_features = arena.take(dtype, capacity.source_tokens, spec.embedding_width);
  features = arena.take(
      dtype, std::max(capacity.target_tokens, capacity.caches_features ? capacity.step_tokens : capacity.decode_rows),
      spec.embedding_width);
  const int64_t chunk = std::max(std::min(tokens, kChunkTokens), capacity.step_tokens);
  projected = arena.take(dtype, 1, needs.projected(tokens, chunk));
  mixed = arena.take(dtype, 1, needs.mixed(tokens, chunk));
  logits = arena.take(DType::f32, 1, trains ? 0 : count_logits(capacity, spec.vocabulary));
  reduced = arena.take(dtype, tokens, needs.low_rank.reduced);
  low_rank_sums = take_low_rank_sums(arena, needs.low_rank, tokens);
  whole_rows = arena.take(dtype, capacity.unshared_tokens, 2 * needs.self_attention.heads.key_width());
}

void Scratch::fill_positions(Device& device, const ModelSpec& spec) const {
  if (spec.encoder) fill_position_table(device, *spec.encoder, encoder_positions);
  fill_position_table(device, spec.decoder, decoder_positions);
  device.write(frequencies, frequencies_);
}

}  // namespace partita
