#include "model/tape.h"

#include <algorithm>

#include "core/random.h"
#include "model/model.h"

namespace partita {
namespace {

constexpr int64_t kTileLogits = int64_t{64} << 20;

}  // namespace

Tape::Tape(Arena& arena, Arena& host, const Model& model, DType dtype, const BatchLimits& capacity,
           const TapePlan& plan) {
  const ModelSpec& spec = model.spec();
  TapeScope sources{arena, dtype, capacity.sequences, capacity.source_tokens};
  TapeScope targets{arena, dtype, capacity.sequences, capacity.target_tokens};
  if (model.encoder()) encoder = model.encoder()->take_saved(sources, host, plan);
  decoder = model.decoder().take_saved(targets, host, plan.after(static_cast<int>(encoder.blocks.size())));

  const int64_t tokens = std::max(capacity.source_tokens, capacity.target_tokens);
  const int64_t widest = std::max(spec.hidden, spec.embedding_width);
  scratch.residual = arena.take(DType::f32, tokens, spec.hidden);
  scratch.output = arena.take(dtype, tokens, widest);
  scratch.normed = arena.take(DType::f32, model.buffer_needs().norms() * tokens, widest);
  scratch.source_features = sources.take(DType::f32, spec.hidden);
  scratch.source_memory = sources.take(dtype, targets.source_memory_width);
  const int64_t least_logits =
      std::min(capacity.target_tokens, model.head().gradient_rows(dtype)) * model.head().widest_range();
  scratch.logits = arena.take(
      dtype, 1, std::max(least_logits, std::min(capacity.target_tokens * spec.vocabulary, plan.kept_logits)));
  scratch.logit_shifts =
      arena.take(DType::f32, 1, model.head().shifts_for(scratch.logits.cols, capacity.target_tokens));
  scratch.logit_tile = arena.take(
      DType::f32, 1, std::min(capacity.target_tokens * logit_stride(model.head().widest_range()), kTileLogits));
  scratch.attention = arena.take(DType::f32, 1, std::max(sources.attention_scratch, targets.attention_scratch));
  scratch.whole_rows =
      arena.take(dtype, capacity.unshared_tokens, 2 * model.buffer_needs().self_attention.heads.key_width());
  const LowRankNeeds& low_rank = model.buffer_needs().low_rank;
  scratch.low_rank = {
      arena.take(dtype, low_rank.saved, tokens),
      arena.take(dtype, 1, std::max(tokens * low_rank.wide, std::min(tokens, kChunkTokens) * low_rank.wide_in_chunks)),
      {encoder.dropout_keys, decoder.dropout_keys, decoder.output_keys}};
  const ExpertNeeds& experts = model.buffer_needs().experts;
  scratch.expert_loads =
      arena.take(DType::f32, experts.layers, experts.count * int64_t{sizeof(ExpertLoad) / sizeof(float)});
  scratch.load_weights = arena.take(DType::f32, 1, experts.count);
  label_weights = targets.take(DType::f32, sizeof(LabelWeight) / sizeof(float));
}

void Tape::set_dropout_keys(Device& device, std::span<const uint64_t> streams, std::span<const TokenIds> sources,
                            std::span<const TokenIds> labels) const {
  std::vector<int32_t> source_keys;
  std::vector<int32_t> target_keys;
  std::vector<int32_t> label_keys;
  for (size_t row = 0; row < streams.size(); ++row) {
    const auto key = [&](uint64_t stack, size_t position) {
      return static_cast<int32_t>(random_bits(random_bits(streams[row], stack), position));
    };
    for (size_t position = 0; position < sources[row].size(); ++position) source_keys.push_back(key(0, position));
    for (size_t position = 0; position < labels[row].size(); ++position) {
      target_keys.push_back(key(1, position));
      if (labels[row][position] != kIgnoredLabel) label_keys.push_back(target_keys.back());
    }
  }
  device.write(encoder.dropout_keys, source_keys);
  device.write(decoder.dropout_keys, target_keys);
  device.write(decoder.output_keys, label_keys);
}

}  // namespace partita
