#include "runtime/data/arranging.h"

#include <algorithm>

#include "core/random.h"
#include "runtime/data/packing.h"

namespace partita {
namespace {

// TRL leaves them out, so they take no place in a batch.
void drop_rows_without_labels(StoredDataset& data, RowIndices& order, int64_t max_length) {
  const size_t dropped = std::erase_if(order, [&](int64_t row) { return data.examples.shapes()[row].has_labels == 0; });
  if (order.empty())
    throw InputError("no row of {} has a label within max_length, which is {}; raise it", data.key, max_length);
  if (dropped == 0) return;
  data.skipped_rows += static_cast<int64_t>(dropped);
  data.remarks.push_back(
      fmt::format("skipped {} of the rows of {} for having no label within max_length", dropped, data.key));
}

}  // namespace

void cut_into_blocks(StoredDataset& data, int64_t size, int64_t most, const MakeWriter& make_writer) {
  const int64_t tokens = count_inputs(data.examples.shapes());
  if (tokens < size) throw InputError("the data has {} tokens, fewer than the block_size of {}", tokens, size);
  const std::unique_ptr<ExampleWriter> writer = make_writer();
  Example block;
  for (int64_t row = 0, left = most; row < data.examples.size() && left > 0; ++row) {
    const Example example = data.examples.at(row);
    for (size_t token = 0; token < example.inputs.size() && left > 0; ++token) {
      block.inputs.push_back(example.inputs[token]);
      block.labels.push_back(example.labels[token]);
      if (std::ssize(block.inputs) < size) continue;
      writer->add(std::exchange(block, {}));
      --left;
    }
  }
  data.dropped_tokens = tokens / size <= most ? tokens % size : 0;
  data.examples = writer->finish();
}

// Validation rows are not grouped, since a batch changes none of their results.
RowIndices prepare_as_trl(StoredDataset& data, const SftSettings& sft, bool trains, const MakeWriter& make_writer) {
  const auto order_of = [&](std::optional<uint64_t> seed, uint64_t use) {
    const Shapes shapes = data.examples.shapes();
    return seed ? members_of(shapes, pack_starts(shapes, random_bits(*seed, use))) : first_rows(std::ssize(shapes));
  };
  RowIndices order = order_of(sft.shuffle_seed, 0);
  if (!sft.packing) {
    if (trains && sft.max_length) drop_rows_without_labels(data, order, *sft.max_length);
    return order;
  }
  const std::unique_ptr<ExampleWriter> writer = make_writer();
  for (const Pack& rows : groups_to_pack(std::ssize(order), sft.packing->parts)) {
    std::vector<Example> group;
    for (const int64_t row : std::span(order).subspan(rows.first, rows.size)) group.push_back(data.examples.at(row));
    trains ? pack_rows(group, *sft.packing) : divide_rows(group, *sft.packing);
    for (const Example& example : group) writer->add(example);
  }
  data.examples = writer->finish();
  if (!trains) return order_of(std::nullopt, 0);
  data.remarks.push_back(
      fmt::format("the {} rows of {} make {} packs", order.size(), data.key, count_packs(data.examples.shapes())));
  return order_of(sft.shuffle_seed, 1);
}

void finish_examples(StoredDataset& data, const RowIndices& order, const RowNeeds& needs, const std::string& name,
                     const MakeWriter& make_writer) {
  const std::unique_ptr<ExampleWriter> writer = make_writer();
  data.example_count = std::ssize(order);
  data.checksums = RowChecksums(data.example_count);
  const bool has_targets = std::exchange(data.has_loss, false);
  int64_t weighted = 0;
  for (const int64_t row : order) {
    std::string note;
    Example example = data.examples.at(row, &note);
    weighted += example.token_weights.empty() ? 0 : 1;
    if (!has_targets) example.inputs = example.labels = {};
    if (needs.keeps_logits) example.all_inputs = example.inputs;
    align_labels(example, needs.spec);
    if (needs.keeps_logits && needs.spec.encoder) example.all_inputs = example.inputs;
    data.has_loss |= count_labels(example) > 0;
    data.checksums.add(example);
    writer->add(ExampleRecord::of(example, std::move(note)));
  }
  if (needs.trains && weighted > 0 && weighted < data.example_count)
    throw InputError("only some of {} have token_weights; give them to all or to none", name);
  if (needs.targets && !needs.keeps_logits && !data.has_loss)
    throw InputError("{} has no label that counts, so there is no loss", name);
  data.examples = writer->finish();
}

}  // namespace partita
