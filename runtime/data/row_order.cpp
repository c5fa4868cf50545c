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

RowOrder::RowOrder(const std::vector<Example>& examples, const TrainingSettings& settings, int ranks)
    : examples_(examples), settings_(settings), ranks_(ranks), order_(examples.size()) {
  if (rows_used() == 0) {
    throw InputError("dataloader_drop_last leaves no step: there are {} rows, and one batch on each rank takes {}",
                     examples.size(), settings.micro_batch * ranks);
  }
}

int64_t RowOrder::rows_used() const {
  const int64_t rows = std::ssize(examples_);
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

RowIndices RowOrder::take(DataPosition& position) {
  const auto skip_spent_epoch = [&] {
    if (position.row >= rows_used()) position = {position.epoch + 1, 0};
  };
  skip_spent_epoch();  // a resumed run may have fewer rows
  if (std::exchange(ordered_epoch_, position.epoch) != position.epoch) {
    std::iota(order_.begin(), order_.end(), 0);
    const uint64_t stream = random_bits(~settings_.data_seed, position.epoch);
    for (size_t i = 1; settings_.shuffles && i < order_.size(); ++i) {
      std::swap(order_[i], order_[random_bits(stream, i) % (i + 1)]);
    }
    if (settings_.groups_by_length) group_by_length();
  }
  const auto first = order_.begin() + position.row;
  const int64_t count = std::min(global_batch(), rows_used() - position.row);
  position.row += count;
  skip_spent_epoch();
  return {first, first + count};
}

// As transformers' LengthGroupedSampler: runs of up to 50 batches are sorted, and the longest row of all comes first.
void RowOrder::group_by_length() {
  const int64_t rows = std::ssize(order_);
  const int64_t batch = settings_.micro_batch * settings_.accumulation;
  const int64_t run = batch * std::clamp<int64_t>(rows / (4 * batch), 1, 50);
  const auto length = [&](int64_t row) {
    const Example& example = examples_[row];
    return (example.source.empty() ? example.inputs : example.source).size();
  };
  for (int64_t first = 0; first < rows; first += run) {
    std::ranges::stable_sort(std::span(order_).subspan(first, std::min(run, rows - first)), std::greater<>(), length);
  }
  std::iter_swap(order_.begin(), std::ranges::max_element(order_, {}, length));
}

BatchLimits limits_of_training(const std::vector<Example>& examples, int64_t micro_batch) {
  const LongestRows sources(examples, [](const Example& example) { return std::ssize(example.source); });
  const LongestRows targets(examples, [](const Example& example) { return std::ssize(example.inputs); });
  BatchLimits limits{.sequences = std::min(micro_batch, std::ssize(examples))};
  limits.source_tokens = sources.sum(micro_batch);
  limits.target_tokens = targets.sum(micro_batch);
  limits.longest = std::max(sources.sum(1), targets.sum(1));
  return limits;
}

std::vector<RowIndices> deal(const std::vector<Example>& examples, const RowIndices& rows, int64_t micro_batch,
                             const Placement& placement) {
  RowIndices places(rows.size());
  std::iota(places.begin(), places.end(), 0);
  const auto length = [&](int64_t place) { return count_tokens(examples[rows[place]]); };
  std::stable_sort(places.begin(), places.end(),
                   [&](int64_t left, int64_t right) { return length(left) > length(right); });

  std::vector<RowIndices> micro_batches(ceil_div(std::ssize(rows), micro_batch * placement.size));
  const int64_t batches = std::ssize(micro_batches) * placement.size;
  for (int64_t i = 0; i < std::ssize(places); ++i) {
    // There and back, so that no batch always gets the longest row of a round.
    const int64_t batch = i / batches % 2 == 0 ? i % batches : batches - 1 - i % batches;
    if (batch % placement.size == placement.rank) micro_batches[batch / placement.size].push_back(places[i]);
  }
  return micro_batches;
}

std::vector<RowIndices> deal_in_turn(int64_t rows, int64_t micro_batch, const Placement& placement) {
  std::vector<RowIndices> micro_batches(ceil_div(rows, micro_batch * placement.size));
  for (int64_t place = 0; place < rows; ++place) {
    const int64_t batch = place / micro_batch;
    if (batch % placement.size == placement.rank) micro_batches[batch / placement.size].push_back(place);
  }
  return micro_batches;
}

}  // namespace partita
