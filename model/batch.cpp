#include "model/batch.h"

#include <cmath>
#include <numeric>
#include <utility>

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

void upload_offsets(Device& device, const std::vector<int32_t>& offsets, Sequences& sequences) {
  sequences.count = std::ssize(offsets) - 1;
  sequences.longest = 0;
  for (size_t i = 1; i < offsets.size(); ++i)
    sequences.longest = std::max<int64_t>(sequences.longest, offsets[i] - offsets[i - 1]);
  device.write(sequences.offsets, offsets);
}

void upload_rows(Device& device, std::span<const TokenIds> rows, const std::vector<int32_t>& left_out,
                 std::optional<int32_t> uncounted_token, PackedTokens& packed) {
  TokenIds ids;
  std::vector<int32_t> positions;
  std::vector<int32_t> offsets{0};
  for (size_t row = 0; row < rows.size(); ++row) {
    ids.insert(ids.end(), rows[row].begin() + left_out[row], rows[row].end());
    int32_t position = left_out[row];
    for (const int32_t id : std::span(rows[row]).subspan(position))
      positions.push_back(id == uncounted_token ? position : position++);
    offsets.push_back(static_cast<int32_t>(ids.size()));
  }
  packed.ids.rows = packed.positions.rows = offsets.back();
  device.write(packed.ids, ids);
  device.write(packed.positions, positions);
  upload_offsets(device, offsets, packed.sequences);
}

SharedPrompts take_shared_prompts(Arena& arena, const BatchLimits& capacity) {
  if (capacity.unshared_tokens == 0) return {};
  return {{take_integers(arena, capacity.sequences + 1)},
          take_integers(arena, capacity.unshared_tokens).slice_rows(0, 0),
          take_integers(arena, capacity.unshared_tokens),
          take_integers(arena, capacity.target_tokens + 1)};
}

}  // namespace

Batch::Batch(Arena& arena, const BufferNeeds& needs, const BatchLimits& capacity)
    : sources(take_tokens(arena, capacity.sequences, capacity.source_tokens)),
      source_slots(take_integers(arena, capacity.source_tokens).slice_rows(0, 0)),
      targets(take_tokens(arena, capacity.sequences, capacity.target_tokens)),
      shared_prompts(take_shared_prompts(arena, capacity)),
      target_attention(
          arena, capacity.cache_slots > 0 && needs.cross_attention.layers() > 0 ? capacity.target_tokens : 0, 0, {}),
      label_places(take_integers(arena, capacity.target_tokens).slice_rows(0, 0)),
      labels(take_integers(arena, capacity.target_tokens)),
      summaries(take_summaries(arena, capacity.target_tokens)),
      tempered_summaries(take_summaries(arena, capacity.target_tokens)),
      step(arena, needs, capacity),
      source_offsets_(take_integers(arena, capacity.sequences + 1)),
      uncounted_token_(needs.uncounted_token) {}

void Batch::set_sources(Device& device, std::span<const TokenIds> rows, const std::vector<int32_t>& slots) {
  upload_rows(device, rows, std::vector<int32_t>(rows.size()), uncounted_token_, sources);
  source_slots.rows = std::ssize(slots);
  device.write(source_slots, slots);
}

void Batch::set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels) {
  set_targets(device, inputs, row_labels, std::vector<int32_t>(inputs.size()), uncounted_token_);
}

void Batch::set_rows(Device& device, const MicroBatch& rows) {
  temperature = token_temperature = rows.temperature;
  const auto prompt_of = [&](size_t row) {
    return sharable_prompt(rows.sources[row], rows.inputs[row], rows.labels[row]);
  };
  std::vector<TokenIds> own_sources;
  std::vector<int32_t> offsets{0};  // of each source's targets
  std::vector<int32_t> left_out(rows.inputs.size());
  for (size_t row = 0; row < rows.inputs.size(); ++row) {
    const bool shares = rows.shares_prompts && row > 0 && std::ranges::equal(prompt_of(row), prompt_of(row - 1));
    if (rows.sources[row].empty()) {
      if (shares) left_out[row] = static_cast<int32_t>(prompt_of(row).size());
      if (rows.shares_starts && row > 0) {
        left_out[row] = static_cast<int32_t>(
            common_start(rows.inputs[row], rows.labels[row], rows.inputs[row - 1], rows.labels[row - 1]));
      }
      continue;
    }
    if (!shares) {
      own_sources.push_back(rows.sources[row]);
      offsets.push_back(offsets.back());
    }
    offsets.back() += static_cast<int32_t>(rows.inputs[row].size());
  }
  set_sources(device, own_sources);
  // Decoding gives every token a position, as transformers' does.
  set_targets(device, rows.inputs, rows.labels, left_out, rows.is_sampled ? std::nullopt : uncounted_token_);
  if (own_sources.empty() || own_sources.size() == rows.sources.size()) return;
  targets_by_source.offsets = source_offsets_;
  upload_offsets(device, offsets, targets_by_source);
}

