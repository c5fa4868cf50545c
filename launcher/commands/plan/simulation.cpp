#include "launcher/commands/plan/simulation.h"

#include "launcher/commands/plan/kernel_clock.h"
#include "launcher/commands/plan/virtual_machine.h"
#include "runtime/data/batching.h"
#include "runtime/data/row_order.h"
#include "runtime/generation/generator.h"
#include "runtime/training/train_step.h"

namespace partita {
namespace {

// Generation is simulated for so many times the rows in flight, by when it has reached its steady pace.
constexpr int64_t kSimulatedBatches = 3;

// first + times * other
SimulatedStep combine(const SimulatedStep& first, int64_t times, const SimulatedStep& other) {
  return {first.seconds + static_cast<double>(times) * other.seconds,
          first.compute_seconds + static_cast<double>(times) * other.compute_seconds,
          first.tokens + times * other.tokens,
          first.gathered_bytes + times * other.gathered_bytes,
          first.reduced_bytes + times * other.reduced_bytes,
          first.exchanged_bytes + times * other.exchanged_bytes,
          first.disk_bytes + times * other.disk_bytes};
}

SimulatedStep mean_of(const SimulatedStep& sum, int64_t count) {
  return {sum.seconds / static_cast<double>(count),
          sum.compute_seconds / static_cast<double>(count),
          sum.tokens / count,
          sum.gathered_bytes / count,
          sum.reduced_bytes / count,
          sum.exchanged_bytes / count,
          sum.disk_bytes / count};
}

class VirtualRank final : public Policy {
 public:
  VirtualRank(const CheckedJob& checked, const MemoryPlan& plan, const Cluster& cluster)
      : checked_(checked),
        world_(cluster.placement()),
        backend_(open(cluster, plan.layout.groups)),
        engine_(backend_, *checked.weights.model, *checked.weights.reader, plan, checked.weights.reader.get()) {}

  SimulatedStep train() {
    const TrainingSettings& settings = checked_.engine.training.value();
    const int ranks = world_.placement().size;
    RowOrder order(checked_.training_data.examples.shapes(), settings, ranks);
    train_step_.emplace(world_, backend_, engine_, checked_.weights, settings);
    std::unique_ptr<Recipe> recipe;
    SimulatedStep step;
    for (int round = 0; round < 2; ++round) {
      // The second round is timed, and must not find the reference's scores from the first.
      if (!recipe || settings.holds_reference) recipe = checked_.make_recipe(checked_.recipe_parts(world_, *this));
      DataPosition start;
      step = measure([&] { return recipe->take_step(order, start, {}).tokens / ranks; });
    }
    return step;
  }

  void evaluate(Simulation& simulation) {
    if (checked_.evaluation.generation() != nullptr) return generate(checked_.evaluation, simulation);
    for (int round = 0; round < 2; ++round) {
      simulation.evaluation = measure([&] {
        const RowIndices& batch = checked_.evaluation.batches.front();
        if (engine_.model().encoder()) engine_.encode(tokens_of(examples(), batch, &Example::source));
        score(batch);
        int64_t tokens = 0;
        for (const int64_t index : batch) tokens += count_tokens(examples()[index]);
        return tokens;
      });
    }
  }

 private:
  // The plan has room for all that a recipe asks.
  TrainStep& train_step(const Capacity& /*needed*/) override { return train_step_.value(); }
  Engine& engine_to_score(const Capacity& /*needed*/) override { return engine_; }
  void cut(EvalSet& /*set*/) override {}
  Evaluation evaluate(const EvalSet& set, const EvaluationCallbacks& /*callbacks*/) override {
    Simulation unused;
    generate(set, unused, /*most_batches=*/kLargestBatch);
    Evaluation evaluation;
    for (const Example& prompt : set.data.examples) {
      const Generated longest{TokenIds(prompt.max_new_tokens), RowState::ended, 0,
                              std::vector<float>(prompt.max_new_tokens)};
      evaluation.rows.push_back({.sequences = std::vector(set.settings.generation.value().returned, longest)});
    }
    return evaluation;
  }

