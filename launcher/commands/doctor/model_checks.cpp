#include "launcher/commands/doctor/model_checks.h"

#include <cmath>

#include "launcher/commands/bench/training_steps.h"
#include "launcher/commands/bench/workload.h"
#include "runtime/session/job_start.h"

namespace partita {
namespace {

// No size divides evenly, and the budget makes every weight travel.
constexpr const char* kSmallJob = R"({
  "model": {"model_type": "llama", "vocab_size": 1003, "hidden_size": 128, "intermediate_size": 344,
            "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": false},
  "source_tokens": [19, 5, 33, 12, 26],
  "job": {"deepspeed": {"zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0,
                                              "stage3_max_live_parameters": 0}}}
})";
constexpr int64_t kRowsOfRank = 2;
constexpr int64_t kCheckedSteps = 3;

// The small job with more `keys`, for `rows` in all, whatever the ranks.
struct SmallJob {
  SmallJob(World& world, std::optional<int> gpu, const Json& keys, int64_t rows)
      : workload(define(keys, rows / world.placement().size)),
        job({workload.job()}),
        checked(workload.make_job(job, world.placement().size)),
        model(load_model(world, job, gpu, checked)),
        use(model->backend()) {}

  static Settings define(const Json& keys, int64_t rows_of_rank) {
    Json definition = Json::parse(kSmallJob);
    definition["job"].update(keys);
    if (keys.contains("do_train")) {
      definition["target_tokens"] = definition["source_tokens"];
      definition["job"]["gradient_accumulation_steps"] = rows_of_rank / kRowsOfRank;
    } else {
      definition["rows"] = rows_of_rank;
    }
    return {definition, "the small model"};
  }

  Workload workload;
  Job job;
  CheckedJob checked;
  std::unique_ptr<LoadedModel> model;
  BackendUse use;
};

std::vector<StepResult> train_small_model(World& world, std::optional<int> gpu, int64_t rows) {
  const Json keys{{"do_train", true}, {"per_device_train_batch_size", kRowsOfRank}, {"learning_rate", 1e-3}};
  const SmallJob small(world, gpu, keys, rows);
  return take_training_steps(world, *small.model, small.checked, kCheckedSteps);
}

Evaluation decode_small_model(World& world, std::optional<int> gpu, int64_t rows, const char* dtype,
                              const char* strategy) {
  const Json keys{{dtype, true},
                  {"decode_strategy", strategy},
                  {"predict_with_generate", true},
                  {"logprobs", true},
                  {"min_new_tokens", 6},
                  {"max_new_tokens", 6},
                  {"per_device_eval_batch_size", kRowsOfRank}};
  const SmallJob small(world, gpu, keys, rows);
  return small.model->evaluate(small.checked.evaluation);
}

// Gradients are summed in another order on more ranks, so they agree only within rounding.
std::string compare_steps(const std::vector<StepResult>& together, const std::vector<StepResult>& alone) {
  constexpr double kTolerance = 1e-4;
  for (size_t step = 0; step < alone.size(); ++step) {
    for (const auto& [name, figure] :
         {std::pair{"loss", &StepResult::loss}, {"gradient norm", &StepResult::gradient_norm}}) {
      const double found = together[step].*figure;
      const double wanted = alone[step].*figure;
      if (std::abs(found - wanted) <= kTolerance * wanted) continue;
      return fmt::format("the {} of step {} is {}, and {} on one rank", name, step + 1, found, wanted);
    }
  }
  return "";
}

std::string compare_answers(const Evaluation& together, const Evaluation& alone) {
  int64_t differing = 0;
  for (size_t row = 0; row < alone.rows.size(); ++row) {
    const Generated& found = together.rows.at(row).sequences.at(0);
    const Generated& wanted = alone.rows[row].sequences.at(0);
    differing += found.tokens != wanted.tokens || found.log_probabilities != wanted.log_probabilities ? 1 : 0;
  }
  return differing > 0 ? fmt::format("{} of {} rows differ from one rank's", differing, alone.rows.size()) : "";
}

}  // namespace

std::vector<ModelCheck> check_small_model(World& world, std::optional<int> gpu, bool computes_in_bf16) {
  const int64_t rows = kRowsOfRank * world.placement().size;
  const char* dtype = computes_in_bf16 ? "bf16" : "fp16";
  const std::vector<StepResult> steps = train_small_model(world, gpu, rows);
  const Evaluation gathered = decode_small_model(world, gpu, rows, dtype, "gather");
  const Evaluation in_place = decode_small_model(world, gpu, rows, dtype, "in_place");
  std::vector<std::string> differences;
  if (world.is_root()) {
    const std::unique_ptr<World> alone = make_solo_world();
    try {
      const Evaluation answers = decode_small_model(*alone, gpu, rows, dtype, "auto");
      differences = {compare_steps(steps, train_small_model(*alone, gpu, rows)), compare_answers(gathered, answers),
                     compare_answers(in_place, answers)};
    } catch (const Refusal& refusal) {  // which the other ranks do not share
      world.abort(refusal.what());
    }
  }
  differences = world.broadcast(differences);
  return {{"training", differences[0]},
          {"decoding on gathered weights", differences[1]},
          {"decoding in place", differences[2]}};
}

}  // namespace partita
