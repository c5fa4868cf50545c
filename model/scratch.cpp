#include "model/scratch.h"

#include "model/layers/positions.h"

namespace partita {
namespace {

// Scoring holds at most this many logits at once, however long the batch, unless a decode step needs more.
constexpr int64_t kScoredLogits = int64_t{16} << 20;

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

Scratch::Scratch(Arena& arena, const ModelSpec& spec, const BufferNeeds& needs, DType dtype,
                 const BatchLimits& capacity, bool trains) {
  const int64_t tokens = std::max({capacity.source_tokens, capacity.target_tokens, capacity.step_tokens});
  const int64_t widest = std::max(spec.hidden, spec.embedding_width);
  if (spec.encoder) encoder_positions = take_position_table(arena, *spec.encoder, capacity.longest);
  decoder_positions = take_position_table(arena, spec.decoder, capacity.longest);
  residual = arena.take(DType::f32, tokens, spec.hidden);
  selected = arena.take(DType::f32, spec.decoder.project_in ? tokens : capacity.target_tokens, widest);
  normed = arena.take(dtype, needs.norms() * tokens, widest).reshaped(needs.norms() * tokens, spec.hidden);
  source_features = arena.take(dtype, capacity.source_tokens, spec.embedding_width);
  features = arena.take(
      dtype, std::max(capacity.target_tokens, capacity.caches_features ? capacity.step_tokens : capacity.decode_rows),
      spec.embedding_width);
  projected = arena.take(dtype, tokens, needs.projected());
  mixed = arena.take(dtype, tokens, needs.mixed());
  logits = arena.take(DType::f32, 1, trains ? 0 : count_logits(capacity, spec.vocabulary));
  reduced = arena.take(dtype, tokens, needs.low_rank.reduced);
  low_rank_sums = take_low_rank_sums(arena, needs.low_rank, tokens);
  whole_rows = arena.take(dtype, capacity.unshared_tokens, 2 * needs.self_attention.heads.key_width());
}

void Scratch::fill_positions(Device& device, const ModelSpec& spec) const {
  if (spec.encoder) fill_position_table(device, *spec.encoder, encoder_positions);
  fill_position_table(device, spec.decoder, decoder_positions);
}

}  // namespace partita
