#include "partita/trainer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "comm/agreement.h"
#include "runtime/evaluation/metrics.h"
#include "runtime/job/languages.h"
#include "runtime/session/call_keys.h"
#include "runtime/session/model_texts.h"
#include "runtime/session/origin.h"
#include "runtime/session/ranks.h"
#include "runtime/session/resolved_keys.h"
#include "runtime/session/same_job.h"
#include "runtime/session/training_session.h"

namespace partita {
namespace {

// Empty if there are neither `rows` nor `sets`.
std::vector<RowSource> given_sets(const std::string& name, const std::optional<DataRows>& rows, const NamedRows& sets,
                                  std::optional<Split> split) {
  if (rows) return {given_rows(name, *rows, split)};
  std::vector<RowSource> sources;
  for (const auto& [set_name, set] : sets) {
    sources.push_back(given_rows(fmt::format("{}[{}]", name, quote(set_name)), set, split));
    sources.back().set_name = set_name;
  }
  return sources;
}

// What the ranks compare of them.
std::string describe_sets(const NamedRows& sets) {
  std::string text;
  for (const auto& [name, rows] : sets) text += fmt::format(" with {} rows as {}", rows.size, quote(name));
  return text;
}

}  // namespace

class Trainer::State {
 public:
  // How a call reads its rows.
  struct Use {
    std::string name;
    std::optional<Split> split;  // that the rows stand for, if any
    EvaluationRequest request;
  };

  explicit State(TrainerOptions options) : options_(std::move(options)) {
    std::unique_ptr<const Job> job = read_together(world_, [&] { return job_of_trainer(options_); });
    const std::string method = &job->method == &kPlainTraining ? "" : " for " + options_.method;
    require_same_call(world_, "Trainer" + method + describe_sets(options_.eval_datasets), job->stated());
    const bool trains = read_together(world_, [&] {
      refuse_unstarted_ranks(*job);
      return options_.train_dataset || job->data.train_file || job->checkpoints.resume_from_checkpoint ||
             job->general.do_train.value() || !is_supervised(job->method);
    });
    gpu_ = take_place(world_, *job);
    open(std::move(job), trains);
  }

  World& world() const { return world_; }
  const Job& job() const { return *job_; }
  Session& session() const { return *session_; }
  TrainingSession& training() const { return *training_; }

  void finish_saving() const {
    if (training_) training_->finish_saving();
  }

  const Tokenizer& tokenizer() const {
    if (!session_->checked().folder.tokenizer)
      throw BadInput("the model has no tokenizer; name one with tokenizer_name");
    return *session_->checked().folder.tokenizer;
  }

  // Collective. Returns the job with the call's keys on top of it, which is the Trainer's own if there are none.
  std::shared_ptr<const Job> agree(const std::string& call, const Json& keys = {},
                                   const std::string& detail = "") const {
    require_same_call(world_, call + detail, keys.is_object() ? keys : Json::object());
    return read_together(world_, [&]() -> std::shared_ptr<const Job> {
      Settings layer = layer_of_call(call, keys, job_->method);
      if (layer.values().empty()) return job_;
      return laid_over(std::move(layer), *job_);
    });
  }

  // Collective. Runs `work` once the session trains. `job` is what agree() has made of a call's `keys`, if it has any.
  template <typename Work>
  auto in_training(std::shared_ptr<const Job> job, const Json& keys, Work work) {
    if (is_working_) throw Refusal("a callback or compute_metrics cannot train or take a step");
    const TrainStep* step = session_->model().existing_train_step();
    const bool has_keys = !std::all_of(keys.begin(), keys.end(), std::mem_fn(&Json::is_null));
    if (has_keys && step != nullptr && step->totals().steps > 0 && !call_resumes(*job)) {
      throw Refusal("training has begun, so its keys cannot change; resume from a checkpoint, or make a new Trainer");
    }
    if (has_keys) {
      open(std::move(job), /*trains=*/true);
    } else {
      require_training();
    }
    return working(work);
  }

  void require_training() {
    if (session_->checked().engine.training) return;
    if (is_working_) throw Refusal("a callback or compute_metrics cannot begin training");
    open(job_, /*trains=*/true);
  }

  // While the user's functions may call back in.
  template <typename Work>
  auto working(Work work) {
    const auto restore = [before = is_working_](bool* flag) { *flag = before; };
    const std::unique_ptr<bool, decltype(restore)> ending(&is_working_, restore);
    is_working_ = true;
    return work();
  }

  struct CallRows {
    std::shared_ptr<const Job> job;
    EvalSets sets;  // none for an empty list of rows to generate from, and several only for evaluate
    std::shared_ptr<const void> owner;  // of the sets
  };

