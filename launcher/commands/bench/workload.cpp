#include "launcher/commands/bench/workload.h"

#include <cmath>
#include <map>
#include <numbers>
#include <vector>

#include "core/error.h"
#include "core/random.h"
#include "launcher/commands/bench/made_up_rows.h"
#include "runtime/data/row_reader.h"
#include "runtime/engine/adapted_weights.h"

namespace partita {
namespace {

const Settings& definitions() {
  static const Settings all(Json::parse(
#include "workloads.json.inc"
                                ),
                            "the workloads");
  return all;
}

// Norms' weights are ones, and the rest is uniform: matrices with a variance of 1 / columns, and biases smaller.
// A value depends only on its place.
class RandomWeights final : public WeightReader {
 public:
  RandomWeights(const ParameterTable& table, uint64_t seed) {
    for (const Parameter& parameter : table.parameters) {
      for (const Piece& piece : parameter.pieces) {
        tensors_.emplace(piece.name, Entry{random_bits(seed, tensors_.size()),
                                           piece.stored_shape.size() == 1 && piece.name.ends_with("weight")});
      }
    }
  }

  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    const Entry& entry = tensors_.at(piece.name);
    const float scale = (host.cols == 1 ? 0.02F : std::sqrt(3 / static_cast<float>(host.cols))) * 0x1p-31F;
#pragma omp parallel for
    for (int64_t row = 0; row < host.rows; ++row) {
      static thread_local std::vector<float> values;
      values.resize(host.cols);
      for (int64_t col = 0; col < host.cols; ++col) {
        const auto bits = static_cast<int32_t>(random_bits(entry.stream, (first_row + row) * host.cols + col));
        values[col] = entry.is_ones ? 1 : static_cast<float>(bits) * scale;
      }
      convert(values.data(), DType::f32, host.row<void>(row), host.dtype, host.cols);
    }
  }

 private:
  struct Entry {
    uint64_t stream;
    bool is_ones;
  };

  std::map<std::string, Entry> tensors_;
};

// Strictly between 0 and 1.
double uniform(uint64_t stream, uint64_t place) {
  return (static_cast<double>(random_bits(stream, place) >> 12) + 0.5) * 0x1p-52;
}

// By the Box-Muller transform.
int64_t log_normal_length(const Settings& shape, int64_t row) {
  const double normal = std::sqrt(-2 * std::log(uniform(1, row))) * std::cos(2 * std::numbers::pi * uniform(2, row));
  const auto figure = [&](std::string_view key) { return shape.require<double>(key); };
  const double length =
      std::min(figure("most"), figure("least") + figure("median") * std::exp(figure("sigma") * normal));
  return static_cast<int64_t>(length > 0 ? std::min<double>(length, kLongestRow) : 0);
}

}  // namespace

std::vector<std::string> Workload::names() {
  std::vector<std::string> names;
  for (const auto& item : definitions().values().items()) names.push_back(item.key());
  return names;
}

Workload::Workload(const std::string& name) : definition_(definitions().values().at(name), "the workload " + name) {}

Workload::Workload(Settings definition) : definition_(std::move(definition)) {
  definition_.require_known({"about", "model", "job", "rows", "source_tokens", "target_tokens", "prefix_tokens",
                             "keeps_prompts", "mean_output_tokens", "outputs_as_long_as_targets"});
}

// A length is a number, a list that rows take in turn, or a distribution.
int64_t Workload::length_of(std::string_view key, int64_t row) const {
  if (definition_[key].values().is_object()) return log_normal_length(definition_.section(key), row);
  const std::vector<int64_t> lengths = definition_.integers(key, 0, kLongestRow).value_or(std::vector<int64_t>());
  return lengths.empty() ? 0 : lengths[row % lengths.size()];
}

void Workload::draw_output_lengths(std::vector<Example>& examples) const {
  const std::optional<int64_t> mean = mean_output_tokens();
  for (size_t row = 0; mean && row < examples.size(); ++row) {
    const auto length = static_cast<int64_t>(1 - static_cast<double>(*mean) * std::log(uniform(3, row)));
    examples[row].max_new_tokens = std::min(examples[row].max_new_tokens, length);
  }
}

