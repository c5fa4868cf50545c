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

// Leaves out the last `withheld` tokens of each row, and returns the offsets.
std::vector<int32_t> upload_rows(Device& device, std::span<const TokenIds> rows, int32_t withheld,
                                 PackedTokens& packed) {
  TokenIds ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> offsets{0};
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

Batch::Batch(Arena& arena, const BatchLimits& capacity, bool has_encoder)
    : prompts(take_tokens(arena, capacity.sequences, capacity.prompt_tokens)),
      targets(take_tokens(arena, capacity.sequences, capacity.target_tokens)),
      label_places(take_integers(arena, capacity.target_tokens).slice_rows(0, 0)),
      labels(take_integers(arena, capacity.target_tokens)),
      summaries(arena.take(DType::f32, capacity.target_tokens, sizeof(LogitSummary) / sizeof(float))),
      decode_ids(take_integers(arena, capacity.decode_rows)),
      decode_positions(take_integers(arena, capacity.decode_rows)),
      has_encoder_(has_encoder) {}

void Batch::set_prompts(Device& device, std::span<const TokenIds> rows) {
  prompt_offsets_ = upload_rows(device, rows, has_encoder_ ? 0 : 1, prompts);
}

void Batch::set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels) {
  upload_rows(device, inputs, 0, targets);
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
  for (const LogitSummary& summary : device.read<LogitSummary>(summaries.slice_rows(0, label_places.rows))) {
    scores.push_back({summary.label_logit, summary.total / static_cast<double>(vocabulary), summary.maximum,
                      std::log(double{summary.sum})});
  }
  return scores;
}

}  // namespace partita
