#include "model/batch.h"

#include <cmath>

namespace partita {
namespace {

Tensor take_integers(Arena& arena, int64_t count) { return arena.take(DType::i32, count, 1); }

// It holds no tokens yet.
PackedTokens take_tokens(Arena& arena, int64_t sequences, int64_t tokens) {
  return {take_integers(arena, tokens).slice_rows(0, 0),
          take_integers(arena, tokens).slice_rows(0, 0),
          {take_integers(arena, sequences + 1)}};
}

Tensor take_summaries(Arena& arena, int64_t count) {
  return arena.take(DType::f32, count, sizeof(LogitSummary) / sizeof(float));
}

void upload_rows(Device& device, std::span<const TokenIds> rows, PackedTokens& packed) {
  TokenIds ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> offsets{0};
  packed.sequences.count = std::ssize(rows);
  packed.sequences.longest = 0;
  for (const TokenIds& row : rows) {
    const auto length = static_cast<int32_t>(row.size());
    ids.insert(ids.end(), row.begin(), row.end());
    for (int32_t position = 0; position < length; ++position) positions.push_back(position);
    offsets.push_back(offsets.back() + length);
    packed.sequences.longest = std::max<int64_t>(packed.sequences.longest, length);
  }
  packed.ids.rows = packed.positions.rows = offsets.back();
  device.write(packed.ids, ids);
  device.write(packed.positions, positions);
  device.write(packed.sequences.offsets, offsets);
}

}  // namespace

Batch::Batch(Arena& arena, const BufferNeeds& needs, const BatchLimits& capacity)
    : sources(take_tokens(arena, capacity.sequences, capacity.source_tokens)),
      source_slots(take_integers(arena, capacity.source_tokens).slice_rows(0, 0)),
      targets(take_tokens(arena, capacity.sequences, capacity.target_tokens)),
      target_attention(arena, capacity.cache_slots > 0 && needs.cross_attention.layers > 0 ? capacity.target_tokens : 0,
                       0, {}),
      label_places(take_integers(arena, capacity.target_tokens).slice_rows(0, 0)),
      labels(take_integers(arena, capacity.target_tokens)),
      summaries(take_summaries(arena, capacity.target_tokens)),
      tempered_summaries(take_summaries(arena, capacity.target_tokens)),
      step(arena, needs, capacity) {}

void Batch::set_sources(Device& device, std::span<const TokenIds> rows, const std::vector<int32_t>& slots) {
  upload_rows(device, rows, sources);
  source_slots.rows = std::ssize(slots);
  device.write(source_slots, slots);
}

void Batch::set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels) {
  upload_rows(device, inputs, targets);
  std::vector<int32_t> places;
  TokenIds scored;
  int32_t place = 0;
  for (const TokenIds& row : row_labels) {
    for (const int32_t label : row) {
      if (label != kIgnoredLabel) {
        places.push_back(place);
        scored.push_back(label);
      }
      ++place;
    }
  }
  label_places.rows = std::ssize(places);
  device.write(label_places, places);
  device.write(labels, scored);
}

std::vector<LabelScore> Batch::read_scores(Device& device, int64_t vocabulary) const {
  std::vector<LabelScore> scores;
  scores.reserve(label_places.rows);
  const auto read = [&](const Tensor& all) { return device.read<LogitSummary>(all.slice_rows(0, label_places.rows)); };
  const std::vector<LogitSummary> plain = read(summaries);
  const std::vector<LogitSummary> tempered = temperature == 1 ? plain : read(tempered_summaries);
  for (size_t label = 0; label < plain.size(); ++label) {
    const LogitSummary& summary = plain[label];
    const double log_sum = std::log(double{summary.sum});
    scores.push_back({summary.label_logit, summary.total / static_cast<double>(vocabulary), summary.maximum, log_sum,
                      tempered[label].log_probability(tempered[label].label_logit),
                      log_sum - double{summary.weighted_sum} / summary.sum});
  }
  return scores;
}

}  // namespace partita
