#include "runtime/generation/step_writer.h"

#include <limits>

namespace partita {
namespace {

int32_t length_of(const Sequence& sequence) { return static_cast<int32_t>(sequence.prompt.size()); }

std::vector<int32_t> prompt_slots(const Sequence& sequence, int32_t first, int32_t count) {
  std::vector<int32_t> slots(count);
  for (int32_t& slot : slots) slot = sequence.prompt_slot(first++);
  return slots;
}

int32_t row_of(const Sequence& sequence, int offset = 0) { return sequence.search * sequence.width + offset; }

// Prompts that share a page share all before it, so a binary search finds the last.
int32_t count_shared_keys(const Sequence& one, const Sequence* other) {
  if (other == nullptr) return 0;
  const std::span<const Page> pages =
      std::span(one.prompt_pages).first(std::min(one.prompt_pages.size(), other->prompt_pages.size()));
  const auto end = std::ranges::partition_point(
      pages, [&](const Page& page) { return page == other->prompt_pages[&page - pages.data()]; });
  return static_cast<int32_t>(std::min<int64_t>((end - pages.begin()) * kPageSlots, length_of(one)));
}

void write_division(Transfers& transfers, const AttentionDivision& division, const AttentionShape& shape,
                    AttentionLists& lists) {
  const AttentionWork& room = lists.room();
  transfers.write(room.items.row<AttentionItem>(), division.items);
  transfers.write(room.item_count.row<int32_t>(), 1).front() = static_cast<int32_t>(division.items.size());
  if (shape.split_tokens > 0) {
    std::vector<int32_t> first_partials = division.first_partials;
    first_partials.resize(shape.split_tokens + 1, division.first_partials.back());
    transfers.write(room.first_partials.row<int32_t>(), first_partials);
  }
  lists.shape = shape;
}

}  // namespace

StepWriter::StepWriter(Engine& engine, const Search& search, const Step& step, const WindowPages& windows,
                       ExampleOf example_of)
    : engine_(engine),
      search_(search),
      step_(step),
      windows_(windows),
      example_of_(std::move(example_of)),
      has_encoder_(engine.model().encoder().has_value()) {
  const Sequence* before = nullptr;
  for (const Sequence* sequence : step.sampled) {
    for (int row = 0; row < sequence->width; ++row) {
      add_inputs({sequence, row, sequence->steps - 1, 1}, before);
      before = sequence;
    }
  }
  sampled_ = tokens();
  for (const auto& [sequence, is_of_prompt, first, count] : step.chunks) {
    for (int row = 0; !is_of_prompt && row < sequence->width; ++row) add_inputs({sequence, row, first, count}, nullptr);
  }
  for (const Step::Chunk& chunk : step.chunks) {
    if (chunk.is_of_prompt) add_prompt(chunk);
  }
  const BufferNeeds& needs = engine.model().buffer_needs();
  self_ = divide_attention(self_runs_, sampled_, limits_of(needs.self_attention));
  if (has_encoder_) cross_ = divide_attention(cross_runs_, sampled_, limits_of(needs.cross_attention));
}

int32_t StepWriter::first_position(const Sequence& sequence) const { return has_encoder_ ? 0 : length_of(sequence); }

void StepWriter::add_inputs(const Inputs& inputs, const Sequence* before) {
  const auto& [sequence, row, first, count] = inputs_.emplace_back(inputs);
  for (int32_t input = first; input < first + count; ++input) {
    positions_.push_back(first_position(*sequence) + input);
    slots_.push_back(sequence->input_slot(row, input));
  }
  const int32_t shared = count_shared_keys(*sequence, before);
  // One row's table for windows may lack what another row still sees.
  const bool reads_alone = has_encoder_ || engine_.buffers().cache.window() > 0;
  self_runs_.push_back({count, row_of(*sequence, row), first_position(*sequence) + first, 0, reads_alone ? 0 : shared});
  if (has_encoder_) cross_runs_.push_back({count, row_of(*sequence), 0, length_of(*sequence), shared});
}

void StepWriter::add_prompt(const Step::Chunk& chunk) {
  const Sequence& sequence = *chunk.sequence;
  for (int32_t position = chunk.first; position < chunk.first + chunk.count; ++position) {
    prompt_ids_.push_back(sequence.prompt[position]);
    positions_.push_back(position);
    slots_.push_back(sequence.prompt_slot(position));
  }
  self_runs_.push_back({chunk.count, row_of(sequence), chunk.first});
}

DivisionLimits StepWriter::limits_of(const CachedAttention& attention) const {
  const auto& [heads, has_table, windows] = attention;
  const int64_t blocks = engine_.kernels().attention_blocks(heads);
  if (blocks == 0) return {std::numeric_limits<int32_t>::max()};
  return {AttentionWork::kBlockQueries / AttentionWork::heads_in_block(heads, has_table),
          ceil_div(blocks, AttentionWork::blocks_for_item(heads, has_table)),
          engine_.buffers().batch.step.partials.rows};
}

void StepWriter::write(Transfers& transfers, const std::optional<DecodeShape>& graph) {
  write_tables(transfers);
  write_ids(transfers);
  StepBatch& batch = engine_.buffers().batch.step;
  batch.tokens = graph ? graph->rows : tokens();
  batch.sampled = graph ? graph->rows : sampled_;
  // Padding has no items, and keeps whatever ids were there.
  const auto write_padded = [&](const Tensor& target, std::vector<int32_t> values, int32_t padding) {
    values.resize(batch.tokens, padding);
    transfers.write(target.row<int32_t>(), values);
  };
  write_padded(batch.positions, positions_, 0);
  const KvCache& cache = engine_.buffers().cache;
  write_padded(batch.slots, slots_, cache.spare_slot());
  if (cache.window() > 0) write_padded(batch.window_slots, window_slots(slots_), cache.spare_window_slot());

  const auto write_attention = [&](const AttentionDivision& division, bool merges, const CachedAttention& attention,
                                   AttentionLists& lists) {
    AttentionShape shape = division.shape;
    shape.has_beams = !step_.sampled.empty() && step_.sampled.front()->width > 1;
    if (graph) {
      shape.items = std::max(graph->rows, merges ? 2 * limits_of(attention).parallel_items : 0);
      shape.split_tokens = merges ? graph->rows : 0;
    }
    write_division(transfers, division, shape, lists);
  };
  const BufferNeeds& needs = engine_.model().buffer_needs();
  write_attention(self_, graph && graph->merges_self_attention, needs.self_attention, batch.self_attention);
  if (has_encoder_)
    write_attention(cross_, graph && graph->merges_cross_attention, needs.cross_attention, batch.cross_attention);
}

void StepWriter::write_tables(Transfers& transfers) const {
  const KvCache& cache = engine_.buffers().cache;
  const auto write_prompt = [&](const Sequence& sequence, int32_t first, int32_t count) {
    const std::vector<int32_t> slots = prompt_slots(sequence, first, count);
    if (has_encoder_) return transfers.write(cache.source_table.row<int32_t>(row_of(sequence)), slots);
    for (int row = 0; row < sequence.width; ++row) write_slots(transfers, row_of(sequence, row), first, slots);
  };
  for (const Sequence* sequence : step_.admitted) write_prompt(*sequence, 0, length_of(*sequence));
  // A windowed layer's pages come only with the chunk that fills them.
  for (const auto& [sequence, is_of_prompt, first, count] : step_.chunks) {
    if (is_of_prompt && cache.window() > 0) write_prompt(*sequence, first, count);
  }
  std::span<const int32_t> slots = slots_;
  for (const auto& [sequence, row, first, count] : inputs_) {
    write_slots(transfers, row_of(*sequence, row), first_position(*sequence) + first, slots.first(count));
    slots = slots.subspan(count);
  }
}

void StepWriter::write_slots(Transfers& transfers, int32_t row, int32_t first, std::span<const int32_t> slots) const {
  const KvCache& cache = engine_.buffers().cache;
  std::ranges::copy(slots, transfers.write(cache.table.row<int32_t>(row) + first, std::ssize(slots)).begin());
  if (cache.window() > 0) transfers.write(cache.window_table.row<int32_t>(row) + first, window_slots(slots));
}

std::vector<int32_t> StepWriter::window_slots(std::span<const int32_t> slots) const {
  std::vector<int32_t> beside(slots.size());
  std::ranges::transform(slots, beside.begin(), [&](int32_t slot) { return windows_.slot_beside(slot); });
  return beside;
}

// A first input comes from the host, since the search may get its own copy in these same transfers.
void StepWriter::write_ids(Transfers& transfers) const {
  auto* ids = engine_.buffers().batch.step.ids.row<int32_t>();
  for (const auto& [sequence, row, first, count] : inputs_) {
    const int known = first == 0 ? 1 : 0;
    if (known == 1) transfers.write(ids, 1).front() = search_.first_input(example_of_(*sequence));
    transfers.move(search_.inputs_of(row_of(*sequence, row)) + first + known, ids + known, count - known);
    ids += count;
  }
  transfers.write(ids, prompt_ids_);
}

void StepWriter::encode(Transfers& transfers, bool scores) {
  std::vector<TokenIds> sources;
  std::vector<int32_t> slots;
  std::vector<TokenRun> targets;
  for (const Sequence* sequence : step_.encoded) {
    sources.emplace_back(sequence->prompt.begin(), sequence->prompt.end());
    std::ranges::copy(prompt_slots(*sequence, 0, length_of(*sequence)), std::back_inserter(slots));
    if (scores)
      targets.push_back(
          {static_cast<int32_t>(example_of_(*sequence).inputs.size()), row_of(*sequence), 0, length_of(*sequence)});
  }
  if (scores) {
    const AttentionDivision division =
        divide_attention(targets, 0, limits_of(engine_.model().buffer_needs().cross_attention));
    write_division(transfers, division, division.shape, engine_.buffers().batch.target_attention);
    transfers.send();
  }
  engine_.encode(sources, slots);
}

}  // namespace partita
