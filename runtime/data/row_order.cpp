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

RowOrder::RowOrder(Shapes examples, const TrainingSettings& settings, int ranks)
    : examples_(examples), settings_(settings), ranks_(ranks), packs_(count_packs(examples)) {
  if (const auto& grpo = settings.grpo; grpo && rows_used() == 0) {
    throw InputError(
        "there are {} prompts, and a generation batch takes {}; lower gradient_accumulation_steps or "
        "per_device_train_batch_size",
        packs_, grpo->prompts());
  }
  if (rows_used() == 0) {
    throw InputError("dataloader_drop_last leaves no step: there are {} rows, and one batch on each rank takes {}",
                     packs_, settings.micro_batch * ranks);
  }
}

int64_t RowOrder::rows_used() const {
  const int64_t rows = packs_;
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
    const uint64_t stream = random_bits(~settings_.data_seed, stretch.epoch);
    order_ = pack_starts(examples_, settings_.shuffles ? std::optional(stream) : std::nullopt);
    if (settings_.groups_by_length) group_by_length();
  }
  return members_of(examples_, std::span(order_).subspan(stretch.first, stretch.count));
}

// As transformers' LengthGroupedSampler: runs of up to 50 batches are sorted, and the longest row of all comes first.
void RowOrder::group_by_length() {
  const int64_t rows = std::ssize(order_);
  const int64_t batch = settings_.micro_batch * settings_.accumulation;
  const int64_t run = batch * std::clamp<int64_t>(rows / (4 * batch), 1, 50);
  const auto length = [&](int64_t first) {
    return tokens_in(examples_, pack_at(examples_, first),
                     examples_[first].source == 0 ? &ExampleShape::inputs : &ExampleShape::source);
  };
  for (int64_t first = 0; first < rows; first += run) {
    std::ranges::stable_sort(std::span(order_).subspan(first, std::min(run, rows - first)), std::greater<>(), length);
  }
  std::iter_swap(order_.begin(), std::ranges::max_element(order_, {}, length));
}

std::vector<RowIndices> deal_in_turn(const std::vector<Pack>& packs, int64_t micro_batch, const Placement& placement) {
  std::vector<RowIndices> micro_batches(ceil_div(std::ssize(packs), micro_batch * placement.size));
  for (int64_t i = 0; i < std::ssize(packs); ++i) {
    const int64_t batch = i / micro_batch;
    for (int64_t member = 0; batch % placement.size == placement.rank && member < packs[i].size; ++member)
      micro_batches[batch / placement.size].push_back(packs[i].first + member);
  }
  return micro_batches;
}

}  // namespace partita
