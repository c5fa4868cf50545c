#include "runtime/forecast/simulation.h"

#include "runtime/forecast/kernel_clock.h"
#include "runtime/forecast/virtual_machine.h"
#include "runtime/search.h"
#include "runtime/training/learner.h"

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
  VirtualRank(const Task& task, const RunPlan& plan, const Cluster& cluster)
      : task_(task), world_(cluster.placement()), backend_(open(cluster)), engine_(backend_, task, plan) {}

  SimulatedStep train() {
    // Each time from the start: the second step of a short epoch may lack rows.
    SimulatedStep step;
    for (int round = 0; round < 2; ++round) {
      Learner learner(world_, backend_, engine_, task_);
      step = measure([&] { return learner.step(/*learning_rate=*/0).tokens / world_.placement().size; });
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
      return std::make_unique<KernelClock>(device_->compute(), cluster.processor(task_.engine.dtype));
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
    const RunPlan& plan = engine_.plan();
    const Model& model = engine_.model();
    std::vector<const Example*> batch;
    std::vector<TokenIds> sources;
    std::vector<TokenIds> inputs;
    std::vector<TokenIds> labels;
    int64_t tokens = 0;
    for (const int64_t index : plan.batches.front()) {
      const Example& example = *batch.emplace_back(&task_.dataset.examples[index]);
      sources.push_back(example.source);
      inputs.push_back(example.inputs);
      labels.push_back(example.labels);
      tokens += task_.generation ? example.max_new_tokens * task_.generation->returned : count_tokens(example);
    }
    const int64_t steps = std::min(plan.limits.steps, kSimulatedSteps);
    const SimulatedStep whole = measure([&] {
      if (plan.has(Phase::encode)) {
        engine_.workspace().set_sources(sources);
        engine_.run(Phase::encode, [&](const Pass& pass) { model.encode(pass); });
      }
      if (plan.has(Phase::step)) simulation.decoding = decode(batch, steps);
      if (plan.has(Phase::score)) {
        engine_.workspace().set_targets(inputs, labels);
        engine_.run(Phase::score, [&](const Pass& pass) { model.score(pass); });
      }
      return tokens;
    });
    simulation.evaluation = combine(whole, plan.limits.steps - steps, simulation.decoding.value_or(SimulatedStep()));
    simulation.evaluation->tokens = tokens;
  }

  // Returns the last step.
  SimulatedStep decode(const std::vector<const Example*>& batch, int64_t steps) {
    Search search(*device_, task_, engine_.workspace());
    search.start(batch);
    SimulatedStep last;
    for (int64_t step = 0; step < steps; ++step) {
      last = measure([&] {
        engine_.run(Phase::step, [&](const Pass& pass) {
          engine_.model().step(pass, std::ssize(batch));
          pass.kernels.search(search.step());
        });
        static_cast<void>(device_->read<float>(engine_.workspace()->logits.reshaped(1, 1)));  // whether rows go on
        return std::ssize(batch);
      });
    }
    return last;
  }

  const Task& task_;
  MirroredWorld world_;
  VirtualDevice* device_ = nullptr;
  SimulatedLink* link_ = nullptr;
  int64_t disk_bytes_ = 0;
  Backend backend_;
  Engine engine_;
};

}  // namespace

Simulation simulate(const Task& task, const RunPlan& plan, const Cluster& cluster) {
  VirtualRank rank(task, plan, cluster);
  Simulation simulation;
  if (plan.has(Phase::train)) simulation.training = rank.train();
  if (!plan.batches.empty()) rank.evaluate(simulation);
  return simulation;
}

}  // namespace partita
