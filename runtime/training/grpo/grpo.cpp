#include "runtime/training/grpo/grpo.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"
#include "runtime/training/passes.h"

namespace partita {
namespace {

// They keep the streams of samples apart from each other, and from dropout's.
constexpr uint64_t kJobSamples = uint64_t{1} << 62;
constexpr uint64_t kScriptSamples = kJobSamples + 1;

bool is_cut(const Generated& completion) {
  return completion.state != RowState::ended && completion.state != RowState::stopped;
}

float temperature_of(const DataFacts& prompts) { return prompts.sampling.value().rules.temperature; }

// Its inputs are what decoding fed the model.
Example example_of(const Example& prompt, const TokenIds& tokens, bool has_encoder, int32_t start_token) {
  Example example{.inputs = has_encoder ? TokenIds{start_token} : prompt.source,
                  .source_index = prompt.source_index,
                  .is_sampled = true};
  if (has_encoder) example.source = prompt.source;
  example.labels.assign(example.inputs.size() - 1, kIgnoredLabel);
  example.labels.insert(example.labels.end(), tokens.begin(), tokens.end());
  example.inputs.insert(example.inputs.end(), tokens.begin(), tokens.end() - 1);
  return example;
}

Measures measure_lengths(const Sampled& sampled) {
  std::vector<double> all;
  std::vector<double> ended;
  for (int64_t index = 0; index < sampled.size(); ++index) {
    const Generated& completion = sampled.completion(index);
    all.push_back(static_cast<double>(completion.tokens.size()));
    if (!is_cut(completion)) ended.push_back(all.back());
  }
  Measures measures;
  const auto add = [&](std::string_view name, const std::vector<double>& lengths) {
    const auto count = static_cast<double>(lengths.size());
    measures.add(fmt::format("completions/mean_{}", name), std::reduce(lengths.begin(), lengths.end()) / count);
    measures.add(fmt::format("completions/min_{}", name), std::ranges::min(lengths));
    measures.add(fmt::format("completions/max_{}", name), std::ranges::max(lengths));
  };
  add("length", all);
  measures.add("completions/clipped_ratio", 1 - static_cast<double>(ended.size()) / static_cast<double>(all.size()));
  add("terminated_length", ended.empty() ? std::vector<double>{0} : ended);
  return measures;
}

// Spread evenly over the batch.
Json show_completions(const Sampled& sampled, const Rewards& rewards, const Advantages& advantages,
                      const GrpoSettings& settings) {
  const int64_t unit = settings.shows_unique_prompts ? sampled.group() : 1;
  const int64_t choices = sampled.size() / unit;
  const int64_t count = std::min(settings.shown_completions, choices);
  Json shown;
  for (int64_t turn = 0; turn < count; ++turn) {
    const int64_t index = turn * choices / count * unit;
    Json row{{"prompt", sampled.row_of(index).prompt}, {"completion", sampled.text_of(index)}};
    for (const auto& [name, values] : rewards.columns)
      row["rewards"][name] = std::isnan(values[index]) ? Json() : Json(values[index]);
    row["advantage"] = advantages.values[index];
    if (!rewards.extra[index].is_null()) row["extra"] = rewards.extra[index];
    shown.push_back(std::move(row));
  }
  return shown;
}

}  // namespace

EvalSet sampling_set(const StoredDataset& prompts, int64_t count) {
  const Shapes shapes = prompts.examples.shapes();
  RowIndices rows = first_rows(std::ssize(shapes));
  const auto end = rows.begin() + std::min(count, std::ssize(rows));
  std::ranges::partial_sort(rows, end, {}, [&](int64_t row) { return std::pair{-shapes[row].source, row}; });
  int32_t most_tokens = 0;  // a short prompt may have more room than a long one
  for (const ExampleShape& shape : shapes) most_tokens = std::max(most_tokens, shape.max_new_tokens);
  EvalSet set{.settings = {.request = {.is_prediction = true}, .generation = prompts.sampling}};
  set.data.examples = prompts.take({rows.begin(), end}).examples;
  for (Example& example : set.data.examples) example.max_new_tokens = most_tokens;
  return set;
}

Grpo::Grpo(RecipeParts parts, const EvalSet& sampling, const Tokenizer* tokenizer,
           std::vector<RewardFunction> functions)
    : parts_(std::move(parts)),
      settings_(parts_.settings.grpo.value()),
      sampling_(sampling),
      tokenizer_(tokenizer),
      functions_(std::move(functions)),
      own_capacity_(parts_.capacity_for_own_rows()) {}

// Under other keys, such as a new reference or a larger batch, the rest of the batch is sampled afresh.
void Grpo::begin(const std::string& unfinished_work, const std::function<void()>& guard) {
  guard_ = guard;
  if (unfinished_work.empty()) return;
  Rollouts rollouts = Rollouts::from_bytes(unfinished_work);
  const auto fits = [&](const Completion& completion) {
    const BatchLimits& limits = own_capacity_.training;
    return std::ssize(completion.example.source) <= std::min(limits.source_tokens, limits.longest) &&
           std::ssize(completion.example.inputs) <= std::min(limits.target_tokens, limits.longest) &&
           (settings_.beta == 0 ||
            completion.reference_log_probabilities.size() == completion.sampled_log_probabilities.size());
  };
  if (std::ssize(rollouts.completions) == settings_.generation_batch && std::ranges::all_of(rollouts.completions, fits))
    unfinished_ = std::make_shared<Rollouts>(std::move(rollouts));
}

Evaluation Grpo::sample(EvalSet set, const Dataset& data, const RowIndices& prompts, uint64_t stream) {
  set.data.examples.clear();
  for (const int64_t row : prompts) {
    Example& prompt = set.data.examples.emplace_back(data.examples[row]);
    prompt.random_stream = random_bits(stream, set.data.examples.size());
  }
  return parts_.policy.evaluate(set, {.generation = {.poll = parts_.poll}});
}

Rollouts Grpo::judge(const Sampled& sampled, const Capacity& needed, const Moment& now, Tally& tally,
                     std::vector<double>* rewards) {
  if (guard_) guard_();
  const Rewards given = compute_rewards(parts_.world, functions_, sampled, now);
  const Advantages advantages = find_advantages(given.columns, sampled.group(), settings_);
  if (rewards != nullptr) *rewards = advantages.rewards;
  for (const Measures& measures : {measure_lengths(sampled), advantages.measures, given.measures})
    tally.measures.add(measures);

  Rollouts rollouts{.steps = now.steps, .shown = show_completions(sampled, given, advantages, settings_)};
  std::vector<Example> examples;
  RowIndices counted;
  for (int64_t index = 0; index < sampled.size(); ++index) {
    const Generated& generated = sampled.completion(index);
    const Example& prompt = sampled.data.examples[sampled.prompts[index / sampled.group()]];
    tally.tokens += std::ssize(prompt.source) + std::ssize(generated.tokens);
    Completion& completion = rollouts.completions.emplace_back(Completion{.advantage = advantages.values[index]});
    if (!settings_.masks_cut_completions || !is_cut(generated)) {
      completion.example = example_of(prompt, generated.tokens, parts_.spec.encoder.has_value(),
                                      sampled.data.sampling.value().start_token);
      completion.sampled_log_probabilities = generated.log_probabilities;
      counted.push_back(index);
    }
    if (settings_.beta > 0) examples.push_back(completion.example);
  }
  if (settings_.beta == 0) return rollouts;
  auto scores = score_with_reference(parts_.world, parts_.policy.engine_to_score(needed), examples, counted,
                                     needed.inference, temperature_of(sampled.data), parts_.poll);
  for (size_t place = 0; place < counted.size(); ++place)
    rollouts.completions[counted[place]].reference_log_probabilities = std::move(scores[place]);
  return rollouts;
}

// `last` is the generation batch of the last part.
StepResult Grpo::learn(std::span<const GrpoObjective::Part> parts, const Capacity& needed, float temperature,
                       const Moment& now, const Stopwatch& stopwatch, Tally tally, Rollouts& last) {
  GrpoObjective objective(settings_, temperature, parts, parts_.settings.micro_batch, parts_.world.placement().size);
  const std::vector<Example>& examples = objective.examples();
  StepResult result =
      parts_.policy.train_step(needed).run(examples, all_rows(examples), objective, now.learning_rate, stopwatch);
  const auto [measures, sampling_gaps] = objective.measure(parts_.world);
  if (parts.back().is_fresh) last.sampling_gaps = sampling_gaps;
  result.row_tokens = tally.tokens;
  result.measures.add(std::exchange(tally.measures, {}));
  result.measures.add(measures);
  result.measures.add(last.sampling_gaps);
  result.completions = last.shown;
  return result;
}

// A stretch counts uses of completions: each generation batch in turn, as many times over as there are iterations.
StepResult Grpo::take_step(RowOrder& order, DataPosition& position, const Moment& now) {
  const Stopwatch stopwatch;
  const int64_t size = settings_.generation_batch;
  const int64_t uses = size * settings_.iterations;
  DataPosition next = position;
  const auto [epoch, first, count] = order.advance(next);
  Tally tally;
  std::vector<std::shared_ptr<Rollouts>> batches{unfinished_};
  std::vector<GrpoObjective::Part> parts;
  for (int64_t use = first; use < first + count; use += parts.back().count) {
    const int64_t index = use / uses;
    if (const auto& held = batches.back(); !held || held->epoch != epoch || held->index != index) {
      RowIndices rows = order.examples_in({epoch, index * settings_.prompts(), settings_.prompts()});
      rows.insert(rows.begin(), 0);  // for its columns, which the rewards always get
      const Dataset data = parts_.data.take(rows);
      RowIndices prompts = all_rows(data.examples);
      prompts.erase(prompts.begin());
      const uint64_t stream = random_bits(random_bits(random_bits(parts_.settings.seed, kJobSamples), epoch), index);
      const Evaluation evaluation = sample(sampling_, data, prompts, stream);
      batches.push_back(
          std::make_shared<Rollouts>(judge({data, prompts, evaluation, tokenizer_}, own_capacity_, now, tally)));
      batches.back()->epoch = epoch;
      batches.back()->index = index;
    }
    parts.push_back({batches.back().get(), use % size, std::min(size - use % size, first + count - use),
                     batches.back()->steps == now.steps});
  }
  position = next;
  unfinished_ = (first + count) % uses != 0 ? batches.back() : nullptr;
  return learn(parts, own_capacity_, temperature_of(parts_.data), now, stopwatch, std::move(tally), *batches.back());
}

StepResult Grpo::take_step(const Dataset& rows, const Moment& now) {
  const Stopwatch stopwatch;
  const RowIndices prompts = all_rows(rows.examples);
  EvalSet set = sampling_set(StoredDataset::of(rows), std::ssize(prompts));
  parts_.policy.cut(set);
  const Evaluation evaluation =
      sample(std::move(set), rows, prompts, random_bits(random_bits(parts_.settings.seed, kScriptSamples), now.steps));
  const Capacity needed = parts_.capacity_for(rows);
  Tally tally;
  Rollouts rollouts = judge({rows, prompts, evaluation, tokenizer_}, needed, now, tally);
  const GrpoObjective::Part whole{&rollouts, 0, std::ssize(rollouts.completions), /*is_fresh=*/true};
  return learn({&whole, 1}, needed, temperature_of(rows), now, stopwatch, std::move(tally), rollouts);
}

RecipeEvaluation Grpo::evaluate(const EvalSet& set, const Moment& now) {
  RecipeEvaluation result{.generated = parts_.policy.evaluate(set, {.generation = {.poll = parts_.poll}})};
  const RowIndices prompts = all_rows(set.data.examples);
  const Capacity needed = parts_.capacity_for(set.data);
  Tally tally;
  const Rollouts rollouts =
      judge({set.data, prompts, result.generated, tokenizer_}, needed, now, tally, &result.rewards);

  const GrpoObjective::Part whole{&rollouts, 0, std::ssize(rollouts.completions), /*is_fresh=*/true};
  GrpoObjective objective(settings_, temperature_of(set.data), {&whole, 1}, whole.count, /*ranks=*/1);
  const std::vector<Example>& examples = objective.examples();
  result.metrics = {{"loss", evaluate_objective(parts_.world, parts_.policy.engine_to_score(needed), examples,
                                                all_rows(examples), needed.inference, objective, parts_.poll)}};
  const auto [measures, sampling_gaps] = objective.measure(parts_.world);
  tally.measures.add(measures);
  tally.measures.add(sampling_gaps);
  result.metrics.update(tally.measures.summary());
  return result;
}

}  // namespace partita
