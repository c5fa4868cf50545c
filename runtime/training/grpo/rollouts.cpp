#include "runtime/training/grpo/rollouts.h"

namespace partita {

int64_t Rollouts::count_labels() const {
  int64_t count = 0;
  for (const Completion& completion : completions) count += std::ssize(completion.sampled_log_probabilities);
  return count;
}

std::string Rollouts::to_bytes() const {
  Json rows = Json::array();
  for (const auto& [example, advantage, sampled, reference] : completions) {
    rows.push_back({{"row", example.source_index.value_or(0)},
                    {"source", example.source},
                    {"inputs", example.inputs},
                    {"labels", example.labels},
                    {"advantage", advantage},
                    {"sampled", sampled},
                    {"reference", reference}});
  }
  std::string bytes;
  Json::to_cbor({{"epoch", epoch},
                 {"index", index},
                 {"steps", steps},
                 {"completions", std::move(rows)},
                 {"shown", shown},
                 {"sampling_gaps", sampling_gaps.state()}},
                bytes);
  return bytes;
}

Rollouts Rollouts::from_bytes(const std::string& bytes) {
  const Json fields = Json::from_cbor(bytes);
  Rollouts rollouts{fields.at("epoch"), fields.at("index"),
                    fields.at("steps"), {},
                    fields.at("shown"), Measures::restored(fields.at("sampling_gaps"))};
  for (const Json& row : fields.at("completions")) {
    rollouts.completions.push_back({{.source = row.at("source"),
                                     .inputs = row.at("inputs"),
                                     .labels = row.at("labels"),
                                     .source_index = row.at("row").get<int64_t>()},
                                    row.at("advantage"),
                                    row.at("sampled"),
                                    row.at("reference")});
  }
  return rollouts;
}

}  // namespace partita