  // Collective.
  CallRows rows_for(const Use& use, const Call& call) {
    if (call.streamer && use.name != std::string_view("generate")) throw Refusal("only generate takes a streamer");
    const std::string detail = fmt::format(
        "{}{}{}{}", call.rows ? fmt::format(" of {} rows", call.rows->size) : describe_sets(call.named_rows),
        call.steering.logits_processor ? " with a logits processor" : "",
        call.steering.stopping_criterion ? " with a stopping criterion" : "",
        call.metric_key_prefix ? " with the prefix " + *call.metric_key_prefix : "");
    const std::shared_ptr<const Job> job = agree(use.name, call.keys, detail);
    if (!use.split && call.rows && call.rows->size == 0) return {job};

    // The job's own rows are not read again for a call like the last.
    std::string signature = has_rows(call) ? "" : use.name + detail + (call.keys.empty() ? "" : call.keys.dump());
    if (!use.split && !signature.empty()) signature += std::to_string(session_->moment().steps);
    const EvalSets own = session_->checked().evaluations();
    if (signature == "evaluate" && !own.empty()) return {job, own, session_};
    if (!signature.empty() && signature == last_signature_) return {job, last_.sets, last_.owner};

    const JobOptions options = read_together(world_, [&] { return options_of(use, call, *job); });
    const auto sets = std::make_shared<const std::vector<EvalSet>>(session_->read_rows(*job, options));
    if (sets->size() > 1 && use.split != Split::validation)
      throw Refusal("only evaluate takes several sets; pass rows");
    CallRows rows{.job = job, .owner = sets};
    for (const EvalSet& set : *sets) rows.sets.push_back(&set);
    session_->notices().add(
        describe_no_effect(without_effect_in_call(*job, call.keys, facts_of(use, call, rows.sets))));
    for (const EvalSet& set : *sets) session_->notices().add_rows(set.data);
    if (!signature.empty()) std::tie(last_signature_, last_) = std::tie(signature, rows);
    return rows;
  }

  Outcome evaluate(const Use& use, const Call& call, bool predicts) {
    const CallRows rows = rows_for(use, call);
    require_generation(*rows.sets.front(), call.steering);
    return working([&] {
      Outcome outcome = session_->evaluate(
          rows.sets,
          {.job = rows.job.get(), .steering = call.steering, .wants_arrays = predicts, .is_logged = !predicts});
      session_->write_results();
      return outcome;
    });
  }

  // For a use that does not generate. The result is empty if the call has no rows.
  Evaluation score_rows(const Use& use, const Call& call) {
    const CallRows rows = rows_for(use, call);
    if (rows.sets.empty()) return {};
    require_generation(*rows.sets.front(), call.steering);
    return session().run_quietly(*rows.sets.front(), {});
  }

  static void require_generation(const EvalSet& set, const Steering& steering) {
    if (!is_steered(steering)) return;
    if (set.data.kind != DataKind::plain)
      throw Refusal("under dpo and grpo, evaluate takes no logits processor or stopping criterion");
    if (set.settings.generation) return;
    throw Refusal("a logits processor or stopping criterion needs generation; set predict_with_generate");
  }

 private:
  static bool has_rows(const Call& call) { return call.rows || !call.named_rows.empty(); }

  std::vector<RowSource> eval_datasets() const {
    return given_sets("eval_dataset", options_.eval_dataset, options_.eval_datasets, Split::validation);
  }

  static void refuse_unstarted_ranks(const Job& job) {
    if (rank_starter()) return;
    const bool has_hosts = !choose_hosts(job).empty();
    if (!has_hosts && job.ranks.num_ranks.stated().value_or(1) == 1) return;
    const Key& key = has_hosts ? static_cast<const Key&>(job.hosts.hostfile) : job.ranks.num_ranks;
    key.refuse("a Trainer starts no ranks; give that flag to `partita launch`");
  }

  // Whether the key comes from a call's own arguments, which are the top layer if there are any.
  bool is_from_call(const Job& job, const Key& key) const {
    return &job != job_.get() && job.layers().front().has(key.name());
  }

  bool call_resumes(const Job& job) const {
    const SwitchOrTextKey& key = job.checkpoints.resume_from_checkpoint;
    return is_from_call(job, key) && read_together(world_, [&] { return key.value().is_on; });
  }

  JobFacts facts_of(const Use& use, const Call& call, const EvalSets& sets) const {
    JobFacts facts{.command = JobFacts::Command::call,
                   .has_encoder = session_->checked().folder.spec.encoder.has_value(),
                   .has_language_codes = session_->checked().folder.has_language_codes(),
                   .is_given_rows = has_rows(call),
                   .may_generate = use.split == Split::test};
    for (const EvalSet* set : sets) set->add_to(facts);
    return facts;
  }

