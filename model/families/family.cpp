#include "model/families/family.h"

#include <cmath>
#include <map>

#include "core/error.h"

namespace partita {

Activation Source::activation(std::string_view key, const std::string& fallback) const {
  static const std::map<std::string, Activation> activations{{"relu", Activation::relu},
                                                             {"gelu", Activation::gelu},
                                                             {"gelu_new", Activation::gelu_tanh},
                                                             {"gelu_fast", Activation::gelu_tanh},
                                                             {"gelu_pytorch_tanh", Activation::gelu_tanh},
                                                             {"silu", Activation::silu},
                                                             {"swish", Activation::silu}};
  return look_up(activations, config.get<std::string>(key).value_or(fallback), "the activation");
}

int32_t Source::padding_id(std::optional<int32_t> fallback, const ModelSpec& spec) const {
  const Json id = config.values().value("pad_token_id", fallback ? Json(*fallback) : Json());
  if (!id.is_number_integer()) return -1;
  return static_cast<int32_t>(id.get<int64_t>() + (id < 0 ? spec.vocabulary : 0));
}

float Source::positive(std::string_view key, double fallback) const {
  const float value = number(key, fallback);
  if (!(value > 0)) config.refuse(key, "it must be above 0");
  return value;
}

float Source::dropout(std::string_view key, double fallback) const {
  const float rate = number(key, fallback);
  if (!(rate >= 0 && rate < 1)) config.refuse(key, "it must be at least 0 and less than 1");
  return rate;
}

void Source::forbid(std::string_view key) const {
  if (flag(key, false)) config.refuse(key, "only false is supported");
}

Heads Source::heads(int64_t hidden, int count, int key_count, std::optional<int64_t> size) const {
  if ((!size && hidden % count != 0) || count % key_count != 0) {
    throw InputError("{}: {} attention heads must divide the hidden size {}, and be a multiple of the {} key heads",
                     config.origin(), count, hidden, key_count);
  }
  const int64_t each = size.value_or(hidden / count);
  if (each < 1 || each > Heads::kLargestSize) {
    throw InputError("{}: attention heads have size {}, and the limit is {}", config.origin(), each,
                     Heads::kLargestSize);
  }
  return {count, static_cast<int>(each), static_cast<float>(1 / std::sqrt(each)), count / key_count};
}

std::string Source::tied(std::initializer_list<std::string> names) const {
  for (const std::string& name : names) {
    if (has(name)) return name;
  }
  return *names.begin();
}

ModelSpec Source::start(int64_t hidden, int64_t vocabulary, std::initializer_list<std::string> embeddings, bool is_tied,
                        const std::string& head) const {
  ModelSpec spec{hidden, hidden, size({"vocab_size"}, vocabulary)};
  spec.vocabulary = spec.stored_vocabulary;
  is_tied = flag("tie_word_embeddings", is_tied);
  spec.decoder.embedding = is_tied ? tied({tied(embeddings), head}) : tied(embeddings);
  // As in transformers 5, a head that the file holds is used whatever the config says.
  spec.head = is_tied && !has(head) ? spec.decoder.embedding : head;
  return spec;
}

int64_t Source::integer(Spellings keys, int64_t fallback, int64_t most) const {
  for (const std::string_view key : keys) {
    if (const auto value = config.integer(key, 1, most)) return *value;
  }
  return fallback;
}

}  // namespace partita
