#include "partita/trainer.h"
#include "comm/agreement.h"

#include <cmath>

#include "runtime/evaluation/metrics.h"
#include "runtime/session/call_keys.h"
#include "runtime/session/origin.h"
#include "runtime/session/ranks.h"
#include "runtime/session/resolved_keys.h"
#include "runtime/session/same_job.h"
#include "runtime/session/training_session.h"

namespace partita {

class Trainer::State {
 public:
  // How a call reads its rows.
  struct Use {
    std::string name;
    std::optional<Split> split;  // that the rows stand for, if any
    EvaluationRequest request;
  };

  explicit State(TrainerOptions options) : options_(std::move(options)) {
    check_together(world_, [&] { layers_ = layers_of(options_); });
    const LayeredSettings job(layers_);
    require_same_call(world_, "Trainer", job);
    bool trains = false;
    check_together(world_, [&] {
      refuse_unstarted_ranks(job);
      trains = options_.train_dataset || job["train_file"] || job["resume_from_checkpoint"] ||
               job["do_train"].flag().value_or(false);
    });
    gpu_ = take_place(world_, job);
    open(layers_, trains);
  }

  World& world() const { return world_; }
  const LayeredSettings& job() const { return *job_; }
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

  // Collective. Returns the call's layer of keys.
  Settings agree(const std::string& call, const Json& keys = {}, const std::string& detail = "") const {
    require_same_call(world_, call + detail, LayeredSettings({{keys.is_object() ? keys : Json::object(), call}}));
    Settings layer;
    check_together(world_, [&] { layer = layer_of_call(call, keys); });
    return layer;
  }

  // Runs `work` once the session trains.
  template <typename Work>
  auto in_training(const Settings& layer, Work work) {
    if (is_working_) throw Refusal("a callback or compute_metrics cannot train or take a step");
    const TrainStep* step = session_->model().existing_train_step();
    const bool has_keys = !LayeredSettings({layer}).unread().empty();
    const Json* resumes = layer.find("resume_from_checkpoint");
    if (has_keys && step != nullptr && step->totals().steps > 0 && (resumes == nullptr || *resumes == false)) {
      throw Refusal("training has begun, so its keys cannot change; resume from a checkpoint, or make a new Trainer");
    }
    if (has_keys) {
      open(laid_over(layer, layers_).layers(), /*trains=*/true);
    } else {
      require_training();
    }
    return working(work);
  }

  void require_training() {
    if (session_->checked().engine.training) return;
    if (is_working_) throw Refusal("a callback or compute_metrics cannot begin training");
    open(layers_, /*trains=*/true);
  }

  // While the user's functions may call back in.
  template <typename Work>
  auto working(Work work) {
    const auto restore = [before = is_working_](bool* flag) { *flag = before; };
    const std::unique_ptr<bool, decltype(restore)> ending(&is_working_, restore);
    is_working_ = true;
    return work();
  }

  // Collective. Null for an empty list of rows to generate from.
  std::shared_ptr<const EvalSet> rows_for(const Use& use, const Call& call) {
    const std::string detail = fmt::format("{}{}{}{}", call.rows ? fmt::format(" of {} rows", call.rows->size) : "",
                                           call.steering.logits_processor ? " with a logits processor" : "",
                                           call.steering.stopping_criterion ? " with a stopping criterion" : "",
                                           call.metric_key_prefix ? " with the prefix " + *call.metric_key_prefix : "");
    const LayeredSettings job = laid_over(agree(use.name, call.keys, detail), layers_);
    if (!use.split && call.rows && call.rows->size == 0) return nullptr;

    // The job's own rows are not read again for a call like the last.
    const std::string signature = call.rows ? "" : use.name + detail + job.layers().front().values().dump();
    const EvalSet& own = session_->checked().evaluation;
    if (signature == "evaluate{}" && !own.empty()) return {session_, &own};
    if (!signature.empty() && signature == last_signature_) return last_;

    const JobOptions options = read_together(world_, [&] { return options_of(use, call, job); });
    auto set = std::make_shared<const EvalSet>(session_->read_rows(job, options));
    session_->notices().add(describe_unread(unread_in_call(job, call.keys)));
    session_->notices().add_rows(set->data);
    if (!signature.empty()) std::tie(last_signature_, last_) = std::tie(signature, set);
    return set;
  }

  Outcome evaluate(const Use& use, const Call& call, bool predicts) {
    const std::shared_ptr<const EvalSet> set = rows_for(use, call);
    require_generation(*set, call.steering);
    const LayeredSettings job = laid_over(layer_of_call(use.name, call.keys), layers_);
    return working([&] {
      Outcome outcome = session_->evaluate(
          *set, {.job = &job, .steering = call.steering, .wants_arrays = predicts, .is_logged = !predicts});
      session_->write_results();
      return outcome;
    });
  }

  static void require_generation(const EvalSet& set, const Steering& steering) {
    if (set.settings.generation || (!steering.logits_processor && !steering.stopping_criterion)) return;
    throw Refusal("a logits processor or stopping criterion needs generation; set predict_with_generate");
  }