void Batch::set_targets(Device& device, std::span<const TokenIds> inputs, std::span<const TokenIds> row_labels,
                        const std::vector<int32_t>& left_out, std::optional<int32_t> uncounted_token) {
  upload_rows(device, inputs, left_out, uncounted_token, targets);
  targets_by_source = targets.sequences;
  set_shared_prompts(device, inputs, left_out);
  std::vector<int32_t> places;
  TokenIds scored;
  int32_t place = 0;
  label_origins_.clear();
  size_t earlier_row = 0;  // where its origins begin
  for (size_t row = 0; row < row_labels.size(); ++row) {
    size_t earlier = std::exchange(earlier_row, label_origins_.size());
    for (const int32_t label : std::span(row_labels[row]).first(left_out[row])) {
      if (label != kIgnoredLabel) label_origins_.push_back(label_origins_[earlier++]);
    }
    for (const int32_t label : std::span(row_labels[row]).subspan(left_out[row])) {
      if (label != kIgnoredLabel) {
        label_origins_.push_back(static_cast<int32_t>(places.size()));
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

void Batch::set_shared_prompts(Device& device, std::span<const TokenIds> inputs, const std::vector<int32_t>& left_out) {
  shared_prompts.originals.rows = 0;
  if (std::ranges::count(left_out, 0) == std::ssize(left_out)) return;
  std::vector<int32_t> originals;
  std::vector<int32_t> offsets{0};
  int32_t target = 0;
  for (size_t row = 0; row < inputs.size(); ++row) {
    for (int32_t position = 0; position < std::ssize(inputs[row]); ++position)
      originals.push_back(position < left_out[row] ? originals[offsets[row - 1] + position] : target++);
    offsets.push_back(static_cast<int32_t>(originals.size()));
  }

  std::vector<int32_t> first_copies(target + 1);
  for (const int32_t original : originals) ++first_copies[original + 1];
  std::partial_sum(first_copies.begin(), first_copies.end(), first_copies.begin());
  std::vector<int32_t> copies(originals.size());
  std::vector<int32_t> next = first_copies;
  for (int32_t copy = 0; copy < std::ssize(originals); ++copy) copies[next[originals[copy]]++] = copy;

  shared_prompts.originals.rows = std::ssize(originals);
  upload_offsets(device, offsets, shared_prompts.whole_rows);
  device.write(shared_prompts.originals, originals);
  device.write(shared_prompts.copies, copies);
  device.write(shared_prompts.first_copies, first_copies);
}

std::vector<LabelScore> Batch::read_scores(Device& device, int64_t vocabulary) const {
  std::vector<LabelScore> scores;
  scores.reserve(label_origins_.size());
  const auto read = [&](const Tensor& all) { return device.read<LogitSummary>(all.slice_rows(0, label_places.rows)); };
  const std::vector<LogitSummary> plain = read(summaries);
  const std::vector<LogitSummary> tempered = token_temperature == temperature ? plain : read(tempered_summaries);
  for (const int32_t label : label_origins_) {
    const LogitSummary& summary = plain[label];
    const double log_sum = std::log(double{summary.sum});
    scores.push_back({summary.label_logit, summary.total / static_cast<double>(vocabulary), summary.maximum, log_sum,
                      tempered[label].log_probability(tempered[label].label_logit),
                      log_sum - double{summary.weighted_sum} / summary.sum});
  }
  return scores;
}

}  // namespace partita
