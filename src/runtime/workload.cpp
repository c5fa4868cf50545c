#include "runtime/workload.h"

#include <cmath>
#include <map>

#include "core/error.h"
#include "model/families/registry.h"

namespace partita {
namespace {

const Settings& definitions() {
  static const Settings all(Json::parse(
#include "workloads.json.inc"
                                ),
                            "the workloads");
  return all;
}

// SplitMix64's output for one position of one stream.
uint64_t random_bits(uint64_t stream, uint64_t position) {
  uint64_t bits = stream + (position + 1) * 0x9E3779B97F4A7C15U;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
  return bits ^ (bits >> 31);
}

// Vectors are ones, and matrices are uniform with a variance of 1 / columns. A value depends only on its place.
class RandomWeights final : public WeightReader {
 public:
  RandomWeights(const ParameterTable& table, uint64_t seed) {
    for (const Parameter& parameter : table.parameters) {
      for (const Piece& piece : parameter.pieces) {
        tensors_.emplace(piece.name, Entry{random_bits(seed, tensors_.size()), piece.stored_shape.size() == 1});
      }
    }
  }

  void read_rows(const std::string& name, int64_t first_row, const Tensor& host) const override {
    const Entry& entry = tensors_.at(name);
    const float scale = std::sqrt(3 / static_cast<float>(host.cols)) * 0x1p-31F;
#pragma omp parallel for
    for (int64_t row = 0; row < host.rows; ++row) {
      for (int64_t col = 0; col < host.cols; ++col) {
        const auto bits = static_cast<int32_t>(random_bits(entry.stream, (first_row + row) * host.cols + col));
        const float value = entry.is_vector ? 1 : static_cast<float>(bits) * scale;
        if (host.dtype == DType::f32) {
          host.row<float>(row)[col] = value;
        } else {
          host.row<uint16_t>(row)[col] = to_bf16(value);
        }
      }
    }
  }

 private:
  struct Entry {
    uint64_t stream;
    bool is_vector;
  };

  std::map<std::string, Entry> tensors_;
};

}  // namespace

std::vector<std::string> Workload::names() {
  std::vector<std::string> names;
  for (const auto& item : definitions().values().items()) names.push_back(item.key());
  return names;
}

Workload::Workload(const std::string& name) : definition_(definitions().values().at(name), "the workload " + name) {}

Task Workload::make_task(const LayeredSettings& job, int ranks) const {
  const Settings config = definition_.section("model");
  const bool tied = config.get<bool>("tie_word_embeddings").value_or(true);
  const auto seed = static_cast<uint64_t>(job["seed"].integer(0).value_or(42));

  Task task;
  task.model = std::make_unique<Model>(
      describe_model(config, [&](const std::string& tensor) { return !tied || tensor != "lm_head.weight"; }));
  task.weights = std::make_unique<RandomWeights>(task.model->parameters(), seed);
  read_task_settings(
      job, task.model->spec(), [&] { return Settings(config); }, task);

  uint64_t drawn = 0;
  const auto random_tokens = [&](std::string_view length_key) {
    TokenIds tokens(definition_.integer(length_key, 1, kLongestRow).value());
    for (int32_t& token : tokens)
      token = static_cast<int32_t>(random_bits(~seed, drawn++) % task.model->spec().vocabulary);
    return tokens;
  };
  for (int64_t row = 0; row < task.batch_size.value() * ranks; ++row) {
    task.dataset.examples.push_back({random_tokens("source_tokens"), random_tokens("target_tokens")});
  }
  return task;
}

}  // namespace partita
