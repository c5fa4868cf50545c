#include "runtime/data/row_order.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

#include "core/error.h"
#include "core/random.h"
#include "core/tensor.h"
#include "runtime/data/batching.h"

namespace partita {
namespace {

void add_members(const Pack& pack, RowIndices& indices) {
  for (int64_t member = 0; member < pack.size; ++member) indices.push_back(pack.first + member);
}

int64_t tokens_in(const std::vector<Example>& examples, const Pack& pack, TokenIds Example::*part) {
  int64_t tokens = 0;
  for (const Example& example : std::span(examples).subspan(pack.first, pack.size)) tokens += std::ssize(example.*part);
  return tokens;
}

}  // namespace

RowOrder::RowOrder(const std::vector<Example>& examples, const TrainingSettings& settings, int ranks)
    : examples_(examples), settings_(settings), ranks_(ranks), packs_(find_packs(examples)), order_(packs_.size()) {
  if (const auto& grpo = settings.grpo; grpo && rows_used() == 0) {
    throw InputError(
        "there are {} prompts, and a generation batch takes {}; lower gradient_accumulation_steps or "
        "per_device_train_batch_size",
        packs_.size(), grpo->prompts());
  }
  if (rows_used() == 0) {
    throw InputError("dataloader_drop_last leaves no step: there are {} rows, and one batch on each rank takes {}",
                     packs_.size(), settings.micro_batch * ranks);
  }
}

int64_t RowOrder::rows_used() const {
  const int64_t rows = std::ssize(packs_);
  if (const auto& grpo = settings_.grpo) return rows / grpo->prompts() * grpo->generation_batch * grpo->iterations;
  return rows - (settings_.drops_last ? rows % (settings_.micro_batch * ranks_) : 0);
}

int64_t RowOrder::steps_an_epoch() const { return ceil_div(rows_used(), global_batch()); }

int64_t RowOrder::total_steps() const {
  const double steps = settings_.epochs * static_cast<double>(steps_an_epoch());
  return settings_.max_steps.value_or(static_cast<int64_t>(std::ceil(steps)));
}

double RowOrder::epochs_at(const DataPosition& position) const {
  return static_cast<double>(position.epoch) + static_cast<double>(position.row) / static_cast<double>(rows_used());
}

RowOrder::Stretch RowOrder::advance(DataPosition& position) const {
  const auto skip_spent_epoch = [&] {
    if (position.row >= rows_used()) position = {position.epoch + 1, 0};
  };
  skip_spent_epoch();  // a resumed run may have fewer rows
  const Stretch stretch{position.epoch, position.row, std::min(global_batch(), rows_used() - position.row)};
  position.row += stretch.count;
  skip_spent_epoch();
  return stretch;
}

RowIndices RowOrder::examples_in(const Stretch& stretch) {
  if (std::exchange(ordered_epoch_, stretch.epoch) != stretch.epoch) {
    std::iota(order_.begin(), order_.end(), 0);
    if (settings_.shuffles)
      order_ = shuffled_indices(std::ssize(packs_), random_bits(~settings_.data_seed, stretch.epoch));
    if (settings_.groups_by_length) group_by_length();
  }
  RowIndices rows;
  for (const int64_t pack : std::span(order_).subspan(stretch.first, stretch.count)) add_members(packs_[pack], rows);
  return rows;
}

// As transformers' LengthGroupedSampler: runs of up to 50 batches are sorted, and the longest row of all comes first.
void RowOrder::group_by_length() {
  const int64_t rows = std::ssize(order_);
  const int64_t batch = settings_.micro_batch * settings_.accumulation;
  const int64_t run = batch * std::clamp<int64_t>(rows / (4 * batch), 1, 50);
  const auto length = [&](int64_t row) {
    const Pack& pack = packs_[row];
    return tokens_in(examples_, pack, examples_[pack.first].source.empty() ? &Example::inputs : &Example::source);
  };
  for (int64_t first = 0; first < rows; first += run) {
    std::ranges::stable_sort(std::span(order_).subspan(first, std::min(run, rows - first)), std::greater<>(), length);
  }
  std::iter_swap(order_.begin(), std::ranges::max_element(order_, {}, length));
}

BatchLimits limits_of_training(const std::vector<Example>& examples, int64_t micro_batch) {
  const std::vector<Pack> packs = find_packs(examples);
  const auto most_tokens = [&](TokenIds Example::*part) {
    return LongestRows(packs, [&](const Pack& pack) { return tokens_in(examples, pack, part); }).sum(micro_batch);
  };
  BatchLimits limits{.sequences = LongestRows(packs, &Pack::size).sum(micro_batch)};
  if (limits.sequences > kLargestBatch) {
    throw InputError(
        "{} packs may hold {} rows, and a rank takes at most {} at once; lower per_device_train_batch_size",
        micro_batch, limits.sequences, kLargestBatch);
  }
  limits.source_tokens = most_tokens(&Example::source);
  limits.target_tokens = most_tokens(&Example::inputs);
  for (const Example& example : examples)
    limits.longest = std::max({limits.longest, std::ssize(example.source), std::ssize(example.inputs)});
  return limits;
}

std::vector<RowIndices> deal(const std::vector<Example>& examples, const RowIndices& rows, int64_t micro_batch,
                             const Placement& placement) {
  std::vector<Pack> packs = find_packs(examples, rows);
  std::ranges::stable_sort(packs, std::greater<>(), [&](const Pack& places) {
    const Pack pack{rows[places.first], places.size};
    return tokens_in(examples, pack, &Example::source) + tokens_in(examples, pack, &Example::inputs);
  });

  std::vector<RowIndices> micro_batches(ceil_div(std::ssize(packs), micro_batch * placement.size));
  const int64_t batches = std::ssize(micro_batches) * placement.size;
  for (int64_t i = 0; i < std::ssize(packs); ++i) {
    // There and back, so that no batch always gets the longest row of a round.
    const int64_t batch = i / batches % 2 == 0 ? i % batches : batches - 1 - i % batches;
    if (batch % placement.size == placement.rank) add_members(packs[i], micro_batches[batch / placement.size]);
  }
  return micro_batches;
}

std::vector<RowIndices> deal_in_turn(const std::vector<Pack>& packs, int64_t micro_batch, const Placement& placement) {
  std::vector<RowIndices> micro_batches(ceil_div(std::ssize(packs), micro_batch * placement.size));
  for (int64_t i = 0; i < std::ssize(packs); ++i) {
    const int64_t batch = i / micro_batch;
    if (batch % placement.size == placement.rank) add_members(packs[i], micro_batches[batch / placement.size]);
  }
  return micro_batches;
}

}  // namespace partita