  Backend open(const Cluster& cluster, int groups) {
    auto device = std::make_unique<VirtualDevice>(cluster);
    auto link = std::make_unique<SimulatedLink>(device->transfer(), cluster.ranks, cluster.link(),
                                                [&](RankSplit part) { return cluster.link(part); });
    device_ = device.get();
    link_ = link.get();
    const auto clock = [&] {
      return std::make_unique<KernelClock>(device_->compute(), cluster.processor(checked_.engine.dtype));
    };
    const auto disk = [&] { return std::make_unique<VirtualDisk>(cluster.disk_bytes_per_second(), disk_bytes_); };
    Backend backend{.device = std::move(device),
                    .kernels = clock(),
                    .collectives = std::move(link),
                    .training_kernels = clock(),
                    .host_kernels = std::make_unique<KernelClock>(device_->host(), cluster.host_processor()),
                    .disks = Disks{disk(), disk(), disk(), disk()}};
    backend.form_groups(world_, groups);
    return backend;
  }

  SimulatedStep totals() {
    device_->compute().synchronize();
    return {device_->host().now(),    device_->compute().busy(),  0,          engine_.counts().gathers.gathered_bytes,
            link_->traffic().reduced, link_->traffic().exchanged, disk_bytes_};
  }

  // `work` returns its tokens.
  SimulatedStep measure(const std::function<int64_t()>& work) {
    const SimulatedStep before = totals();
    const int64_t tokens = work();
    SimulatedStep step = combine(totals(), -1, before);
    step.tokens = tokens;
    return step;
  }

  const std::vector<Example>& examples() const { return checked_.evaluation.data.examples; }

  void score(const RowIndices& batch) {
    engine_.score(tokens_of(examples(), batch, &Example::inputs), tokens_of(examples(), batch, &Example::labels));
  }

  // No search stops before its greatest length, since no kernel computes anything.
  void generate(const EvalSet& set, Simulation& simulation, int64_t most_batches = kSimulatedBatches) {
    const std::vector<Example>& examples = set.data.examples;
    const GenerationSettings& settings = set.settings.generation.value();
    const BatchLimits& limits = set.limits;
    RowIndices rows = in_order_of_prompts(examples);
    rows.resize(std::min(ceil_div(std::ssize(rows), world_.placement().size), most_batches * limits.sequences));
    Generator generator(world_, engine_);
    generator.start(settings, examples, limits, set.data.has_loss);
    int64_t tokens = 0;
    for (const int64_t index : rows) {
      generator.add(index);
      tokens += examples[index].max_new_tokens * settings.returned;
    }
    device_->transfer().synchronize();  // the pinned units are in place

    SimulatedStep decoding;
    int64_t decode_steps = 0;
    simulation.evaluation = measure([&] {
      if (set.data.has_loss && !engine_.model().encoder()) {
        for (const RowIndices& batch :
             make_batches(examples, rows, /*has_encoder=*/false, limits.sequences, limits.target_tokens))
          score(batch);
      }
      for (Generator::Events events; !events.pauses;) {
        const EngineCounts before = engine_.counts();
        const SimulatedStep step = measure([&] {
          events = generator.step({}, /*wants_pause=*/false);
          return (engine_.counts().decoded_rows - before.decoded_rows) * settings.returned / settings.rules.width;
        });
        if (events.encoded && set.data.has_loss) score(*events.encoded);
        const bool only_decodes = engine_.counts().prefilled_tokens == before.prefilled_tokens &&
                                  engine_.counts().decoded_rows > before.decoded_rows;
        if (!only_decodes) continue;
        decoding = combine(decoding, 1, step);
        ++decode_steps;
      }
      return tokens;
    });
    if (decode_steps > 0) simulation.decoding = mean_of(decoding, decode_steps);
  }

  const CheckedJob& checked_;
  MirroredWorld world_;
  VirtualDevice* device_ = nullptr;
  SimulatedLink* link_ = nullptr;
  int64_t disk_bytes_ = 0;
  Backend backend_;
  Engine engine_;
  std::optional<TrainStep> train_step_;
};

}  // namespace

Simulation simulate(const CheckedJob& checked, const MemoryPlan& plan, const Cluster& cluster) {
  VirtualRank rank(checked, plan, cluster);
  Simulation simulation;
  if (plan.capacity.has(PassKind::train)) simulation.training = rank.train();
  if (!checked.evaluation.empty()) rank.evaluate(simulation);
  return simulation;
}

}  // namespace partita