 private:
  static void refuse_unstarted_ranks(const LayeredSettings& job) {
    if (rank_starter()) return;
    const Setting ranks = job.any_of({"num_ranks", "num_gpus", "num_accelerators"});
    const bool has_hosts = !choose_hosts(job).empty();
    if (!has_hosts && ranks.integer(1).value_or(1) == 1) return;
    (has_hosts ? job["hostfile"] : ranks).refuse("a Trainer starts no ranks; give that flag to `partita launch`");
  }

  // What the user's function leaves of a row cannot be known, and is taken to be small.
  HeldLogits held_logits(const LayeredSettings& job, bool predicts) const {
    if (options_.preprocess_logits_for_metrics) return HeldLogits::one_row;
    const bool by_round = !predicts && plain_value(job.merged().value("batch_eval_metrics", Json())) == true;
    return by_round ? HeldLogits::one_round : HeldLogits::one_padded_array;
  }

  // The former session stays if the new one is refused.
  void open(std::vector<Settings> layers, bool trains) {
    auto job = std::make_unique<LayeredSettings>(layers);
    JobOptions options{.trains = trains,
                       .evaluation = {.wants_logits = static_cast<bool>(options_.compute_metrics),
                                      .held_logits = held_logits(*job, /*predicts=*/false)},
                       .rows_may_come_later = true};
    if (const auto& rows = options_.train_dataset)
      options.training_rows = given_rows("train_dataset", *rows, Split::train);
    if (const auto& rows = options_.eval_dataset) {
      options.evaluation_rows = given_rows("eval_dataset", *rows, Split::validation);
    }
    finish_saving();
    auto session =
        std::make_shared<Session>(world_, *job, gpu_, options,
                                  UserFunctions{options_.compute_metrics, options_.preprocess_logits_for_metrics,
                                                options_.callback, options_.poll},
                                  session_ ? &session_->model() : nullptr);
    training_.reset();
    last_signature_.clear();
    last_.reset();
    session_ = std::move(session);
    if (trains) training_ = std::make_unique<TrainingSession>(*session_);
    job_ = std::move(job);
    layers_ = std::move(layers);
    std::optional<std::string> folder;
    check_together(world_, [&] { folder = (*job_)["output_dir"].text(); });
    if (folder) session_->open_output(*folder);
    session_->open_logs(folder);
    session_->notices().add(describe_unread(never_read(*job_)));
    add_job_notices(world_, session_->checked(), session_->model(), session_->notices());
  }

  JobOptions options_of(const Use& use, const Call& call, const LayeredSettings& job) const {
    JobOptions options{.evaluation = use.request};
    EvaluationRequest& request = options.evaluation;
    if (call.metric_key_prefix) request.metric_prefix = call.metric_key_prefix;
    request.wants_logits |= options_.compute_metrics && use.split;
    request.held_logits = use.split ? held_logits(job, /*predicts=*/use.split == Split::test) : HeldLogits::all_rows;
    request.is_prediction |= use.split == Split::test && job["predict_with_generate"].flag().value_or(false);
    if (call.rows) {
      options.evaluation_rows = given_rows("rows", *call.rows, use.split);
    } else if (use.split == Split::test) {
      options.evaluation_rows = open_rows(job, Split::test);
    } else if (options_.eval_dataset && use.split && !job.layers().front().has("validation_file")) {
      options.evaluation_rows = given_rows("eval_dataset", *options_.eval_dataset, Split::validation);
    } else if (!request.is_prediction && !names_rows(job, Split::validation) && !job["validation_split_percentage"]) {
      throw InputError("there is nothing to evaluate; pass rows, eval_dataset or validation_file");
    }
    return options;
  }

  World& world_ = program_world();
  TrainerOptions options_;
  std::vector<Settings> layers_;
  std::optional<int> gpu_;
  std::unique_ptr<LayeredSettings> job_;
  std::shared_ptr<Session> session_;
  std::unique_ptr<TrainingSession> training_;  // null unless the session trains
  std::string last_signature_;
  std::shared_ptr<const EvalSet> last_;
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
    return state_->in_training(state_->agree("train", keys), [&] {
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
    return state_->in_training({}, [&] {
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
    const auto set = state_->rows_for({.name = "generate", .request = {.is_prediction = true}}, call);
    if (!set) return Json::array();
    Session& session = state_->session();
    return list_predictions(*set, session.checked().folder,
                            state_->working([&] { return session.run_quietly(*set, call.steering); }));
  });
}

std::vector<Array> Trainer::logits(const Call& call) {
  return guarded([&] {
    const State::Use use{.name = "logits", .request = {.may_generate = false, .wants_logits = true}};
    const auto set = state_->rows_for(use, call);
    std::vector<Array> rows;
    if (!set) return rows;
    State::require_generation(*set, call.steering);
    rows = state_->session().run_quietly(*set, {}).logits;
    for (Array& row : rows) row.shape.erase(row.shape.begin());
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
  const std::lock_guard lock(library_mutex());
  return state_->tokenizer().encode(text).ids;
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
