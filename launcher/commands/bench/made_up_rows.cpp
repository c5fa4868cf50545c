#include "launcher/commands/bench/made_up_rows.h"

#include <algorithm>

namespace partita {
namespace {

void add_pair(Example chosen, bool has_encoder, Dataset& data) {
  Example rejected = chosen;
  std::ranges::reverse(rejected.labels);
  rejected.joins_pack = true;
  for (Example* answer : {&chosen, &rejected}) {
    if (!has_encoder) {
      const TokenIds prompt = std::exchange(answer->source, {});
      answer->inputs.insert(answer->inputs.begin(), prompt.begin(), prompt.end());
      answer->labels.insert(answer->labels.begin(), prompt.size(), kIgnoredLabel);
    }
    data.examples.push_back(std::move(*answer));
  }
}

}  // namespace

Dataset make_up_rows(const Job& job, const ModelFolder& folder, int64_t count,
                     const std::function<Example(int64_t)>& example_of) {
  Dataset data{{.kind = own_kind_of(job.method)}};
  if (data.kind == DataKind::prompts)
    data.sampling = read_sampling_settings(job, folder, job.grpo.num_generations.value());
  for (int64_t row = 0; row < count; ++row) {
    Example example = example_of(row);
    if (data.kind == DataKind::pairs) {
      add_pair(std::move(example), folder.spec.encoder.has_value(), data);
      continue;
    }
    if (data.sampling) {
      example = {.source = std::move(example.source)};
      limit_generation(example, *data.sampling, folder.spec);
      data.prompts.push_back({example.source, Json::object()});
    }
    data.examples.push_back(std::move(example));
  }
  return data;
}

int64_t rows_of_a_step(const TrainingSettings& training, int ranks) {
  return training.grpo ? training.grpo->prompts() : training.micro_batch * training.accumulation * ranks;
}

RewardFunction first_token_reward() {
  return {"first_token", [](const Json& arguments) {
            Json rewards = Json::array();
            for (const Json& ids : arguments["completion_ids"]) rewards.push_back(ids.front().get<int>() % 2);
            return rewards;
          }};
}

}  // namespace partita
