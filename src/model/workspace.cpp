#include "model/workspace.h"

#include <algorithm>
#include <numeric>

#include "model/positions.h"

namespace partita {
namespace {

// The loss holds at most this many logits at once, however long the batch.
constexpr int64_t kLossLogits = int64_t{4} << 20;

// The most that any block needs, for each token.
struct Widths {
  int64_t norms = 1;
  int64_t expanded = 0;
  int64_t mixed = 0;
  int64_t cache = 0;

  void cover(const StackSpec& stack) {
    for (const BlockSpec& block : stack.blocks) {
      for (const StageSpec& stage : block.stages) {
        norms = std::max(norms, std::ssize(stage.norms));
        for (const BranchSpec& branch : stage.branches) std::visit([this](const auto& spec) { cover(spec); }, branch);
      }
    }
  }

 private:
  void cover(const MlpSpec& mlp) {
    expanded = std::max(expanded, mlp.width * (mlp.factor ? 2 : 1));
    mixed = std::max(mixed, mlp.width);
  }

  void cover(const auto& attention) {
    cache = 2 * attention.heads.key_width();
    expanded = std::max(expanded, attention.heads.width() + cache);
    mixed = std::max(mixed, attention.heads.width());
  }
};

Tensor take_position_table(Arena& arena, const StackSpec& stack, int64_t longest) {
  if (const auto* bucketed = std::get_if<BucketedPositions>(&stack.positions)) {
    return arena.take(DType::i32, 2 * int64_t{bucketed->max_distance} + 1, 1);
  }
  if (const auto* rotary = std::get_if<RotaryPositions>(&stack.positions)) {
    return arena.take(DType::f32, 1, std::ssize(rotary->frequencies));
  }
  const auto* alibi = std::get_if<AlibiPositions>(&stack.positions);
  return alibi != nullptr ? arena.take(DType::f32, alibi->heads, longest) : Tensor();
}

void fill_position_table(Device& device, const StackSpec& stack, const Tensor& table) {
  if (const auto* bucketed = std::get_if<BucketedPositions>(&stack.positions)) {
    device.write(table, position_buckets(*bucketed, stack.causal));
  } else if (const auto* rotary = std::get_if<RotaryPositions>(&stack.positions)) {
    device.write(table, rotary->frequencies);
  } else if (const auto* alibi = std::get_if<AlibiPositions>(&stack.positions)) {
    device.write(table, alibi_biases(*alibi, table.cols));
  }
}

Workspace::Tensors take_tensors(Arena& arena, const ModelSpec& spec, DType dtype, const BatchLimits& limits) {
  const auto integers = [&](int64_t count) { return arena.take(DType::i32, count, 1); };
  const auto packed = [&](int64_t tokens) {
    return PackedTokens{
        integers(tokens).slice_rows(0, 0), integers(tokens).slice_rows(0, 0), {integers(limits.sources + 1)}};
  };
  Widths widths;
  if (spec.encoder) widths.cover(*spec.encoder);
  widths.cover(spec.decoder);
  const int64_t rows = limits.step_rows();
  const int64_t tokens = std::max({limits.source_tokens, limits.target_tokens, rows});
  const int64_t widest = std::max(spec.hidden, spec.embedding_width);
  const int64_t loss_logits = std::min(limits.target_tokens * spec.vocabulary, kLossLogits);

  Workspace::Tensors tensors{
      .sources = packed(limits.source_tokens),
      .targets = packed(limits.target_tokens),
      .labelled_rows = integers(limits.target_tokens).slice_rows(0, 0),
      .labels = integers(limits.target_tokens),
      .summaries = arena.take(DType::f32, limits.target_tokens, sizeof(LogitSummary) / sizeof(float)),
      .step = {packed(rows), integers(rows), integers(rows), arena.take(DType::i32, rows, limits.steps)},
      .encoder_positions = spec.encoder ? take_position_table(arena, *spec.encoder, limits.longest) : Tensor(),
      .decoder_positions = take_position_table(arena, spec.decoder, limits.longest),
      .residual = arena.take(DType::f32, tokens, spec.hidden),
      .spare = arena.take(DType::f32, spec.decoder.project_in ? tokens : limits.target_tokens, widest),
      .normed = arena.take(dtype, widths.norms * tokens, widest).reshaped(widths.norms * tokens, spec.hidden),
      .source_features = arena.take(dtype, limits.source_tokens, spec.embedding_width),
      .features = arena.take(dtype, std::max(limits.target_tokens, rows), spec.embedding_width),
      .expanded = arena.take(dtype, tokens, widths.expanded),
      .mixed = arena.take(dtype, tokens, widths.mixed),
      .logits = arena.take(DType::f32, 1, std::max(rows * spec.vocabulary, loss_logits)),
  };
  for (size_t block = 0; block < spec.decoder.blocks.size(); ++block) {
    tensors.source_caches.push_back(arena.take(dtype, limits.source_tokens, widths.cache));
    tensors.step_caches.push_back(arena.take(dtype, rows * limits.steps, widths.cache));
  }
  return tensors;
}

// Leaves out the last `withheld` tokens of each row, and returns the offsets.
TokenIds pack(Device& device, std::span<const TokenIds> rows, int32_t withheld, PackedTokens& packed) {
  TokenIds ids;
  TokenIds positions;
  TokenIds offsets{0};
  packed.sequences.count = std::ssize(rows);
  packed.sequences.longest = 0;
  for (const TokenIds& row : rows) {
    const auto length = static_cast<int32_t>(row.size()) - withheld;
    ids.insert(ids.end(), row.begin(), row.begin() + length);
    for (int32_t position = 0; position < length; ++position) positions.push_back(position);
    offsets.push_back(offsets.back() + length);
    packed.sequences.longest = std::max<int64_t>(packed.sequences.longest, length);
  }
  packed.ids.rows = packed.positions.rows = offsets.back();
  device.write(packed.ids, ids);
  device.write(packed.positions, positions);
  device.write(packed.sequences.offsets, offsets);
  return offsets;
}

}  // namespace

Workspace::Workspace(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits)
    : device_(device),
      limits_(limits),
      sources_are_prompts_(!spec.encoder),
      arena_(Arena::fitted(device, [&](Arena& arena) { tensors_ = take_tensors(arena, spec, dtype, limits); })) {
  if (spec.encoder) fill_position_table(device, *spec.encoder, tensors_.encoder_positions);
  fill_position_table(device, spec.decoder, tensors_.decoder_positions);
}

int64_t Workspace::bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits) {
  Arena counter;
  take_tensors(counter, spec, dtype, limits);
  return counter.used();
}

