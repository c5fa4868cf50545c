#include "partita/trainer.h"

#include <cmath>

#include "library/call_keys.h"
#include "library/ranks.h"
#include "runtime/results.h"
#include "session/origin.h"
#include "session/resolved_keys.h"
#include "session/same_job.h"
#include "session/session.h"

namespace partita {

class Trainer::State {
 public:
  // How a call reads its rows.
  struct Use {
    std::string name;
    Purpose purpose = Purpose::evaluate;
    std::optional<Split> split;  // that the rows stand for, if any
    TaskInputs inputs;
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

  const Tokenizer& tokenizer() const {
    if (!session_->model().task().tokenizer) throw BadInput("the model has no tokenizer; name one with tokenizer_name");
    return *session_->model().task().tokenizer;
  }

  // Collective. Returns the call's layer of keys.
  Settings agree(const std::string& call, const Json& keys = {}, const std::string& detail = "") const {
    require_same_call(world_, call + detail, LayeredSettings({{keys.is_object() ? keys : Json::object(), call}}));
    Settings layer;
    check_together(world_, [&] { layer = layer_of_call(call, keys); });
    return layer;
  }

  // Runs `work` on a session that trains.
  template <typename Work>
  auto in_training(const Settings& layer, Work work) {
    if (is_working_) throw Refusal("a callback or compute_metrics cannot train or take a step");
    const Learner* learner = session_->model().existing_learner();
    const bool has_keys = !LayeredSettings({layer}).unread().empty();
    const Json* resumes = layer.find("resume_from_checkpoint");
    if (has_keys && learner != nullptr && learner->totals().steps > 0 && (resumes == nullptr || *resumes == false)) {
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
    if (session_->model().task().engine.training) return;
    if (is_working_) throw Refusal("a callback or compute_metrics cannot begin training");
    open(layers_, /*trains=*/true);
  }

  // While the user's functions may call back in.
  template <typename Work>
  auto working(Work work) {
    const auto restore = [before = is_working_](bool* flag) { *flag = before; };
    const std::unique_ptr<bool, decltype(restore)> ending(&is_working_, restore);
    is_working_ = true;
    return work(*session_);
  }

  // Collective. Null for an empty list of rows to generate from.
  std::shared_ptr<Assignment> assignment_for(Use use, const Call& call) {
    const std::string detail = fmt::format("{}{}{}{}", call.rows ? fmt::format(" of {} rows", call.rows->size) : "",
                                           call.steering.logits_processor ? " with a logits processor" : "",
                                           call.steering.stopping_criterion ? " with a stopping criterion" : "",
                                           call.metric_key_prefix ? " with the prefix " + *call.metric_key_prefix : "");
    const LayeredSettings job = laid_over(agree(use.name, call.keys, detail), layers_);
    if (!use.split && call.rows && call.rows->size == 0) return nullptr;

    // The job's own rows are not read again for a call like the last, which also keeps its graphs.
    const std::string signature = call.rows ? "" : use.name + detail + job.layers().front().values().dump();
    const std::shared_ptr<Assignment>& own = session_->model().own();
    if (signature == "evaluate{}" && !own->task.dataset.examples.empty()) return own;
    if (!signature.empty() && signature == last_signature_) return last_;

    check_together(world_, [&] { choose_rows(use, call, job); });
    std::shared_ptr<Assignment> assignment = session_->model().prepare(job, use.purpose, use.inputs);
    session_->notices().add(describe_unread(unread_in_call(job, call.keys)));
    session_->notices().add_assignment(*assignment);
    if (!signature.empty()) std::tie(last_signature_, last_) = std::tie(signature, assignment);
    return assignment;
  }

  Outcome evaluate(const Use& use, const Call& call, bool predicts) {
    const std::shared_ptr<Assignment> assignment = assignment_for(use, call);
    require_generation(assignment->task, call.steering);
    const LayeredSettings job = laid_over(layer_of_call(use.name, call.keys), layers_);
    return working([&](Session& session) {
      Outcome outcome = session.evaluate(
          assignment, {.job = &job, .steering = call.steering, .wants_arrays = predicts, .is_prediction = predicts});
      session.write_results();
      return outcome;
    });
  }

  static void require_generation(const Task& task, const Steering& steering) {
    if (task.generation || (!steering.logits_processor && !steering.stopping_criterion)) return;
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
    TaskInputs inputs{.rows_may_come_later = true, .wants_logits = static_cast<bool>(options_.compute_metrics)};
    inputs.held_logits = held_logits(*job, /*predicts=*/false);
    if (const auto& rows = options_.train_dataset)
      inputs.training_rows = given_rows("train_dataset", *rows, Split::train);
    if (const auto& rows = options_.eval_dataset)
      inputs.evaluation_rows = given_rows("eval_dataset", *rows, Split::validation);
    if (session_) session_->finish_saving();
    auto session =
        std::make_unique<Session>(world_, *job, gpu_, trains ? Purpose::train : Purpose::evaluate, inputs,
                                  SessionHooks{options_.compute_metrics, options_.preprocess_logits_for_metrics,
                                               options_.callback, options_.poll},
                                  session_ ? &session_->model() : nullptr);
    last_signature_.clear();
    last_.reset();
    session_ = std::move(session);
    job_ = std::move(job);
    layers_ = std::move(layers);
    std::optional<std::string> folder;
    check_together(world_, [&] { folder = (*job_)["output_dir"].text(); });
    if (folder) session_->open_output(*folder);
    session_->open_logs(folder);
    session_->notices().add(describe_unread(never_read(*job_)));
    session_->notices().add_model(session_->model());
  }

  void choose_rows(Use& use, const Call& call, const LayeredSettings& job) const {
    TaskInputs& inputs = use.inputs;
    if (call.metric_key_prefix) inputs.metric_prefix = call.metric_key_prefix;
    inputs.wants_logits |= options_.compute_metrics && use.split;
    inputs.held_logits = use.split ? held_logits(job, /*predicts=*/use.split == Split::test) : HeldLogits::all_rows;
    if (use.split == Split::test && job["predict_with_generate"].flag().value_or(false))
      use.purpose = Purpose::generate;
    if (call.rows) {
      inputs.evaluation_rows = given_rows("rows", *call.rows, use.split);
    } else if (use.split == Split::test) {
      inputs.evaluation_rows = open_rows(job, Split::test);
    } else if (options_.eval_dataset && use.split && !job.layers().front().has("validation_file")) {
      inputs.evaluation_rows = given_rows("eval_dataset", *options_.eval_dataset, Split::validation);
    } else if (use.purpose == Purpose::evaluate && !names_rows(job, Split::validation) &&
               !job["validation_split_percentage"]) {
      throw InputError("there is nothing to evaluate; pass rows, eval_dataset or validation_file");
    }
  }

  World& world_ = program_world();
  TrainerOptions options_;
  std::vector<Settings> layers_;
  std::optional<int> gpu_;
  std::unique_ptr<LayeredSettings> job_;
  std::unique_ptr<Session> session_;
  std::string last_signature_;
  std::shared_ptr<Assignment> last_;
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
    return state_->in_training(state_->agree("train", keys), [&](Session& session) {
      try {
        session.train(/*evaluates_at_end=*/false);
      } catch (...) {
        if (ranks() == 1) session.finish_saving();
        throw;
      }
      session.write_results();
      return session.training_metrics();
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
    return state_->in_training({}, [&](Session& session) {
      return session.step(rows ? std::optional(given_rows("rows", *rows)) : std::nullopt, learning_rate);
    });
  });
}

Json Trainer::evaluate(const Call& call) {
  const State::Use use{"evaluate", Purpose::evaluate, Split::validation};
  return guarded([&] { return state_->evaluate(use, call, /*predicts=*/false).metrics; });
}

Prediction Trainer::predict(const Call& call) {
  const State::Use use{"predict", Purpose::evaluate, Split::test, {.wants_logits = true, .metric_prefix = "test"}};
  Outcome outcome = guarded([&] { return state_->evaluate(use, call, /*predicts=*/true); });
  return {std::move(outcome.arrays), std::move(outcome.metrics)};
}

Json Trainer::generate(const Call& call) {
  return guarded([&] {
    const auto assignment = state_->assignment_for({"generate", Purpose::generate}, call);
    if (!assignment) return Json::array();
    return list_predictions(assignment->task, state_->working([&](Session& session) {
      return session.run_quietly(assignment, call.steering);
    }));
  });
}

std::vector<Array> Trainer::logits(const Call& call) {
  return guarded([&] {
    const State::Use use{.name = "logits", .inputs = {.wants_logits = true, .may_generate = false}};
    const auto assignment = state_->assignment_for(use, call);
    std::vector<Array> rows;
    if (!assignment) return rows;
    State::require_generation(assignment->task, call.steering);
    rows = state_->session().run_quietly(assignment, {}).logits;
    for (Array& row : rows) row.shape.erase(row.shape.begin());
    return rows;
  });
}

void Trainer::save_model(const std::filesystem::path& folder) {
  guarded([&] {
    state_->agree("save_model");
    state_->session().save_model(folder.empty() ? std::nullopt : std::optional(folder));
  });
}

std::filesystem::path Trainer::save_checkpoint() {
  return guarded([&] {
    state_->agree("save_checkpoint");
    state_->require_training();
    return state_->working([](Session& session) { return session.save_checkpoint(); });
  });
}

Json Trainer::report() {
  return guarded([&] {
    state_->agree("report");
    const Engine* engine = state_->session().model().engine();
    return engine != nullptr ? state_->session().output().report(*engine) : Json();
  });
}

void Trainer::log(const Json& values) {
  if (!values.is_object() || (values.contains("step") && !values["step"].is_number_integer())) {
    throw BadInput("log takes names with their values, and any step among them must be a whole number");
  }
  guarded([&] { state_->working([&](Session& session) { session.log(values); }); });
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
  return resolved_keys(state_->job(), state_->session().model().task(), state_->world().placement());
}

int Trainer::rank() const { return state_->world().placement().rank; }

int Trainer::ranks() const { return state_->world().placement().size; }

}  // namespace partita
