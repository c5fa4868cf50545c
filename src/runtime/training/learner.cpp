#include "runtime/training/learner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "core/random.h"
#include "runtime/loss.h"
#include "runtime/stopwatch.h"

namespace partita {
namespace {

// In rank order, so that every rank gets the same bits.
std::array<double, 2> sum_over_ranks(World& world, const std::array<double, 2>& mine) {
  std::array<double, 2> sums{};
  for (const std::string& bytes : world.all_gather({reinterpret_cast<const char*>(mine.data()), sizeof(mine)})) {
    std::array<double, 2> theirs{};
    std::memcpy(theirs.data(), bytes.data(), sizeof(theirs));
    sums = {sums[0] + theirs[0], sums[1] + theirs[1]};
  }
  return sums;
}

Batch rows_of_all_ranks(World& world, const Batch& mine) {
  Batch all;
  for (const std::string& part : world.all_gather(Json(mine).dump())) {
    for (const Json& row : Json::parse(part)) all.push_back(row);
  }
  return all;
}

std::string name_rows(const std::vector<Example>& examples, Batch rows) {
  constexpr size_t kMostNamed = 32;
  for (int64_t& row : rows) row += examples[row].skipped_before;
  std::ranges::sort(rows);
  const size_t named = std::min(rows.size(), kMostNamed);
  return fmt::format("the row{} of index {}{}", rows.size() == 1 ? "" : "s",
                     fmt::join(std::span(rows).first(named), ", "),
                     named < rows.size() ? fmt::format(" and {} more", rows.size() - named) : "");
}

}  // namespace

void TrainingTotals::add(const StepResult& step) {
  ++steps;
  skipped_steps += std::isfinite(step.gradient_norm) ? 0 : 1;
  rows += step.rows;
  tokens += step.tokens;
  loss += step.loss;
  seconds += step.seconds;
}

Learner::Learner(World& world, Backend& backend, Engine& engine, const Task& task)
    : world_(world),
      engine_(engine),
      kernels_(*backend.training_kernels),
      task_(task),
      settings_(task.engine.training.value()),
      gradients_(engine.device(), kernels_, backend.collectives.get(), engine.store().layout(),
                 engine.plan().schedule[engine.plan().segment_of(Phase::train)].finishes,
                 backend.disks.value().gradients.get()),
      optimizer_(engine.device(), kernels_, backend.collectives.get(), engine.store(), backend.host_kernels.get(),
                 backend.disks.value().optimizer.get()),
      scaler_(settings_.loss_scale) {
  const std::vector<Example>& examples = task.training_data.examples;
  if (!examples.empty()) order_.emplace(examples, settings_, world.placement().size);
  fit_plan();
  optimizer_.load(StatePart::weights, *task.weights);
  if (task.resumed != nullptr) restore(*task.resumed);
}

Learner::Activations::Activations(Device& device, const Task& task, const BatchLimits& limits)
    : workspace(device, task.model->spec(), task.engine.dtype, limits),
      tape(device, task.model->spec(), task.engine.dtype, limits, task.engine.training.value().recomputes) {}

void Learner::fit_plan() {
  const BatchLimits& limits = engine_.plan().training_limits;
  if (activations_ && activations_->workspace.limits() == limits) return;
  activations_.reset();
  activations_ = std::make_unique<Activations>(engine_.device(), task_, limits);
}

int64_t Learner::activation_bytes(const Task& task, const BatchLimits& limits) {
  const ModelSpec& spec = task.model->spec();
  return Workspace::bytes_needed(spec, task.engine.dtype, limits) +
         Tape::bytes_needed(spec, task.engine.dtype, limits, task.engine.training.value().recomputes);
}

Json Learner::state() const {
  return {{"step", steps_},
          {"updates", updates_},
          {"epoch", position_.epoch},
          {"row", position_.row},
          {"rows", task_.training_data.examples.size()},
          {"global_batch", settings_.micro_batch * settings_.accumulation * world_.placement().size},
          {"loss_scale", scaler_.state()}};
}

void Learner::restore(const ShardedCheckpoint& checkpoint) {
  for (const StatePart part : {StatePart::first_moment, StatePart::second_moment}) {
    optimizer_.load(part, checkpoint.reader(part));
  }
  const Json& state = checkpoint.progress();
  steps_ = state.at("step");
  updates_ = state.at("updates");
  position_ = {state.at("epoch"), state.at("row")};
  scaler_.restore(state.at("loss_scale"));
}

StepResult Learner::step(double learning_rate) {
  return step(task_.training_data.examples, order_.value().take(position_), learning_rate);
}

StepResult Learner::step(const std::vector<Example>& examples, double learning_rate) {
  Batch rows(examples.size());
  std::iota(rows.begin(), rows.end(), 0);
  return step(examples, rows, learning_rate);
}

StepResult Learner::step(const std::vector<Example>& examples, const Batch& rows, double learning_rate) {
  const Stopwatch stopwatch;
  StepResult result{.learning_rate = learning_rate, .loss_scale = scaler_.scale(), .rows = std::ssize(rows)};
  double labels = 0;
  for (const int64_t row : rows) {
    labels += static_cast<double>(count_labels(examples[row]));
    result.tokens += count_tokens(examples[row]);
  }
  labels = std::max(labels, 1.0);
  ++steps_;

  const Placement placement = world_.placement();
  const std::vector<Batch> passes = settings_.averages_tokens
                                        ? deal(examples, rows, settings_.micro_batch, placement)
                                        : deal_in_turn(result.rows, settings_.micro_batch, placement);
  // What this rank's sum is divided by.
  double divisor = labels;
  if (!settings_.averages_tokens) {
    int64_t own = 0;
    for (const Batch& places : passes) {
      for (const int64_t place : places) own += count_labels(examples[rows[place]]);
    }
    const int64_t busy_ranks = std::min<int64_t>(placement.size, ceil_div(result.rows, settings_.micro_batch));
    divisor = static_cast<double>(std::max<int64_t>(own, 1) * busy_ranks);
  }
  gradients_.begin(std::ssize(passes), static_cast<float>(1 / result.loss_scale));
  double own_loss = 0;
  Batch faulty;
  for (const Batch& places : passes) {
    own_loss += run_pass(examples, rows, places, static_cast<float>(result.loss_scale / divisor), faulty);
  }
  gradients_.complete();
  const auto [loss, squares] = sum_over_ranks(world_, {own_loss * (labels / divisor), gradients_.sum_of_squares()});
  result.loss = loss / labels;
  result.gradient_norm = std::sqrt(squares);

  const bool is_fp16 = task_.engine.dtype == DType::f16;
  const bool overflowed = !std::isfinite(result.gradient_norm);
  scaler_.update(overflowed);
  if (!std::isfinite(result.loss) || (overflowed && (!is_fp16 || scaler_.is_exhausted()))) {
    throw Divergence("the {} is not finite at step {}, with {}; {}", std::isfinite(result.loss) ? "gradient" : "loss",
                     steps_, name_rows(examples, std::isfinite(result.loss) ? rows : rows_of_all_ranks(world_, faulty)),
                     is_fp16 ? "the model's values may pass fp16's range of 65504, so use bf16"
                             : "lower learning_rate, or check the weights for NaN or infinity");
  }
  if (!overflowed) update(result);
  engine_.device().compute().synchronize();
  result.seconds = stopwatch.seconds();
  totals_.add(result);
  return result;
}

double Learner::run_pass(const std::vector<Example>& examples, const Batch& rows, const Batch& places, float loss_scale,
                         Batch& faulty) {
  Workspace& workspace = activations_->workspace;
  Tape& tape = activations_->tape;
  std::vector<TokenIds> sources;
  std::vector<TokenIds> inputs;
  std::vector<TokenIds> labels;
  std::vector<uint64_t> streams;
  for (const int64_t place : places) {
    const Example& example = examples[rows[place]];
    sources.push_back(example.source);
    inputs.push_back(example.inputs);
    labels.push_back(example.labels);
    streams.push_back(random_bits(random_bits(settings_.seed, steps_), place));
  }
  if (task_.model->spec().encoder) workspace.set_sources(sources);
  workspace.set_targets(inputs, labels);
  tape.set_dropout_keys(streams, sources, labels);

  const Training training{kernels_, gradients_, tape, loss_scale, static_cast<float>(task_.engine.label_smoothing)};
  engine_.run(Phase::train, [&](const Pass& pass) {
    task_.model->train({pass.parameters, pass.kernels, workspace, {}, &training});
  });
  double loss = 0;
  const std::vector<LogitSummary> summaries = read_summaries(engine_.device(), workspace);
  auto next = summaries.begin();
  for (const int64_t place : places) {
    bool is_finite = true;
    for (int64_t label = count_labels(examples[rows[place]]); label > 0; --label) {
      const double own = label_loss(*next++, task_);
      is_finite &= std::isfinite(own);
      loss += own;
    }
    if (!is_finite) faulty.push_back(rows[place]);
  }
  return loss;
}

void Learner::update(const StepResult& step) {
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
  engine_.change_weights([&] { optimizer_.step(gradients_, rule, adam.decays_everything); });
}

void Learner::load_weights(const WeightReader& reader) {
  engine_.change_weights([&] { engine_.store().load(engine_.device(), reader); });
  optimizer_.load(StatePart::weights, reader);
}

}  // namespace partita
