#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

// What passes between a program and a Trainer.
namespace partita {

// Objects keep their key order, at the price of linear look-up.
using Json = nlohmann::ordered_json;

// Dense, with the last axis fastest.
struct Array {
  std::vector<int64_t> shape;
  std::variant<std::vector<float>, std::vector<int64_t>> values;
};

// A data set. A row is an object with a data file's columns, a text, or a list of token ids.
struct DataRows {
  DataRows(int64_t size, std::function<Json(int64_t)> at) : size(size), at(std::move(at)) {}
  explicit DataRows(std::vector<Json> rows)
      : size(std::ssize(rows)), at([rows = std::move(rows)](int64_t index) { return rows[index]; }) {}

  int64_t size;
  std::function<Json(int64_t)> at;
};

// Several validation sets. Each one's metrics have its name after their prefix, as in eval_NAME_loss.
using NamedRows = std::vector<std::pair<std::string, DataRows>>;

// In input order, laid out as by transformers' Seq2SeqTrainer.
struct EvalPrediction {
  Array predictions;  // generated ids [rows, length], or without generation, logits [rows, length, vocabulary]
  Array label_ids;    // [rows, length]; -100 does not count, and pads
  // With batch_eval_metrics, these are only some rows, in no set order, and this says whether they are the last.
  std::optional<bool> compute_result;
};

// Returns an object of named numbers, which is ignored while compute_result is false.
using ComputeMetrics = std::function<Json(const EvalPrediction&)>;
// Makes one row's logits [1, length, vocabulary] smaller before they are kept, given its labels [1, length].
using PreprocessLogits = std::function<Array(Array logits, Array labels)>;

// Each sees one sequence at a time, on the rank that generates it. `row` is its place in the input, and `input_ids` is
// the prompt or the decoder's start token, and then all that has been generated.
using LogitsProcessor = std::function<void(int64_t row, std::span<const int32_t> input_ids, std::span<float> scores)>;
using StoppingCriterion = std::function<bool(int64_t row, std::span<const int32_t> input_ids)>;

// Gets the next piece of a row's text, on the rank that generates it. The pieces add up to the prediction.
using Streamer = std::function<void(int64_t row, const std::string& text)>;

// A user's own part in generation. Either may be empty.
struct Steering {
  LogitsProcessor logits_processor;
  StoppingCriterion stopping_criterion;
};

// One of GRPO's rewards. Each rank calls it for some whole groups of completions.
struct RewardFunction {
  std::string name;
  // `arguments` has TRL's: lists of prompts, completions and completion_ids, a list for each of the rows' other
  // columns, and trainer_state. It returns a list with a number or null for each completion. Or it returns an object
  // with that list as "rewards", and optionally "metrics" (names with lists of numbers to average) and "extra" (names
  // with a value for each completion). To fail, it throws, or returns {"error": text}.
  std::function<Json(const Json& arguments)> call;
  // If set, it gets the same arguments before any function is called, and may begin its work in the background.
  std::function<void(const Json& arguments)> start;
};

struct TrainerEvent {
  enum class Kind { train_begin, step_end, epoch_end, log, evaluate, predict, save, train_end };

  Kind kind = Kind::log;
  int64_t step = 0;       // optimizer steps taken
  int64_t max_steps = 0;  // 0 if that is not known
  double epoch = 0;
  std::optional<double> best_metric;  // of metric_for_best_model, before any evaluation that this event reports
  Json values;                        // the step's result, the line that is logged, or the metrics
};

// What train() does after the step. At step_end it holds what the job's keys ask for. True on any rank holds for all.
struct TrainerControl {
  bool should_log = false;
  bool should_evaluate = false;
  bool should_save = false;
  bool should_training_stop = false;
};

using TrainerCallback = std::function<void(const TrainerEvent&, TrainerControl&)>;

}  // namespace partita