void Workspace::set_sources(std::span<const TokenIds> rows) {
  source_offsets_ = pack(device_, rows, sources_are_prompts_ ? 1 : 0, tensors_.sources);
  rows_have_moved_ = false;
  if (limits_.steps == 0) return;
  std::vector<int64_t> all(rows.size());
  std::iota(all.begin(), all.end(), 0);
  point_step_at(all, std::ssize(all));
}

void Workspace::keep_sources(std::span<const int64_t> kept, int64_t places) {
  rows_have_moved_ = true;
  point_step_at(kept, places);
}

void Workspace::point_step_at(std::span<const int64_t> sources, int64_t places) {
  TokenIds starts;
  TokenIds lengths;
  for (int64_t place = 0; place < places; ++place) {
    const int64_t source = sources[place < std::ssize(sources) ? place : 0];
    starts.insert(starts.end(), limits_.width, source_offsets_[source]);
    lengths.insert(lengths.end(), limits_.width, source_offsets_[source + 1] - source_offsets_[source]);
  }
  // Each source has one sequence of queries, which is empty if it is not kept.
  TokenIds offsets(limits_.sources + 1);
  for (const int64_t source : sources) offsets[source + 1] = static_cast<int32_t>(limits_.width);
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  device_.write(tensors_.step.source_starts, starts);
  device_.write(tensors_.step.source_lengths, lengths);
  device_.write(tensors_.step.tokens.sequences.offsets, offsets);
}

void Workspace::set_targets(std::span<const TokenIds> inputs, std::span<const TokenIds> labels) {
  pack(device_, inputs, 0, tensors_.targets);
  TokenIds places;
  TokenIds counted;
  int32_t place = 0;
  for (const TokenIds& row : labels) {
    for (const int32_t label : row) {
      if (label != kIgnoredLabel) {
        places.push_back(place);
        counted.push_back(label);
      }
      ++place;
    }
  }
  tensors_.labelled_rows.rows = std::ssize(places);
  device_.write(tensors_.labelled_rows, places);
  device_.write(tensors_.labels, counted);
}

PackedTokens Workspace::step_tokens(int64_t sources) const {
  const auto& [ids, positions, sequences] = tensors_.step.tokens;
  const int64_t rows = sources * limits_.width;
  return {ids.slice_rows(0, rows),
          positions.slice_rows(0, rows),
          {sequences.offsets, rows_have_moved_ ? limits_.sources : sources, limits_.width}};
}

}  // namespace partita
