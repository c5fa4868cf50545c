#include "runtime/training/train_step.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "runtime/data/dataset.h"
#include "runtime/data/row_order.h"
#include "runtime/data/token_dealing.h"
#include "runtime/training/passes.h"

namespace partita {
namespace {

// Each in a fixed order, so that every rank gets the same bits on any hosts.
std::array<double, 2> sum_over_ranks(World& world, double loss, double squares) {
  std::vector<double> squares_by_shard(world.placement().size);
  double losses = 0;
  for (const auto& [shard, theirs] :
       world.all_gather(std::pair{world.placement().shard(), std::array{loss, squares}})) {
    losses += theirs[0];
    squares_by_shard[shard] = theirs[1];
  }
  return {losses, std::accumulate(squares_by_shard.begin(), squares_by_shard.end(), 0.0)};
}

RowIndices rows_of_all_ranks(World& world, const RowIndices& own) {
  RowIndices all;
  for (const RowIndices& part : world.all_gather(own)) all.insert(all.end(), part.begin(), part.end());
  return all;
}

bool is_finite(const LabelScore& score) { return std::isfinite(score.log_probability() + score.mean_logit); }

}  // namespace

void TrainingTotals::add(const StepResult& step) {
  ++steps;
  skipped_steps += std::isfinite(step.gradient_norm) ? 0 : 1;
  rows += step.rows;
  tokens += step.tokens;
  loss += step.loss;
  seconds += step.seconds;
}

Capacity training_capacity(Shapes examples, const TrainingSettings& settings) {
  if (examples.empty()) return {{PassKind::train}};
  // A mean for each rank needs the rows to be dealt as accelerate does it.
  return {
      {PassKind::train},
      settings.averages_tokens ? limits_by_tokens(examples, settings) : limits_by_rows(examples, settings.micro_batch)};
}

TrainStep::TrainStep(World& world, Backend& backend, Engine& engine, const ModelWeights& weights,
                     const TrainingSettings& settings)
    : world_(world),
      engine_(engine),
      settings_(settings),
      limits_(engine.plan().capacity.training),
      gradients_(engine.device(), *backend.training_kernels, backend.collectives.get(), layout(),
                 engine.plan().schedule[engine.plan().segment_of(PassKind::train)].finishes,
                 backend.disks.value().gradients.get()),
      optimizer_(engine.device(), *backend.training_kernels, backend.collectives.get(), engine.store(),
                 backend.host_kernels.get(), backend.disks.value().optimizer.get(), backend.group.replicas.get()),
      scaler_(settings.loss_scale) {
  optimizer_.load(StatePart::weights, *weights.reader);
  if (weights.resumed != nullptr) restore(*weights.resumed);
}

Json TrainStep::state() const { return {{"step", steps_}, {"updates", updates_}, {"loss_scale", scaler_.state()}}; }

void TrainStep::restore(const ShardedCheckpoint& checkpoint) {
  for (const StatePart part : {StatePart::first_moment, StatePart::second_moment}) {
    optimizer_.load(part, checkpoint.reader(part));
  }
  const Json& state = checkpoint.progress();
  steps_ = state.at("step");
  updates_ = state.at("updates");
  scaler_.restore(state.at("loss_scale"));
}

StepResult TrainStep::run(const std::vector<Example>& examples, const RowIndices& rows, Objective& objective,
                          double learning_rate, const Stopwatch& stopwatch) {
  const std::vector<Pack> packs = find_packs(examples, rows);
  StepResult result{.learning_rate = learning_rate, .loss_scale = scaler_.scale(), .rows = std::ssize(packs)};
  int64_t count = 0;
  for (const int64_t row : rows) {
    count += objective.count(examples[row]);
    result.tokens += count_tokens(examples[row]);
    result.row_tokens += examples[row].length;
  }
  const auto divisor = static_cast<double>(std::max<int64_t>(count, 1));
  ++steps_;

  const Placement placement = world_.placement();
  const bool averages_ranks = !settings_.averages_tokens && count > 0 && !objective.has_groups();
  const std::vector<RowIndices> micro_batches =
      averages_ranks
          ? deal_in_turn(packs, settings_.micro_batch, placement)
          : deal_by_tokens(examples, rows,
                           {limits_, engine_.model().spec().hidden, objective.has_groups() && !settings_.has_dropout},
                           placement);
  double own_divisor = divisor;
  if (averages_ranks) {
    int64_t own_count = 0;
    for (const RowIndices& places : micro_batches) {
      for (const int64_t place : places) own_count += objective.count(examples[rows[place]]);
    }
    const int64_t busy_ranks = std::min<int64_t>(placement.size, ceil_div(result.rows, settings_.micro_batch));
    own_divisor = static_cast<double>(std::max<int64_t>(own_count, 1) * busy_ranks);
  }

  gradients_.begin(std::ssize(micro_batches), static_cast<float>(1 / result.loss_scale));
  OwnPart own{.router_loss = start_router_loss()};
  // The first backward already needs the whole step's loads, so the other micro-batches go forward once before it.
  for (size_t i = 1; own.router_loss && i < micro_batches.size(); ++i) {
    engine_.forward(batch_of(examples, rows, micro_batches[i], objective));
    own.router_loss->add(engine_.expert_loads());
    engine_.skip_backward();
  }
  for (const RowIndices& places : micro_batches) {
    run_micro_batch(examples, rows, places, objective, result.loss_scale / own_divisor, own);
  }
  gradients_.complete();
  const auto [loss, squares] = sum_over_ranks(world_, own.loss * (divisor / own_divisor), gradients_.sum_of_squares());
  result.loss = loss / divisor;
  result.gradient_norm = std::sqrt(squares);
  if (own.router_loss) {
    result.loss += own.router_loss->weighted_value();
    result.measures.add("aux_loss", own.router_loss->value());
  }

  const bool is_fp16 = layout().dtype == DType::f16;
  const bool overflowed = !std::isfinite(result.gradient_norm);
  scaler_.update(overflowed);
  if (!std::isfinite(result.loss) || (overflowed && (!is_fp16 || scaler_.is_exhausted()))) {
    throw Divergence(
        "the {} is not finite at step {}, with {}; {}", std::isfinite(result.loss) ? "gradient" : "loss", steps_,
        name_rows(examples, std::isfinite(result.loss) ? rows : rows_of_all_ranks(world_, own.faulty_rows)),
        is_fp16 ? "the model's values may pass fp16's range of 65504, so use bf16"
                : "lower learning_rate, or check the weights for NaN or infinity");
  }
  if (!overflowed) update(result);
  engine_.device().compute().synchronize();
  result.seconds = stopwatch.seconds();
  totals_.add(result);
  return result;
}

std::optional<RouterLoss> TrainStep::start_router_loss() const {
  const ModelSpec& spec = engine_.model().spec();
  const ExpertNeeds& experts = engine_.model().buffer_needs().experts;
  const double weight = settings_.router_loss_weight.value_or(
      settings_.adds_router_loss || spec.asks_for_router_loss ? spec.router_loss_weight.value_or(0) : 0);
  if (weight == 0 || experts.layers == 0) return std::nullopt;
  return RouterLoss(weight, experts.count, experts.chosen);
}

MicroBatch TrainStep::batch_of(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places,
                               const Objective& objective) const {
  MicroBatch batch = micro_batch_of(examples, rows, places);
  batch.temperature = objective.temperature();
  batch.shares_prompts = objective.has_groups() && !settings_.has_dropout;
  const uint64_t stream = random_bits(settings_.seed, steps_);
  for (const int64_t place : settings_.has_dropout ? places : RowIndices())
    batch.dropout_streams.push_back(random_bits(stream, place));
  batch.layer_stream = ~stream;
  return batch;
}

void TrainStep::run_micro_batch(const std::vector<Example>& examples, const RowIndices& rows, const RowIndices& places,
                                Objective& objective, double scale, OwnPart& own) {
  const std::vector<LabelScore> scores = engine_.forward(batch_of(examples, rows, places, objective));
  if (own.router_loss && !own.router_loss->is_settled()) {
    own.router_loss->add(engine_.expert_loads());
    own.router_loss->settle(world_);
  }
  const std::vector<ScoredRow> scored = scored_rows(examples, rows, places, scores);
  WeightedLabels labels = objective.weigh(scored);
  for (LabelWeight& label : labels.weights) label.weight = static_cast<float>(label.weight * scale);
  engine_.backward(std::move(labels.weights), gradients_,
                   own.router_loss ? own.router_loss->load_weights(scaler_.scale()) : std::vector<float>());

  own.loss += labels.loss;
  for (const ScoredRow& row : scored) {
    if (!std::ranges::all_of(row.scores, is_finite)) own.faulty_rows.push_back(rows[row.place]);
  }
}

void TrainStep::update(const StepResult& step) {
  const OptimizerSettings& adam = settings_.optimizer;
  const auto narrow = [](double value) { return static_cast<float>(value); };
  const auto correction = [&, count = static_cast<double>(++updates_)](double beta) {
    return narrow(adam.corrects_bias ? 1 - std::pow(beta, count) : 1);
  };
  // As torch's clip_grad_norm_.
  const double clip =
      adam.max_gradient_norm > 0 ? std::min(1.0, adam.max_gradient_norm / (step.gradient_norm + 1e-6)) : 1;
  const AdamOp rule{.gradient_scale = narrow(clip / step.loss_scale),
                    .rate = narrow(step.learning_rate),
                    .beta1 = narrow(adam.beta1),
                    .beta2 = narrow(adam.beta2),
                    .beta1_complement = narrow(1 - adam.beta1),
                    .beta2_complement = narrow(1 - adam.beta2),
                    .epsilon = narrow(adam.epsilon),
                    .weight_decay = narrow(adam.weight_decay),
                    .decoupled = adam.decoupled,
                    .first_correction = correction(adam.beta1),
                    .second_correction = correction(adam.beta2)};
  const std::vector<size_t> order = in_order_of_use(engine_.plan().schedule, layout().units.size());
  std::function<void(UnitId)> settle;
  if (optimizer_.leaves_units()) settle = [this](UnitId unit) { optimizer_.settle(unit); };
  engine_.change_weights([&] { optimizer_.step(gradients_, rule, adam.decays_everything, order); }, settle);
}

void TrainStep::load_weights(const WeightReader& reader) {
  engine_.change_weights([&] { engine_.store().reload(engine_.device(), reader); });
  optimizer_.load(StatePart::weights, reader);
}

}  // namespace partita