  // What the user's function leaves of a row cannot be known, and is taken to be small.
  HeldLogits held_logits(const Job& job, bool predicts) const {
    if (options_.preprocess_logits_for_metrics) return HeldLogits::one_row;
    const bool by_round = !predicts && job.evaluation.batch_eval_metrics.value();
    return by_round ? HeldLogits::one_round : HeldLogits::one_padded_array;
  }

  // The former session stays if the new one is refused.
  void open(std::shared_ptr<const Job> job, bool trains) {
    const HeldLogits held = read_together(world_, [&] { return held_logits(*job, /*predicts=*/false); });
    JobOptions options{.trains = trains,
                       .evaluation = {.wants_logits = static_cast<bool>(options_.compute_metrics), .held_logits = held},
                       .rows_may_come_later = true,
                       .rewards = options_.reward_funcs};
    if (const auto& rows = options_.train_dataset)
      options.training_rows = given_rows("train_dataset", *rows, Split::train);
    options.evaluation_rows = eval_datasets();
    finish_saving();
    auto session =
        std::make_shared<Session>(world_, *job, gpu_, options,
                                  UserFunctions{options_.compute_metrics, options_.preprocess_logits_for_metrics,
                                                options_.callback, options_.poll},
                                  session_ ? &session_->model() : nullptr);
    training_.reset();
    last_signature_.clear();
    last_ = {};
    session_ = std::move(session);
    if (trains) training_ = std::make_unique<TrainingSession>(*session_);
    job_ = std::move(job);
    const std::optional<std::string> folder = read_together(world_, [&] { return job_->output.output_dir.stated(); });
    if (folder) session_->open_output(*folder);
    session_->open_logs(folder);
    session_->notices().add(describe_no_effect(without_effect_in_any_call(*job_)));
    add_job_notices(world_, session_->checked(), session_->model(), session_->notices());
  }

  JobOptions options_of(const Use& use, const Call& call, const Job& job) const {
    JobOptions options{.evaluation = use.request};
    EvaluationRequest& request = options.evaluation;
    if (call.metric_key_prefix) request.metric_prefix = call.metric_key_prefix;
    request.wants_logits |= options_.compute_metrics && use.split;
    request.held_logits = use.split ? held_logits(job, /*predicts=*/use.split == Split::test) : HeldLogits::all_rows;
    request.is_prediction |= use.split == Split::test && job.evaluation.predict_with_generate.value();
    if (!use.split && !is_from_call(job, job.general.seed)) request.steps = session_->moment().steps;
    if (has_rows(call)) {
      options.evaluation_rows = given_sets("rows", call.rows, call.named_rows, use.split);
    } else if (use.split == Split::test) {
      options.evaluation_rows = {open_rows(job, Split::test)};
    } else if ((options_.eval_dataset || !options_.eval_datasets.empty()) && use.split &&
               !is_from_call(job, job.data.validation_file)) {
      options.evaluation_rows = eval_datasets();
    } else if (!request.is_prediction && !names_rows(job.data, Split::validation) &&
               !job.data.validation_split_percentage) {
      throw InputError("there is nothing to evaluate; pass rows, eval_dataset or validation_file");
    }
    return options;
  }

