#pragma once

namespace partita {

struct EngineSettings;
struct EvaluationSettings;
struct GenerationSettings;

// What a job has turned out to do, once its keys, model and rows are resolved. The keys' conditions read these to say
// which keys have no effect.
struct JobFacts {
  // `script` is a Trainer as it is made, and `call` one of its calls that reads rows.
  enum class Command {
    evaluate,
    generate,
    train,
    run,
    chat,
    bench,
    verify,
    score,
    compare,
    doctor,
    export_model,
    script,
    call
  };
  // Of the ranks. `outside` is the user's own mpirun or srun.
  enum class Starter { none, launcher, outside };

  Command command = Command::call;
  Starter starter = Starter::none;
  bool logs_in_to_hosts = false;  // the launcher has started ranks on other hosts

  bool runs_model = false;   // it sets an engine up
  bool opens_model = false;  // from a folder or the hub, and not as a workload
  bool has_encoder = false;
  bool has_adapter = false;
  bool has_language_codes = false;  // the tokenizer
  bool has_deepspeed_config = false;

  bool reads_rows = false;
  bool reads_training_rows = false;  // rows that stand for that split, like the next two
  bool reads_validation_rows = false;
  bool reads_test_rows = false;
  bool reads_evaluation_rows = false;  // any that are not trained on
  bool holds_out_rows = false;         // of the training rows, to evaluate on
  bool is_given_rows = false;          // by a script's call, in place of the job's own
  bool reads_named_dataset = false;
  bool reads_columns = false;  // and not lines of text alone
  bool reads_conversations = false;
  bool reads_targets = false;
  bool may_cut_blocks = false;
  bool joins_lines = false;  // of a text file, into blocks
  bool packs_rows = false;
  bool cuts_unpacked_rows = false;  // to sft's max_length

  bool trains = false;
  bool shuffles = false;
  bool config_has_optimizer = false;  // the DeepSpeed config, like the next
  bool config_has_scheduler = false;
  bool schedule_has_options = false;
  bool evaluates_while_training = false;  // by steps or epochs
  bool evaluates_on_start = false;
  bool tracks_best_model = false;

  bool evaluates = false;     // or generates
  bool scores = false;        // an evaluation with targets, which may also generate
  bool may_generate = false;  // predict_with_generate decides
  bool wants_logits = false;
  bool gives_log_probabilities = false;

  bool generates = false;
  bool samples = false;
  bool searches_beams = false;
  bool weighs_contrast = false;  // top_k decides whether the search is contrastive
  bool starts_with_bos = false;
  bool generates_to_target_length = false;

  bool compares_metrics = false;
  bool compares_predictions = false;

  // Each sets the facts that the settings show. A job may have several evaluations.
  void add(const EngineSettings& engine);
  void add(const EvaluationSettings& evaluation);
  void add(const GenerationSettings& generation);

  template <typename... Commands>
  bool is(Commands... commands) const {
    return ((command == commands) || ...);
  }
  bool has_ranks() const { return runs_model || is(Command::doctor); }
  // It writes a run's results, logs and progress.
  bool has_session() const {
    return is(Command::evaluate, Command::generate, Command::train, Command::run, Command::script);
  }
};

}  // namespace partita
