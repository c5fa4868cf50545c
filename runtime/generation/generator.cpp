#include "runtime/generation/generator.h"

#include <algorithm>
#include <utility>

namespace partita {
namespace {

PageAllocator pages_of(Engine& engine) {
  return PageAllocator(engine.plan().inference.cache_slots / kPageSlots,
                       engine.buffers().cache.window_slots() / kPageSlots);
}

bool needs_other_ranks(const MemoryPlan& plan) {
  const auto has_collectives = [&](PassKind kind) {
    const size_t segment = plan.segment_of(kind);
    return kind != PassKind::train && (plan.schedule[segment].in_place || plan.gathers.segments[segment].streams());
  };
  return plan.layout.group_size() > 1 && std::ranges::any_of(plan.capacity.passes, has_collectives);
}

}  // namespace

Generator::Generator(World& world, Engine& engine)
    : world_(engine.group() != nullptr ? *engine.group() : world),
      engine_(engine),
      pages_(pages_of(engine)),
      cache_version_(engine.cache_version()),
      turns_{Turn{{engine.device(), engine.kernels()}}, Turn{{engine.device(), engine.kernels()}}} {}

// A call that was interrupted may have left copies under way.
Generator::~Generator() {
  try {
    for (Turn& turn : turns_) turn.transfers.wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a device that has failed copies nothing more
  }
}

void Generator::start(const GenerationSettings& settings, const std::vector<Example>& examples,
                      const BatchLimits& limits, bool scores) {
  engine_.settle_weights();
  const bool was_interrupted = scheduler_ && is_busy();
  if (was_interrupted || cache_version_ != engine_.cache_version()) forget_prompts();
  cache_version_ = engine_.cache_version();
  for (Turn& turn : turns_) {
    turn.transfers.wait();
    turn.transfers.clear();
    turn.watched.clear();
    turn.fetched.clear();
  }
  if (!search_ || !search_->serves(settings)) {
    search_.emplace(engine_.device(), settings, engine_.model(), engine_.buffers(), engine_.plan().inference);
  }
  const int width = settings.rules.rows_of_a_search();
  const bool has_encoder = engine_.model().encoder().has_value();
  scheduler_.emplace(
      pages_, SchedulerLimits{limits.decode_rows / width, width, limits.step_tokens, has_encoder ? limits.sequences : 0,
                              limits.source_tokens, engine_.buffers().cache.window()});
  examples_ = &examples;
  scores_ = scores;
  in_lockstep_ = needs_other_ranks(engine_.plan());
  samples_ = settings.rules.width / width;
  admits_ = true;
  idle_steps_ = 0;
  started_.clear();
  unfinished_.clear();
}

void Generator::forget_prompts() { pages_ = pages_of(engine_); }

// An encoder reads its source as a whole, so only the samples of one example share any of it.
void Generator::add(int64_t index) {
  const Example& example = examples_->at(index);
  const Search& search = search_.value();
  Request request{.prompt = search.prompt_of(example),
                  .root = engine_.model().encoder() ? next_root_++ : 0,
                  .encode_cost = std::max(std::ssize(example.source), scores_ ? std::ssize(example.inputs) : 0),
                  .min_steps = static_cast<int32_t>(example.min_new_tokens),
                  .max_steps = static_cast<int32_t>(search.settings().steps_for(example.max_new_tokens))};
  for (request.id = index * samples_; example_of(request.id) == index; ++request.id) scheduler_.value().add(request);
}

bool Generator::is_busy() const {
  return !scheduler_.value().empty() ||
         std::ranges::any_of(turns_, [](const Turn& turn) { return !turn.fetched.empty(); });
}

Generator::Events Generator::step(const GenerationCallbacks& callbacks, bool wants_pause) {
  if (callbacks.poll) callbacks.poll();
  Scheduler& scheduler = scheduler_.value();
  const int64_t preemptions = scheduler.preemptions();
  const Step step = scheduler.schedule(admits_);
  StepWriter writer(engine_, search_.value(), step, pages_.windows(),
                    [&](const Sequence& sequence) -> const Example& { return (*examples_)[example_of(sequence.id)]; });
  const Status all = agree({writer.shape(), !step.encoded.empty(), !step.chunks.empty(), step.is_full, is_busy(),
                            wants_pause, scheduler.running(), scheduler.admissible()});
  pace_admission(all);
  engine_.count_preemptions(scheduler.preemptions() - preemptions);

  // NCCL needs the ranks to capture together and to replay graphs of one capture, so all pad to the same shape.
  std::optional<DecodeShape> graph;
  if (const int64_t rows = all.has_chunks ? 0 : engine_.graph_rows(all.shape.rows); rows > 0) {
    graph = DecodeShape{rows, all.shape.merges_self_attention, all.shape.merges_cross_attention};
  }
  Turn& turn = turns_.at(turn_);
  turn_ = 1 - turn_;
  Turn& other = turns_.at(turn_);
  start_searches(step, turn.transfers);
  writer.write(turn.transfers, graph);
  turn.transfers.send();
  other.transfers.mark();  // only now, so that these copies can start during the last step's search

  Events events{.pauses = all.wants_pause || !all.is_busy};
  if (all.encodes) {
    writer.encode(turn.transfers, scores_);
    RowIndices& encoded = events.encoded.emplace();
    for (const Sequence* sequence : step.encoded) encoded.push_back(example_of(sequence->id));
  }
  run_decoder(all, graph);
  take_search_step(step, callbacks, turn);
  // A steered step has been waited for already.
  if (engine_.device().computes_in_background() && !is_steered(callbacks.steering)) {
    collect(other, turn, callbacks, events);
  } else {
    collect(turn, other, callbacks, events);
  }
  return events;
}

Generator::Status Generator::agree(const Status& own) {
  if (!in_lockstep_) return own;
  Status all;
  for (const Status& rank : world_.all_gather(own)) {
    all.shape.rows = std::max(all.shape.rows, rank.shape.rows);
    all.shape.merges_self_attention |= rank.shape.merges_self_attention;
    all.shape.merges_cross_attention |= rank.shape.merges_cross_attention;
    for (const auto flag :
         {&Status::encodes, &Status::has_chunks, &Status::is_full, &Status::is_busy, &Status::wants_pause})
      all.*flag |= rank.*flag;
    all.running += rank.running;
    all.admissible += rank.admissible;
  }
  return all;
}

// A prefill that is a pass of its own holds up every running search. Prompts therefore wait until they have lost as
// many steps as it would cost the others, and then go together.
void Generator::pace_admission(const Status& all) {
  const int64_t cost_in_steps = engine_.plan().decodes_in_place() ? 8 : engine_.model().encoder() ? 2 : 0;
  idle_steps_ = (admits_ ? 0 : idle_steps_) + all.admissible;
  admits_ = all.is_full || idle_steps_ >= cost_in_steps * all.running;
}

void Generator::start_searches(const Step& step, Transfers& transfers) {
  Search& search = search_.value();
  const std::optional<double> max_time = search.settings().max_time;
  for (const Sequence* sequence : step.started) {
    search.start(transfers, sequence->search, (*examples_)[example_of(sequence->id)],
                 static_cast<int>(sequence->id % samples_));
    if (max_time) started_.try_emplace(sequence->id);
  }
  if (max_time) transfers.send();  // before any of it is changed
  std::vector<int32_t> places;
  for (const Sequence* sequence : step.sampled) {
    places.push_back(sequence->search);
    if (max_time && started_.at(sequence->id).seconds() >= *max_time)
      search.run_out_of_time(transfers, sequence->search);
  }
  search.choose(transfers, places);
}

// Behind an encoder, the only chunks are of sequences that are computed again, and the decode pass takes those.
void Generator::run_decoder(const Status& all, const std::optional<DecodeShape>& graph) {
  if (graph) return engine_.replay_decode(*graph);
  if (all.shape.rows == 0) return;
  engine_.step(all.has_chunks && !engine_.model().encoder() ? PassKind::prefill : PassKind::decode, all.shape.rows);
}

void Generator::take_search_step(const Step& step, const GenerationCallbacks& callbacks, Turn& turn) {
  const Steering& steering = callbacks.steering;
  const Search& search = search_.value();
  if (is_steered(steering)) {
    std::vector<SteeredSearch> searches;
    searches.reserve(step.sampled.size());
    for (const Sequence* sequence : step.sampled) {
      const int64_t index = example_of(sequence->id);
      searches.push_back({sequence->search, index, &(*examples_)[index]});
    }
    take_steered_step(steering, searches, search, engine_.device(), engine_.kernels());
  } else {
    search.step(engine_.kernels());
  }
  for (const Sequence* sequence : step.sampled) {
    const int32_t* token = search.inputs_of(sequence->search) + sequence->steps;
    turn.watched.push_back({sequence->id, sequence->search, sequence->steps == sequence->max_steps,
                            &search.read_progress(turn.transfers, sequence->search), sequence->steps,
                            callbacks.on_token ? turn.transfers.read(token, 1).data() : nullptr});
  }
  turn.transfers.send();
}

void Generator::collect(Turn& turn, Turn& next, const GenerationCallbacks& callbacks, Events& events) {
  Scheduler& scheduler = scheduler_.value();
  const Search& search = search_.value();
  turn.transfers.wait();
  for (const auto& [request, fetched] : turn.fetched) {
    auto& parts = unfinished_[example_of(request)];
    parts[request] = search.results_of(fetched);
    if (std::ssize(parts) < samples_) continue;
    std::vector<Generated>& sequences =
        events.finished.emplace_back(example_of(request), std::vector<Generated>()).second;
    for (auto& part : parts) std::ranges::move(part.second, std::back_inserter(sequences));
    unfinished_.erase(example_of(request));
  }
  for (const auto& [request, place, is_last_step, progress, step, token] : turn.watched) {
    const bool has_stopped = progress->state != RowState::running || is_last_step;
    if (token != nullptr && progress->length == step) callbacks.on_token(example_of(request), *token, has_stopped);
    if (!has_stopped || !scheduler.holds(request)) continue;
    next.fetched.emplace_back(request, search.fetch(next.transfers, place, *progress));
    scheduler.retire(request);
    started_.erase(request);
  }
  next.transfers.send();
  turn.fetched.clear();
  turn.watched.clear();
  turn.transfers.clear();
}

}  // namespace partita
