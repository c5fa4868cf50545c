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

class VirtualRank {
 public:
  VirtualRank(const CheckedJob& checked, const MemoryPlan& plan, const Cluster& cluster)
      : checked_(checked),
        world_(cluster.placement()),
        backend_(open(cluster)),
        engine_(backend_, *checked.weights.model, *checked.weights.reader, plan) {}

  SimulatedStep train() {
    const TrainingSettings& settings = checked_.engine.training.value();
    const std::vector<Example>& examples = checked_.training_data.examples;
    const int ranks = world_.placement().size;
    DataPosition start;
    const RowIndices rows = RowOrder(examples, settings, ranks).take(start);
    const CrossEntropy objective(checked_.engine.loss);
    TrainStep train_step(world_, backend_, engine_, checked_.weights, settings);
    SimulatedStep step;
    for (int round = 0; round < 2; ++round) {
      step = measure([&] { return train_step.run(examples, rows, objective, /*learning_rate=*/0).tokens / ranks; });
    }
    return step;
  }

  void evaluate(Simulation& simulation) {
    if (checked_.evaluation.generation() != nullptr) return generate(simulation);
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
  Backend open(const Cluster& cluster) {
    auto device = std::make_unique<VirtualDevice>(cluster);
    auto link = std::make_unique<SimulatedLink>(device->transfer(), cluster.ranks, cluster.link());
    device_ = device.get();
    link_ = link.get();
    const auto clock = [&] {
      return std::make_unique<KernelClock>(device_->compute(), cluster.processor(checked_.engine.dtype));
    };
    const auto disk = [&] { return std::make_unique<VirtualDisk>(cluster.disk_bytes_per_second(), disk_bytes_); };
    return {.device = std::move(device),
            .kernels = clock(),
            .collectives = std::move(link),
            .training_kernels = clock(),
            .host_kernels = std::make_unique<KernelClock>(device_->host(), cluster.host_processor()),
            .disks = Disks{disk(), disk(), disk()}};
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
  void generate(Simulation& simulation) {
    const EvalSet& set = checked_.evaluation;
    const GenerationSettings& settings = set.settings.generation.value();
    const BatchLimits& limits = set.limits;
    RowIndices rows = in_order_of_prompts(examples());
    rows.resize(std::min(ceil_div(std::ssize(rows), world_.placement().size), kSimulatedBatches * limits.sequences));
    Generator generator(world_, engine_);
    generator.start(settings, examples(), limits, set.data.has_loss);
    int64_t tokens = 0;
    for (const int64_t index : rows) {
      generator.add(index);
      tokens += examples()[index].max_new_tokens * settings.returned;
    }
    device_->transfer().synchronize();  // the pinned units are in place

    SimulatedStep decoding;
    int64_t decode_steps = 0;
    simulation.evaluation = measure([&] {
      if (set.data.has_loss && !engine_.model().encoder()) {
        for (const RowIndices& batch :
             make_batches(examples(), rows, /*has_encoder=*/false, limits.sequences, limits.target_tokens))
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
