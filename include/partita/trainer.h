#pragma once

#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>

#include "partita/types.h"

// Partita as a library. A program runs alone, or as several ranks under mpirun, srun or `partita launch`. Every rank
// then makes the same calls with the same arguments, and gets the same results.
#pragma GCC visibility push(default)
namespace partita {

// Both are thrown on every rank. Any other exception, from a user's function too, ends a job of several ranks.
class BadInput : public std::invalid_argument {
 public:
  using std::invalid_argument::invalid_argument;
};
// The loss or the gradient is not finite. The step has not reached the weights.
class Diverged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct TrainerOptions {
  Json keys;                       // a job's, as `partita keys` lists them
  std::filesystem::path job_file;  // further keys, which `keys` beat
  std::optional<DataRows> train_dataset;
  std::optional<DataRows> eval_dataset;
  ComputeMetrics compute_metrics;
  PreprocessLogits preprocess_logits_for_metrics;
  TrainerCallback callback;
  std::function<void()> poll;    // between tokens, batches and steps; it interrupts by throwing
  NamedRows eval_datasets;       // in place of eval_dataset
  std::string method = "train";  // or "sft", "dpo" or "grpo": the command whose keys and defaults the job has
  std::vector<RewardFunction> reward_funcs;  // for grpo, in place of those that the key names
};

struct Call {
  std::optional<DataRows> rows;  // otherwise the job's
  Json keys;                     // of data, evaluation and generation, which beat the job's
  Steering steering;
  std::optional<std::string> metric_key_prefix;
  Streamer streamer;     // for generate
  NamedRows named_rows;  // for evaluate, in place of `rows`
};

struct Prediction {
  EvalPrediction arrays;  // label_ids has no shape if the rows have no targets
  Json metrics;
};

// What a model makes of a row's labels.
struct Likelihood {
  double log_probability = 0;  // of all of them
  bool is_greedy = false;      // each is the likeliest token in its place
};

// One model, sharded over the ranks. Calls from several threads take turns.
class Trainer {
 public:
  // Reads and checks the job and its data. The first call that needs the weights reads them.
  explicit Trainer(TrainerOptions options);
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Trains to the last step, exports the model into output_dir, and returns training's metrics. With `keys`, it first
  // loads the job again under them, which is refused after a step unless they hold resume_from_checkpoint.
  Json train(const Json& keys = {});
  // One optimizer step on `rows`, which the ranks share out, or else on the training data's next. It returns the step's
  // line, and neither evaluates nor saves. If the rows have token_weights, the loss is minus the sum of each weight
  // times its label's log-probability.
  Json step(const std::optional<DataRows>& rows = {}, std::optional<double> learning_rate = {});

  // The metrics.
  Json evaluate(const Call& call = {});
  // Generated ids with predict_with_generate, and otherwise logits.
  Prediction predict(const Call& call = {});
  // The objects of predictions.jsonl. Samples follow from `seed` and the number of steps taken, or from a seed
  // among the call's keys alone.
  Json generate(const Call& call);
  // For each row, fp32 [length, vocabulary]: after each token, or with an encoder, for each label.
  std::vector<Array> logits(const Call& call);
  // For each row, fp32 [labels]: the log-probability of each label that counts.
  std::vector<Array> logprobs(const Call& call);
  // For choosing among answers: rows with the same prompt compute it once, and no temperature applies.
  std::vector<Likelihood> loglikelihood(const Call& call);

  // A folder that from_pretrained opens; by default, output_dir.
  void save_model(const std::filesystem::path& folder = {});
  // The state from which training resumes. Returns its folder, in output_dir.
  std::filesystem::path save_checkpoint();
  // report.json's counts so far; null until the weights are read.
  Json report();

  // A rank may call these alone. Rank 0's `values` become a line of the log.
  void log(const Json& values);
  std::vector<int32_t> encode(const std::string& text) const;
  // The same without the special tokens that the tokenizer puts around a text.
  std::vector<int32_t> encode_plain(const std::string& text) const;
  std::string decode(std::span<const int32_t> ids) const;
  // A list of messages as text. Without a generation prompt, the text stops where the last message's content does.
  std::string apply_chat_template(const Json& messages, bool add_generation_prompt = true) const;
  // is_encoder_decoder, and max_length: the most tokens in a row. If the model has them, also its config's
  // context_length, its chat_template, and bos_token and eos_token with their ids.
  Json describe_model() const;
  // The job's keys, less its secrets, with the values that training takes from defaults and the DeepSpeed config.
  Json keys() const;
  int rank() const;
  int ranks() const;
  bool is_world_process_zero() const { return rank() == 0; }

 private:
  class State;
  std::unique_ptr<State> state_;
};

// If this process is one of several ranks, prints the message once and ends them all, with exit status 1.
void end_other_ranks_too(const std::string& message);

}  // namespace partita
#pragma GCC visibility pop
