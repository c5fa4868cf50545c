#include "launcher/commands/bench/made_up_rows.h"

#include <algorithm>

namespace partita {
namespace {

// A decoder-only model trains on its prompt and target as one text, with no label in the prompt.
Example as_trained(Example example, bool has_encoder) {
  if (has_encoder) return example;
  const TokenIds prompt = std::exchange(example.source, {});
  example.inputs.insert(example.inputs.begin(), prompt.begin(), prompt.end());
  example.labels.insert(example.labels.begin(), prompt.size(), kIgnoredLabel);
  return example;
}

void add_pair(Example chosen, bool has_encoder, Dataset& data) {
  Example rejected = chosen;
  std::ranges::reverse(rejected.labels);
  rejected.joins_pack = true;
  data.examples.push_back(as_trained(std::move(chosen), has_encoder));
  data.examples.push_back(as_trained(std::move(rejected), has_encoder));
}

}  // namespace

Dataset make_up_rows(const Job& job, const ModelFolder& folder, int64_t count,
                     const std::function<Example(int64_t)>& example_of) {
  Dataset data{{.kind = own_kind_of(job.method)}};
  const bool has_encoder = folder.spec.encoder.has_value();
  if (data.kind == DataKind::prompts)
    data.sampling = read_sampling_settings(job, folder, job.grpo.num_generations.value());
  for (int64_t row = 0; row < count; ++row) {
    Example example = example_of(row);
    if (data.kind == DataKind::pairs) {
      add_pair(std::move(example), has_encoder, data);
      continue;
    }
    if (data.sampling) {
      example = {.source = std::move(example.source)};
      limit_generation(example, *data.sampling, folder.spec);
      data.prompts.push_back({example.source, Json::object()});
    }
    data.examples.push_back(data.sampling ? std::move(example) : as_trained(std::move(example), has_encoder));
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