CheckedJob Workload::make_job(const Job& job, int ranks) const {
  const std::optional<std::string> lender = definition_.get<std::string>("model_of");
  const Settings config = (lender ? Workload(*lender).definition_ : definition_).section("model");
  const auto seed = static_cast<uint64_t>(job.general.seed.value());

  CheckedJob checked{{.config = config, .spec = describe_from_config(config)}};
  const ModelSpec& spec = checked.folder.spec;
  checked.weights.model = std::make_shared<Model>(spec);
  checked.weights.reader = std::make_shared<RandomWeights>(checked.weights.model->parameters(), seed);
  read_settings(job, {.trains = !is_supervised(job.method) || Job({this->job()}).general.do_train.value()}, ranks,
                checked);
  if (checked.engine.training) checked.folder.choose_adapter(job.adapter);
  if (checked.folder.adapter) checked.weights = add_adapter(checked.weights, checked.folder, seed);
  std::optional<GenerationSettings>& generation = checked.evaluation.settings.generation;
  Dataset& data = checked.evaluation.data;
  if (generation && !generation->stop_strings.empty())
    job.generation.stop_strings.refuse("a workload has no tokenizer");

  const TokenIds prefix =
      random_example(spec, seed, definition_.integer("prefix_tokens", 0, kLongestRow).value_or(0), 0).source;
  const auto example_of = [&](int64_t row) {
    Example example =
        random_example(spec, random_bits(~seed, row), length_of("source_tokens", row), length_of("target_tokens", row));
    example.source.insert(example.source.begin(), prefix.begin(), prefix.end());
    const int64_t length = std::ssize(example.source);
    if (length > most_positions(spec) || (length == 0 && (spec.encoder || generation || is_grpo(job.method)))) {
      definition_.refuse("source_tokens",
                         fmt::format("with its prefix, a row must have 1 to {} tokens", most_positions(spec)));
    }
    const bool joins_prompt = checked.engine.training && !is_grpo(job.method) && !spec.encoder;
    if (std::ssize(example.inputs) + (joins_prompt ? length : 0) > most_positions(spec))
      definition_.refuse("target_tokens", fmt::format("the model has {} positions", most_positions(spec)));
    return example;
  };
  // Random weights favour no token, so one sample in `mean` is among these.
  const auto add_end_tokens = [&](std::optional<GenerationSettings>& settings) {
    const std::optional<int64_t> mean = mean_output_tokens();
    for (int32_t token = 0; mean && settings && token < spec.vocabulary / *mean; ++token)
      settings->add_end_token(token);
  };
  if (const auto& training = checked.engine.training) {
    generation.reset();
    Dataset rows = make_up_rows(job, checked.folder, rows_of_a_step(*training, ranks), example_of);
    add_end_tokens(rows.sampling);
    checked.set_training_data(StoredDataset::of(rows));
    checked.rewards = {first_token_reward()};
    return checked;
  }
  data.has_loss = length_of("target_tokens", 0) > 0;
  if (!data.has_loss && !generation) throw InputError("{} has no loss, so it must generate", definition_.origin());
  add_end_tokens(generation);
  const std::optional<int64_t> rows = definition_.integer("rows", 1, kLargestBatch);
  for (int64_t row = 0; row < rows.value_or(checked.evaluation.settings.batch_size.value_or(1)) * ranks; ++row) {
    Example& example = data.examples.emplace_back(example_of(row));
    if (!generation) continue;
    limit_generation(example, *generation, spec);
    // Random weights would end no row by themselves.
    if (definition_.get<bool>("outputs_as_long_as_targets").value_or(false)) {
      example.min_new_tokens = example.max_new_tokens =
          std::min(example.max_new_tokens, length_of("target_tokens", row));
    }
  }
  assign_random_streams(data.examples, seed);
  return checked;
}

}  // namespace partita
