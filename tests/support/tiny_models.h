#pragma once

#include "core/random.h"
#include "runtime/engine/model_weights.h"

// Models of a few thousand parameters, which need no file.
namespace partita {

inline ModelSpec spec_of(const Json& config) { return describe_from_config({config, "the test's config"}); }

inline ModelSpec tiny_llama() {
  return spec_of({{"model_type", "llama"},
                  {"vocab_size", 23},
                  {"hidden_size", 12},
                  {"intermediate_size", 19},
                  {"num_attention_heads", 3},
                  {"num_key_value_heads", 1},
                  {"num_hidden_layers", 2},
                  {"tie_word_embeddings", false}});
}

inline ModelSpec tiny_t5() {
  return spec_of({{"model_type", "t5"},
                  {"vocab_size", 23},
                  {"d_model", 12},
                  {"d_kv", 4},
                  {"num_heads", 3},
                  {"d_ff", 19},
                  {"num_layers", 2},
                  {"feed_forward_proj", "gated-gelu"},
                  {"dropout_rate", 0},
                  {"decoder_start_token_id", 0}});
}

// A value depends only on its tensor and its place.
class SeededWeights final : public WeightReader {
 public:
  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    const uint64_t stream = std::hash<std::string>()(piece.name);
    const bool is_norm = piece.stored_shape.size() == 1;
    for (int64_t row = 0; row < host.rows; ++row) {
      std::vector<float> values(host.cols);
      for (int64_t col = 0; col < host.cols; ++col) {
        const auto bits = static_cast<int32_t>(random_bits(stream, (first_row + row) * host.cols + col));
        values[col] = static_cast<float>(bits) * 0x1p-32F + (is_norm ? 1.0F : 0.0F);
      }
      convert(values.data(), DType::f32, host.row<void>(row), host.dtype, host.cols);
    }
  }
};

inline ModelWeights seeded_weights(ModelSpec spec) {
  return {std::make_shared<const Model>(std::move(spec)), std::make_shared<const SeededWeights>()};
}

}  // namespace partita
