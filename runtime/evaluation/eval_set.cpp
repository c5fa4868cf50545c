#include "runtime/evaluation/eval_set.h"

#include <algorithm>

#include "runtime/generation/search.h"
#include "runtime/job/languages.h"

namespace partita {
namespace {

// Under transformers' Trainer, generation stops at the tokenizer's end token from the start of training. An evaluation
// whose loss counts that token as the end of each completion stops there too, and an answer stops at its turn's end.
void stop_at_taught_ends(EvalSet& set, const Job& job, const ModelFolder& folder, bool model_trains) {
  std::optional<GenerationSettings>& generation = set.settings.generation;
  if (!generation || job.generation.eos_token_id.is_given()) return;
  const auto add = [&](std::optional<int32_t> end, const char* meaning) {
    if (end && generation->add_end_token(*end))
      set.data.remarks.push_back(fmt::format("generation also stops at token {}, with which {}", *end, meaning));
  };
  if (model_trains || job.model.eos_token || (!set.settings.request.is_prediction && set.data.has_completions))
    add(folder.end_token(), "the tokenizer ends a text");
  if (set.data.has_conversations) add(folder.turn_end(), "the chat template ends a turn");
}

// The tokens whose logits are in main memory: those that are kept, and a row from each rank on its way to the others.
int64_t tokens_with_logits(const EvalSet& set, int64_t ranks) {
  int64_t tokens = 0;
  int64_t longest = 0;
  for (const Example& example : set.data.examples) {
    tokens += std::ssize(example.all_inputs);
    longest = std::max(longest, std::ssize(example.all_inputs));
  }
  const int64_t rows = std::ssize(set.data.examples);
  const int64_t passing = std::min(ranks, rows) * longest;
  const HeldLogits held = set.settings.request.held_logits;
  if (held == HeldLogits::one_round) return passing + std::min(rows, ranks * set.limits.sequences) * longest;
  if (held == HeldLogits::all_rows) return passing + tokens;
  return held == HeldLogits::one_padded_array ? passing + rows * longest : longest;
}

}  // namespace

void EvalSet::add_to(JobFacts& facts) const {
  if (empty()) return;
  facts.add(settings);
  data.add_to(facts);
}

StoredDataset read_rows(EvalSet& set, const Job& job, const ModelFolder& folder, const RowSource& source,
                        RowNeeds needs, bool model_trains, ReadingTeam* team) {
  EvaluationSettings& settings = set.settings;
  settings.set_name = source.set_name;
  if (!source.set_name.empty()) settings.metric_prefix += "_" + source.set_name;
  const WordsKey& metrics = job.evaluation.metrics;
  const std::optional<MetricNames> named = read_metric_names(metrics);
  if (named && needs.tokenizer == nullptr)
    metrics.refuse("text metrics need a tokenizer; name one with tokenizer_name");
  if (settings.generation && !settings.generation->stop_strings.empty()) {
    if (needs.tokenizer == nullptr) throw InputError("stop_strings needs a tokenizer; name one with tokenizer_name");
    for (int32_t id = 0; id < needs.spec.vocabulary; ++id) {
      settings.generation->token_bytes.push_back(needs.tokenizer->token_bytes(id));
    }
  }
  const bool is_scored = !settings.request.is_prediction && settings.request.may_generate;
  needs.generation = set.generation();
  needs.targets = !settings.request.is_prediction && needs.kind != DataKind::prompts;
  needs.last_word = is_scored && named && named->last_word;
  needs.scores_choices = settings.request.scores_choices;
  needs.keeps_logits = settings.keeps_logits;
  const bool reports_rows = settings.generation || settings.log_probability_temperature || needs.last_word;
  if (reports_rows && divides_rows(needs.sft)) {
    job.sft.packing_strategy.refuse("generation, logprobs and last_word need whole rows; set eval_packing to false");
  }
  const Languages languages(job.data, needs.tokenizer);
  if (settings.generation && languages.are_coded())
    languages.require_target(job.generation, folder.generation_config(job.model));
  StoredDataset stored = load_dataset(job.data, source, needs, team);
  set.data = needs.trains ? stored.take({}) : stored.whole();
  if (auto notice = languages.unheeded_target(); notice && settings.generation && !model_trains)
    set.data.remarks.push_back(*std::move(notice));
  if (settings.generation) assign_random_streams(set.data.examples, settings.generation->seed);
  stop_at_taught_ends(set, job, folder, model_trains);
  if (needs.kind == DataKind::prompts) set.data.sampling = settings.generation;

  const bool has_texts = settings.generation && set.data.has_references;
  if (is_scored && named && named->need_text() && !has_texts) {
    metrics.refuse("that needs predict_with_generate, and a target in every row");
  }
  settings.metrics = named.value_or(MetricNames{.rouge = true, .bleu = languages.target().has_value()});
  settings.metrics.language = languages.target().value_or("");
  if (!has_texts) settings.metrics = {.last_word = settings.metrics.last_word};
  settings.metrics.last_word &= needs.targets;
  static_cast<DataFacts&>(stored) = set.data;
  return stored;
}

Capacity capacity_for(const EvalSet& set, const BatchLimits& limits, const MemoryPlanner& planner) {
  if (set.empty()) return {};
  const ModelSpec& spec = planner.model().spec();
  Capacity capacity{.inference = limits, .least_cache_slots = set.least_cache_slots};
  if (spec.encoder) capacity.passes.insert(PassKind::prefill);
  if (const GenerationSettings* generation = set.generation()) {
    capacity.passes.insert({PassKind::prefill, PassKind::decode});
    capacity.search_bytes = Search::bytes_needed(*generation, spec, limits);
  }
  if (set.data.has_loss || set.settings.keeps_logits) capacity.passes.insert(PassKind::score);
  if (set.settings.keeps_logits) {
    const int64_t token_bytes = spec.vocabulary * size_of(DType::f32);
    capacity.logit_bytes = set.limits.target_tokens * token_bytes;
    capacity.host_logit_bytes = tokens_with_logits(set, planner.layout().ranks) * token_bytes;
  }
  return capacity;
}

void require_room_for_logits(const EvalSet& set, const MemoryPlan& plan, const MemoryPlanner& planner) {
  const int64_t logits = plan.capacity.host_logit_bytes;
  const int64_t room = planner.spare_host_bytes(plan.footprint) + logits;
  if (room < 0 || logits <= room) return;
  const bool is_one_array = set.settings.request.held_logits == HeldLogits::one_padded_array;
  throw InputError(
      "the logits of {} rows take {:.2f} GiB of main memory on every rank, and {:.2f} GiB is left; make them smaller "
      "with preprocess_logits_for_metrics, {}or pass fewer rows",
      set.data.examples.size(), gibibytes(logits), gibibytes(room),
      is_one_array ? "set batch_eval_metrics or predict_with_generate, " : "");
}

}  // namespace partita
