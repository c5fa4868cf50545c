#include "runtime/engine/engine.h"

#include <bit>

namespace partita {
namespace {

bool need_same_executor(const MemoryPlan& one, const MemoryPlan& other) {
  const auto in_place_rows = [](const MemoryPlan& plan) {
    return plan.decodes_in_place() ? plan.capacity.inference.decode_rows : 0;
  };
  return one.capacity.passes == other.capacity.passes && one.gathers.gathers_like(other.gathers) &&
         in_place_rows(one) == in_place_rows(other);
}

}  // namespace

Engine::Engine(Backend& backend, const Model& model, const WeightReader& weights, const MemoryPlan& plan,
               const WeightReader* reference)
    : backend_(backend),
      model_(model),
      layout_(plan.layout),
      plan_(plan),
      weights_(weights),
      reference_(reference),
      store_(*backend.device, layout_, weights, backend.disks.value().weights.get()),
      reference_store_(plan.holds_reference ? std::make_unique<ShardStore>(*backend.device, store_, *reference,
                                                                           backend.disks.value().reference.get())
                                            : nullptr),
      timeline_(*backend.device) {
  allocate();
}

void Engine::allocate() {
  const Capacity& capacity = plan_.capacity;
  if (!inference_) {
    inference_ = std::make_unique<Allocated<PassBuffers>>(device(), model_, layout_.dtype, plan_.inference,
                                                          PassBuffers::Kind::lent_slots);
    buffers().scratch.fill_positions(device(), model_.spec());
  }
  if (!shared_) {
    shared_ = std::make_unique<CacheAndTape>(device(), backend_.training_kernels.get(), model_, plan_, buffers().cache);
    ++cache_version_;
  }
  if (executor_) return;
  executor_ = std::make_unique<Executor>(device(), kernels(), backend_.collectives_of_group(), store_, plan_.schedule,
                                         plan_.gathers, backend_.training_kernels.get(), capacity.inference.decode_rows,
                                         &timeline_);
}

bool Engine::keeps_buffers_under(const MemoryPlan& plan) const {
  return plan.inference == plan_.inference && plan.capacity.search_bytes == plan_.capacity.search_bytes;
}

// All that changes is freed before any more is taken.
void Engine::follow(const MemoryPlan& plan) {
  if (executor_) {
    executor_->settle_all();
    executor_->drain();
  }
  const bool moves_cache =
      plan.inference != plan_.inference || plan.capacity.training != plan_.capacity.training || plan.tape != plan_.tape;
  if (moves_cache || !need_same_executor(plan, plan_)) graphs_.clear();
  if (moves_cache) shared_.reset();
  if (plan.inference != plan_.inference) inference_.reset();
  if (!need_same_executor(plan, plan_)) {
    counts_ = counts();
    executor_.reset();
    timeline_.pause();
  }
  plan_ = plan;
  allocate();
}

void Engine::encode(std::span<const TokenIds> sources, const std::vector<int32_t>& slots,
                    const BlockObserver& observer) {
  buffers().batch.set_sources(device(), sources, slots);
  run_encoder(observer);
}

void Engine::run_encoder(const BlockObserver& observer) {
  counts_.prefilled_tokens += buffers().batch.sources.ids.rows;
  shared_->turn_to_cache();
  begin_pass(PassKind::prefill);
  model_.encode(inference_pass(observer));
  end_pass();
}

std::vector<LabelScore> Engine::score(std::span<const TokenIds> inputs, std::span<const TokenIds> labels,
                                      float temperature) {
  Batch& batch = buffers().batch;
  batch.temperature = 1;
  batch.token_temperature = temperature;
  batch.set_targets(device(), inputs, labels);
  return score_targets();
}

std::vector<LabelScore> Engine::score(const MicroBatch& rows) {
  buffers().batch.set_rows(device(), rows);
  if (model_.encoder()) run_encoder({});
  return score_targets();
}

std::vector<LabelScore> Engine::score_targets() {
  begin_pass(PassKind::score);
  model_.score(inference_pass());
  end_pass();
  return buffers().batch.read_scores(device(), model_.spec().vocabulary);
}

Logits Engine::compute_logits(std::span<const TokenIds> inputs, const BlockObserver& observer) {
  Batch& batch = buffers().batch;
  batch.set_targets(device(), inputs, inputs);  // any labels will do, so long as none is ignored
  Logits logits;
  logits.memory = Arena::fitted(device(), [&](Arena& arena) {
    logits.values = arena.take(DType::f32, batch.targets.ids.rows, model_.spec().vocabulary);
  });
  begin_pass(PassKind::score);
  model_.compute_logits(inference_pass(observer), logits.values);
  end_pass();
  return logits;
}

void Engine::step(PassKind kind, int64_t most_tokens) {
  const StepBatch& batch = buffers().batch.step;
  counts_.decoded_rows += batch.sampled;
  counts_.prefilled_tokens += batch.tokens - batch.sampled;
  executor_->set_decode_rows(most_tokens);
  shared_->turn_to_cache();
  begin_pass(kind);
  model_.step(inference_pass());
  end_pass();
}

// 1 to 8, 10, 12, 14, 16, 20, 24 and so on: few shapes, of which padding is less than a fifth. A step of more rows
// takes longer than the host needs to launch it.
int64_t Engine::graph_rows(int64_t rows) const {
  constexpr int64_t kMostRows = 256;
  if (!device().supports_graphs() || rows > kMostRows) return 0;
  const auto unit = static_cast<int64_t>(std::max<uint64_t>(1, std::bit_floor(static_cast<uint64_t>(rows)) / 4));
  return std::min(round_up(rows, unit), plan_.inference.decode_rows);
}

void Engine::replay_decode(const DecodeShape& shape) {
  // A streamed step waits for its gathers and not for launches, so one that is timed loses little without its graph.
  if (plan_.decoding.strategy == DecodeStrategy::streamed && timeline_.times_next(pass_name(PassKind::decode))) {
    return step(PassKind::decode, shape.rows);
  }
  shared_->turn_to_cache();
  auto graph = graphs_.find(shape);
  if (graph == graphs_.end()) {
    device().compute().synchronize();
    const Stopwatch stopwatch;
    timeline_.pause();
    executor_->set_decode_rows(shape.rows);
    const auto enqueue = [&](ParameterSource&) { model_.step(inference_pass()); };
    graph = graphs_.emplace(shape, executor_->capture(plan_.segment_of(PassKind::decode), enqueue)).first;
    ++counts_.graphs;
    counts_.capture_seconds += stopwatch.seconds();
  }
  counts_.decoded_rows += shape.rows;
  timeline_.begin_pass(pass_name(PassKind::decode));
  executor_->replay(graph->second);
  timeline_.end(Timeline::Lane::passes);
}

// Forward and backward are one segment of the trace, so the last gathers of one overlap the start of the other.
std::vector<LabelScore> Engine::forward(const MicroBatch& rows) {
  if (shared_->turn_to_training()) ++cache_version_;
  TrainingBuffers& buffers = shared_->training();
  buffers.batch.set_rows(device(), rows);
  layer_stream_ = rows.layer_stream;
  has_dropout_ = !rows.dropout_streams.empty();
  buffers.tape.set_dropout_keys(device(), rows.dropout_streams, rows.sources, rows.labels);
  const TrainingPass training = training_pass(nullptr);
  training.kernels.clear(training.scratch.expert_loads);
  begin_pass(PassKind::train);
  model_.forward(buffers.pass(*executor_, kernels(), &training), buffers.tape);
  return buffers.batch.read_scores(device(), model_.spec().vocabulary);
}

void Engine::backward(std::vector<LabelWeight> weights, GradientSink& gradients, std::vector<float> load_weights) {
  TrainingBuffers& buffers = shared_->training();
  if (std::ssize(weights) != buffers.batch.label_places.rows) {
    throw Error("backward got {} weights for {} labels", weights.size(), buffers.batch.label_places.rows);
  }
  for (LabelWeight& label : weights) label.weight /= buffers.batch.temperature;
  device().write(buffers.tape.label_weights, weights);
  const TrainingPass training = training_pass(&gradients);
  load_weights.resize(training.scratch.load_weights.cols);
  device().write(training.scratch.load_weights, load_weights);
  executor_->settle_all();  // the last update reads the gradients that backward replaces
  model_.backward(buffers.pass(*executor_, kernels(), &training), buffers.tape);
  end_pass();
}

std::vector<ExpertLoad> Engine::expert_loads() {
  return device().read<ExpertLoad>(shared_->training().tape.scratch.expert_loads);
}

void Engine::skip_backward() {
  shared_->training().batch.set_rows(device(), {});
  FinishRecorder nowhere;
  backward({}, nowhere);
}

void Engine::change_weights(const std::function<void()>& change, std::function<void(UnitId)> settle) {
  ++cache_version_;
  is_as_loaded_ = false;
  executor_->change_weights(
      [&] {
        timeline_.begin(Timeline::Lane::compute, "update");
        change();
        timeline_.end(Timeline::Lane::compute);
      },
      std::move(settle));
}

void Engine::with_reference(const std::function<void()>& work) {
  if (!has_reference()) throw Error("the reference's weights are not at hand");
  if (reference_ == &weights_ && is_as_loaded_) return work();
  use_weights(/*of_reference=*/true);
  try {
    work();
  } catch (...) {
    if (layout_.ranks == 1) use_weights(/*of_reference=*/false);  // with more, the job is ending
    throw;
  }
  use_weights(/*of_reference=*/false);
}

void Engine::use_weights(bool of_reference) {
  if (reference_store_) return executor_->read_from(of_reference ? *reference_store_ : store_);
  executor_->change_weights([&] { store_.reload(device(), of_reference ? *reference_ : weights_); });
}

// A mode's trace depends on the model alone, so every executor holds the one recording.
EngineCounts Engine::counts() const {
  EngineCounts all = counts_;
  if (!executor_) return all;
  all.gathers += executor_->counts();
  all.peak_live_bytes = std::max(all.peak_live_bytes, executor_->peak_live_bytes());
  for (const auto& [mode, counts] : executor_->traces()) {
    TraceCounts& sum = all.traces[mode];
    sum = {counts.recorded, sum.replayed + counts.replayed, sum.invalidations + counts.invalidations};
  }
  return all;
}

void Engine::begin_pass(PassKind kind) {
  timeline_.begin_pass(pass_name(kind));
  executor_->begin_pass(plan_.segment_of(kind));
}

void Engine::end_pass() {
  executor_->end_pass();
  timeline_.end(Timeline::Lane::passes);
}

Pass Engine::inference_pass(const BlockObserver& observer) {
  Pass pass = buffers().pass(*executor_, kernels());
  pass.observer = observer;
  return pass;
}

TrainingPass Engine::training_pass(GradientSink* gradients) {
  return {*backend_.training_kernels,
          shared_->training().tape.scratch,
          gradients,
          has_dropout_,
          layer_stream_,
          shared_->pager()};
}

std::string Engine::pass_name(PassKind kind) const {
  return fmt::format("{}: {}", name_of(plan_.schedule[plan_.segment_of(kind)].mode), name_of(kind));
}

}  // namespace partita