  World& world_ = program_world();
  TrainerOptions options_;
  std::optional<int> gpu_;
  std::shared_ptr<const Job> job_;
  std::shared_ptr<Session> session_;
  std::unique_ptr<TrainingSession> training_;  // null unless the session trains
  std::string last_signature_;
  CallRows last_;
  bool is_working_ = false;
};

Trainer::Trainer(TrainerOptions options)
    : state_(guarded([&] { return std::make_unique<State>(std::move(options)); })) {}

Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() {
  const Activity activity("while closing a Trainer");  // a checkpoint may still be written
  state_.reset();
}

Json Trainer::train(const Json& keys) {
  return guarded([&] {
    return state_->in_training(state_->agree("train", keys), keys, [&] {
      try {
        state_->training().train(/*evaluates_at_end=*/false);
      } catch (...) {
        if (ranks() == 1) state_->finish_saving();
        throw;
      }
      state_->session().write_results();
      return state_->training().metrics();
    });
  });
}

Json Trainer::step(const std::optional<DataRows>& rows, std::optional<double> learning_rate) {
  return guarded([&] {
    state_->agree("step", learning_rate ? Json{{"learning_rate", *learning_rate}} : Json(),
                  rows ? " on given rows" : "");
    if (learning_rate && (!std::isfinite(*learning_rate) || *learning_rate < 0)) {
      throw Refusal("the learning_rate of step is {}, but it must be at least 0", *learning_rate);
    }
    return state_->in_training(nullptr, {}, [&] {
      return state_->training().step(rows ? std::optional(given_rows("rows", *rows)) : std::nullopt, learning_rate);
    });
  });
}

Json Trainer::evaluate(const Call& call) {
  const State::Use use{"evaluate", Split::validation};
  return guarded([&] { return state_->evaluate(use, call, /*predicts=*/false).metrics; });
}

Prediction Trainer::predict(const Call& call) {
  const State::Use use{"predict", Split::test, {.wants_logits = true, .metric_prefix = "test"}};
  Outcome outcome = guarded([&] { return state_->evaluate(use, call, /*predicts=*/true); });
  return {std::move(outcome.arrays), std::move(outcome.metrics)};
}

Json Trainer::generate(const Call& call) {
  return guarded([&] {
    const auto rows = state_->rows_for({.name = "generate", .request = {.is_prediction = true}}, call);
    if (rows.sets.empty()) return Json::array();
    const EvalSet* set = rows.sets.front();
    Session& session = state_->session();
    return list_predictions(*set, session.checked().folder,
                            state_->working([&] { return session.run_quietly(*set, call.steering, call.streamer); }));
  });
}

std::vector<Array> Trainer::logits(const Call& call) {
  return guarded([&] {
    const State::Use use{.name = "logits", .request = {.may_generate = false, .wants_logits = true}};
    std::vector<Array> rows = state_->score_rows(use, call).logits;
    for (Array& row : rows) row.shape.erase(row.shape.begin());
    return rows;
  });
}

std::vector<Array> Trainer::logprobs(const Call& call) {
  return guarded([&] {
    const State::Use use{.name = "logprobs", .request = {.may_generate = false, .wants_log_probabilities = true}};
    std::vector<Array> rows;
    for (RowResult& row : state_->score_rows(use, call).rows) {
      rows.push_back({{std::ssize(row.log_probabilities)}, std::move(row.log_probabilities)});
    }
    return rows;
  });
}

std::vector<Likelihood> Trainer::loglikelihood(const Call& call) {
  return guarded([&] {
    const State::Use use{.name = "loglikelihood", .request = {.may_generate = false, .scores_choices = true}};
    std::vector<Likelihood> rows;
    for (const RowResult& row : state_->score_rows(use, call).rows) {
      rows.push_back({std::accumulate(row.log_probabilities.begin(), row.log_probabilities.end(), 0.0),
                      row.tokens.likeliest == row.tokens.labels});
    }
    return rows;
  });
}

void Trainer::save_model(const std::filesystem::path& folder) {
  guarded([&] {
    state_->agree("save_model");
    state_->finish_saving();
    partita::save_model(state_->session(), folder.empty() ? std::nullopt : std::optional(folder));
  });
}

std::filesystem::path Trainer::save_checkpoint() {
  return guarded([&] {
    state_->agree("save_checkpoint");
    state_->require_training();
    return state_->working([&] { return state_->training().save_checkpoint(); });
  });
}

Json Trainer::report() {
  return guarded([&] {
    state_->agree("report");
    return state_->session().report();
  });
}

void Trainer::log(const Json& values) {
  if (!values.is_object() || (values.contains("step") && !values["step"].is_number_integer())) {
    throw BadInput("log takes names with their values, and any step among them must be a whole number");
  }
  guarded([&] { state_->working([&] { state_->session().log(values); }); });
}

std::vector<int32_t> Trainer::encode(const std::string& text) const {
  return guarded_alone([&] {
    const Tokenizer& tokenizer = state_->tokenizer();
    const Languages languages(state_->session().job().data, &tokenizer);
    return tokenizer.encode(languages.source_text(text), {}, languages.source_role()).ids;
  });
}

std::vector<int32_t> Trainer::encode_plain(const std::string& text) const {
  return guarded_alone([&] { return state_->tokenizer().encode_plain(text); });
}

std::string Trainer::apply_chat_template(const Json& messages, bool add_generation_prompt) const {
  return guarded_alone([&] {
    return render_messages(state_->job(), state_->session().checked().folder, messages, add_generation_prompt);
  });
}

Json Trainer::describe_model() const {
  return guarded_alone([&] { return describe_for_callers(state_->session().checked().folder); });
}

std::string Trainer::decode(std::span<const int32_t> ids) const {
  const std::lock_guard lock(library_mutex());
  return state_->tokenizer().decode(ids);
}

Json Trainer::keys() const {
  const std::lock_guard lock(library_mutex());
  return resolved_keys(state_->job(), state_->session().checked(), state_->world().placement());
}

int Trainer::rank() const { return state_->world().placement().rank; }

int Trainer::ranks() const { return state_->world().placement().size; }

}  // namespace partita
