#include "launcher/commands/plan/simulation.h"

#include "launcher/commands/plan/kernel_clock.h"
#include "launcher/commands/plan/virtual_machine.h"
#include "runtime/data/row_order.h"
#include "runtime/generation/search.h"
#include "runtime/training/train_step.h"

namespace partita {
namespace {

// Decode steps are all alike, so only so many are run.
constexpr int64_t kSimulatedSteps = 4;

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
    const CrossEntropy objective(checked_.engine.label_smoothing);
    TrainStep train_step(world_, backend_, engine_, checked_.weights, settings);
    SimulatedStep step;
    for (int round = 0; round < 2; ++round) {
      step = measure([&] { return train_step.run(examples, rows, objective, /*learning_rate=*/0).tokens / ranks; });
    }
    return step;
  }

  void evaluate(Simulation& simulation) {
    for (int round = 0; round < 2; ++round) run_batch(simulation);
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

  void run_batch(Simulation& simulation) {
    const EvalSet& set = checked_.evaluation;
    const GenerationSettings* generation = set.generation();
    const Capacity& capacity = engine_.plan().capacity;
    std::vector<const Example*> batch;
    std::vector<TokenIds> sources;
    std::vector<TokenIds> inputs;
    std::vector<TokenIds> labels;
    int64_t tokens = 0;
    for (const int64_t index : set.batches.front()) {
      const Example& example = *batch.emplace_back(&set.data.examples[index]);
      sources.push_back(example.source);
      inputs.push_back(example.inputs);
      labels.push_back(example.labels);
      tokens += generation != nullptr ? example.max_new_tokens * generation->returned : count_tokens(example);
    }
    const int64_t steps = std::min(set.limits.decode_steps, kSimulatedSteps);
    const SimulatedStep whole = measure([&] {
      if (capacity.has(PassKind::prefill)) engine_.prefill(sources);
      if (generation != nullptr) simulation.decoding = decode(*generation, batch, steps);
      if (capacity.has(PassKind::score)) engine_.score(inputs, labels);
      return tokens;
    });
    simulation.evaluation =
        combine(whole, set.limits.decode_steps - steps, simulation.decoding.value_or(SimulatedStep()));
    simulation.evaluation->tokens = tokens;
  }

  // Returns the last step.
  SimulatedStep decode(const GenerationSettings& settings, const std::vector<const Example*>& batch, int64_t steps) {
    Search search(*device_, settings, engine_.model().spec(), engine_.buffers(), engine_.limits());
    search.start(batch);
    SimulatedStep last;
    for (int64_t step = 0; step < steps; ++step) {
      last = measure([&] {
        engine_.decode(std::ssize(batch), search.step());
        static_cast<void>(device_->read<float>(engine_.buffers().scratch.logits.reshaped(1, 1)));  // whether rows go on
        return std::ssize(batch);
      });
    }
    return last;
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
