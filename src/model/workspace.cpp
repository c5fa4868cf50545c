#include "model/workspace.h"

#include <algorithm>

#include "model/positions.h"

namespace partita {
namespace {

// The loss holds at most this many logits at once, however long the batch.
constexpr int64_t kLossLogits = int64_t{4} << 20;

struct Widths {
  int64_t expanded = 0;
  int64_t mixed = 0;
  int64_t self_cache = 0;
  int64_t cross_cache = 0;
};

Widths widths_of(const StackSpec& stack) {
  Widths widths;
  const auto cover = [&](int64_t width, int products) {
    widths.expanded = std::max(widths.expanded, width * products);
    widths.mixed = std::max(widths.mixed, width);
  };
  for (const StageSpec& stage : stack.stages) {
    if (const auto* self = std::get_if<SelfAttentionSpec>(&stage.branch)) {
      cover(self->heads.width(), 3);
      widths.self_cache = 2 * self->heads.width();
    } else if (const auto* cross = std::get_if<CrossAttentionSpec>(&stage.branch)) {
      cover(cross->heads.width(), 1);
      widths.cross_cache = 2 * cross->heads.width();
    } else {
      const auto& mlp = std::get<MlpSpec>(stage.branch);
      cover(mlp.width, mlp.factor ? 2 : 1);
    }
  }
  return widths;
}

Workspace::Tensors take_tensors(Arena& arena, const ModelSpec& spec, DType dtype, const BatchLimits& limits) {
  const auto integers = [&](int64_t count) { return arena.take(DType::i32, count, 1); };
  const auto buckets = [&](const StackSpec& stack) { return integers(2 * int64_t{stack.positions.max_distance} + 1); };
  const Widths encoder = widths_of(spec.encoder);
  const Widths decoder = widths_of(spec.decoder);
  const int64_t rows = limits.rows;
  const int64_t tokens = std::max({limits.source_tokens, limits.label_tokens, rows});
  const int64_t loss_logits = std::min(limits.label_tokens * spec.vocabulary, kLossLogits);

  Workspace::Tensors tensors{
      .sources = {integers(limits.source_tokens).slice_rows(0, 0), {integers(rows + 1)}},
      .targets = {integers(limits.label_tokens).slice_rows(0, 0), {integers(rows + 1)}},
      .labels = integers(limits.label_tokens),
      .summaries = arena.take(DType::f32, limits.label_tokens, sizeof(LogitSummary) / sizeof(float)),
      .step = {integers(rows), integers(rows), integers(rows), integers(rows), integers(rows)},
      .encoder_buckets = buckets(spec.encoder),
      .decoder_buckets = buckets(spec.decoder),
      .residual = arena.take(DType::f32, tokens, spec.hidden),
      .normed = arena.take(dtype, tokens, spec.hidden),
      .encoded = arena.take(dtype, limits.source_tokens, spec.hidden),
      .expanded = arena.take(dtype, tokens, std::max(encoder.expanded, decoder.expanded)),
      .mixed = arena.take(dtype, tokens, std::max(encoder.mixed, decoder.mixed)),
      .logits = arena.take(DType::f32, 1, std::max(rows * spec.vocabulary, loss_logits)),
  };
  for (int block = 0; block < spec.decoder.blocks; ++block) {
    tensors.self_caches.push_back(arena.take(dtype, rows * limits.new_tokens, decoder.self_cache));
    tensors.cross_caches.push_back(arena.take(dtype, limits.source_tokens, decoder.cross_cache));
  }
  return tensors;
}

TokenIds joined(std::span<const TokenIds> rows) {
  TokenIds ids;
  for (const TokenIds& row : rows) ids.insert(ids.end(), row.begin(), row.end());
  return ids;
}

// Returns the offsets.
TokenIds pack(Device& device, std::span<const TokenIds> rows, PackedTokens& packed) {
  TokenIds offsets{0};
  packed.sequences.count = static_cast<int64_t>(rows.size());
  packed.sequences.longest = 0;
  for (const TokenIds& row : rows) {
    offsets.push_back(offsets.back() + static_cast<int32_t>(row.size()));
    packed.sequences.longest = std::max(packed.sequences.longest, static_cast<int64_t>(row.size()));
  }
  packed.ids.rows = offsets.back();
  device.write(packed.ids, joined(rows));
  device.write(packed.sequences.offsets, offsets);
  return offsets;
}

}  // namespace

StepInputs StepInputs::first_rows(int64_t rows) const {
  return {tokens.slice_rows(0, rows), lengths.slice_rows(0, rows), cache_starts.slice_rows(0, rows),
          source_starts.slice_rows(0, rows), source_lengths.slice_rows(0, rows)};
}

Workspace::Workspace(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits)
    : device_(device),
      decoder_start_token_(spec.decoder_start_token),
      pad_token_(spec.pad_token),
      arena_(Arena::fitted(device, [&](Arena& arena) { tensors_ = take_tensors(arena, spec, dtype, limits); })) {
  device.write(tensors_.encoder_buckets, position_buckets(spec.encoder.positions, spec.encoder.causal));
  device.write(tensors_.decoder_buckets, position_buckets(spec.decoder.positions, spec.decoder.causal));
  TokenIds cache_starts(limits.rows);
  for (int64_t row = 0; row < limits.rows; ++row) cache_starts[row] = static_cast<int32_t>(row * limits.new_tokens);
  device.write(tensors_.step.cache_starts, cache_starts);
}

int64_t Workspace::bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits) {
  Arena counter;
  take_tensors(counter, spec, dtype, limits);
  return counter.used();
}

void Workspace::set_sources(std::span<const TokenIds> rows) {
  TokenIds starts = pack(device_, rows, tensors_.sources);
  starts.pop_back();
  TokenIds lengths;
  for (const TokenIds& row : rows) lengths.push_back(static_cast<int32_t>(row.size()));
  device_.write(tensors_.step.source_starts, starts);
  device_.write(tensors_.step.source_lengths, lengths);
}

void Workspace::set_labels(std::span<const TokenIds> rows) {
  std::vector<TokenIds> inputs(rows.begin(), rows.end());
  for (TokenIds& row : inputs) {
    row.insert(row.begin(), decoder_start_token_);
    row.pop_back();
    std::replace(row.begin(), row.end(), kIgnoredLabel, pad_token_);
  }
  pack(device_, inputs, tensors_.targets);
  device_.write(tensors_.labels, joined(rows));
}

}  // namespace partita
