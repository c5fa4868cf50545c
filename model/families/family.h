#pragma once

#include <initializer_list>

#include <map>

#include "core/error.h"
#include "model/families/registry.h"

namespace partita {

// A config.json and its checkpoint, as a family reads them. Fallbacks are transformers' defaults.
class Source {
 public:
  Source(const Settings& settings, const HasTensor& has_tensor) : config(settings), has(has_tensor) {}

  // The first of a key's spellings that is there.
  using Spellings = std::initializer_list<std::string_view>;
  int64_t size(Spellings keys, int64_t fallback) const { return integer(keys, fallback, int64_t{1} << 24); }
  int count(Spellings keys, int fallback) const { return static_cast<int>(integer(keys, fallback, 4096)); }
  bool flag(std::string_view key, bool fallback) const { return config.get<bool>(key).value_or(fallback); }
  float number(std::string_view key, double fallback) const {
    return static_cast<float>(config.get<double>(key).value_or(fallback));
  }
  int32_t token(std::string_view key, int32_t fallback, const ModelSpec& spec) const {
    return static_cast<int32_t>(config.integer(key, 0, spec.vocabulary - 1).value_or(fallback));
  }
  // pad_token_id as torch's embedding reads it, where a negative one counts from the end; -1 for none.
  int32_t padding_id(std::optional<int32_t> fallback, const ModelSpec& spec) const;
  float dropout(std::string_view key, double fallback) const;
  float positive(std::string_view key, double fallback) const;
  // Also as null, which to many keys means none, where leaving them out means the default.
  bool mentions(const std::string& key) const { return config.values().contains(key); }
  Activation activation(std::string_view key, const std::string& fallback) const;
  NormSpec layer_norm(const std::string& module) const {
    return {module, NormKind::layer, number("layer_norm_epsilon", 1e-5)};
  }
  // Refuses a name that is not known, and lists those that are.
  template <typename Value>
  const Value& look_up(const std::map<std::string, Value>& known, const std::string& name,
                       std::string_view what) const {
    if (const auto found = known.find(name); found != known.end()) return found->second;
    std::string names;
    for (const auto& entry : known) names += (names.empty() ? "" : ", ") + entry.first;
    throw InputError("{}: {} \"{}\" is not supported; the supported ones are: {}", config.origin(), what, name, names);
  }
  // Refuses a flag that is true.
  void forbid(std::string_view key) const;

  // Scores are scaled by 1 / sqrt(size), which is hidden / count unless it is given.
  Heads heads(int64_t hidden, int count, int key_count, std::optional<int64_t> size = {}) const;

  // `prefix` if the checkpoint has prefix + `tensor`, and otherwise none: it was saved without its head.
  std::string base(const std::string& prefix, const std::string& tensor) const {
    return has(tensor) && !has(prefix + tensor) ? "" : prefix;
  }
  // A file keeps a tied tensor under any one of its names.
  std::string tied(std::initializer_list<std::string> names) const;

  // The sizes, the decoder's embedding (the first of `embeddings` that is there) and the head.
  ModelSpec start(int64_t hidden, int64_t vocabulary, std::initializer_list<std::string> embeddings, bool tied,
                  const std::string& head = "lm_head.weight") const;

  const Settings& config;
  const HasTensor& has;

 private:
  int64_t integer(Spellings keys, int64_t fallback, int64_t most) const;
};

struct RotaryDefaults {
  int64_t positions = 2048;
  double theta = 10000;
  std::optional<double> share;  // of each head that is turned, in a family that may turn only some
  std::optional<int64_t> trained_positions;
};

// The section that describes them: rope_parameters, or transformers 4's rope_scaling.
Settings rope_section(const Source& source);
// `rope` is such a section. What it lacks comes from the config itself. It may lower the model's position_limit.
RotaryPositions read_rotary(const Source& source, const Settings& rope, int head_size, const RotaryDefaults& defaults,
                            ModelSpec& spec);
std::vector<float> rotary_frequencies(double base, int size);

// GPT-2's keys, which GPT-J shares.
DropoutRates gpt_dropout(const Source& source, double fallback);

// Refuses another head, another mask, and the like. `classes` are how the names of the known classes begin.
void refuse_other_model(const Settings& config, std::string_view classes, bool is_conditional, bool has_encoder);

// One for each family.
ModelSpec describe_bart(const Source& source);
ModelSpec describe_bloom(const Source& source);
ModelSpec describe_falcon(const Source& source);
ModelSpec describe_gemma2(const Source& source);
ModelSpec describe_gemma3(const Source& source);
ModelSpec describe_gemma3_text(const Source& source);
ModelSpec describe_gpt2(const Source& source);
ModelSpec describe_gpt_neox(const Source& source);
ModelSpec describe_gpt_oss(const Source& source);
ModelSpec describe_gptj(const Source& source);
ModelSpec describe_granite(const Source& source);
ModelSpec describe_llama(const Source& source);
ModelSpec describe_m2m_100(const Source& source);
ModelSpec describe_marian(const Source& source);
ModelSpec describe_mbart(const Source& source);
ModelSpec describe_mistral(const Source& source);
ModelSpec describe_mixtral(const Source& source);
ModelSpec describe_mt5(const Source& source);
ModelSpec describe_olmo2(const Source& source);
ModelSpec describe_olmo3(const Source& source);
ModelSpec describe_olmoe(const Source& source);
ModelSpec describe_opt(const Source& source);
ModelSpec describe_pegasus(const Source& source);
ModelSpec describe_phi3(const Source& source);
ModelSpec describe_qwen2(const Source& source);
ModelSpec describe_qwen2_moe(const Source& source);
ModelSpec describe_qwen3(const Source& source);
ModelSpec describe_qwen3_moe(const Source& source);
ModelSpec describe_smollm3(const Source& source);
ModelSpec describe_t5(const Source& source);
ModelSpec describe_umt5(const Source& source);

}  // namespace partita
