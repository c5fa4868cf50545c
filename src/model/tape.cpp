#include "model/tape.h"

#include <algorithm>

#include "core/random.h"

namespace partita {
namespace {

// The loss may hold this many bytes of logits at once, or half as many as the rest of the tape takes if that is more.
// What it cannot hold is computed twice.
constexpr int64_t kLogitBytes = int64_t{256} << 20;

// Takes one stack's records, and notes the most that its backward needs.
class StackTaker {
 public:
  StackTaker(Arena& arena, DType dtype, int64_t sequences, int64_t tokens)
      : arena_(arena), dtype_(dtype), sequences_(sequences), tokens_(tokens) {}

  StackRecord take(const StackSpec& stack, const ModelSpec& model, bool recomputes) {
    if (const auto* bucketed = std::get_if<BucketedPositions>(&stack.positions)) max_distance_ = bucketed->max_distance;
    StackRecord record{take(DType::i32, 1), take(dtype_, stack.project_in ? model.embedding_width : 0),
                       take(DType::f32, stack.embedding_norm ? model.hidden : 0)};
    for (const BlockSpec& block : stack.blocks) {
      BlockRecord& taken = record.blocks.emplace_back();
      if (recomputes) taken.input = take(DType::f32, model.hidden);
      // A stack's blocks all have the same shapes.
      taken.stages = recomputes && record.blocks.size() > 1 ? record.blocks.front().stages : take(block, model.hidden);
    }
    return record;
  }

  int64_t norms = 1;
  int64_t source_cache_width = 0;
  int64_t attention_scratch = 0;

 private:
  Tensor take(DType dtype, int64_t width) { return arena_.take(dtype, tokens_, width); }

  std::vector<StageRecord> take(const BlockSpec& block, int64_t hidden) {
    std::vector<StageRecord> stages;
    for (const StageSpec& stage : block.stages) {
      norms = std::max(norms, std::ssize(stage.norms));
      StageRecord& record =
          stages.emplace_back(StageRecord{take(dtype_ == DType::bf16 ? dtype_ : DType::f32, hidden),
                                          take(dtype_, stage.place == NormPlace::after ? hidden : 0)});
      for (const BranchSpec& branch : stage.branches) {
        record.branches.push_back(std::visit([this](const auto& spec) { return take(spec); }, branch));
      }
    }
    return stages;
  }

  BranchRecord take(const MlpSpec& mlp) { return {take(dtype_, mlp.width * (mlp.factor ? 2 : 1))}; }

  BranchRecord take(const SelfAttentionSpec& attention) {
    const Heads& heads = attention.heads;
    BranchRecord record = take_attention(heads, heads.width() + 2 * heads.key_width(), max_distance_);
    record.unturned = take(dtype_, attention.query_norm ? heads.width() + heads.key_width() : 0);
    return record;
  }

  BranchRecord take(const CrossAttentionSpec& attention) {
    source_cache_width = 2 * attention.heads.key_width();
    return take_attention(attention.heads, attention.heads.width(), 0);
  }

  BranchRecord take_attention(const Heads& heads, int64_t product_width, int max_distance) {
    attention_scratch =
        std::max(attention_scratch, AttentionBackwardOp::scratch_size(heads, max_distance, sequences_, tokens_));
    return {take(dtype_, product_width), take(dtype_, heads.width()), take(DType::f32, heads.count)};
  }

  Arena& arena_;
  DType dtype_;
  int64_t sequences_;
  int64_t tokens_;
  int max_distance_ = 0;
};

Tape::Tensors take_tensors(Arena& arena, const ModelSpec& spec, DType dtype, const BatchLimits& limits,
                           bool recomputes) {
  StackTaker encoder(arena, dtype, limits.sources, limits.source_tokens);
  StackTaker decoder(arena, dtype, limits.sources, limits.target_tokens);
  const int64_t tokens = std::max(limits.source_tokens, limits.target_tokens);
  const int64_t widest = std::max(spec.hidden, spec.embedding_width);
  const auto take_logits = [&] {
    const int64_t room = std::max(kLogitBytes, arena.used() / 2) / size_of(dtype);
    return arena.take(dtype, 1, std::min(limits.target_tokens * spec.vocabulary, room));
  };
  return {
      .encoder = spec.encoder ? encoder.take(*spec.encoder, spec, recomputes) : StackRecord(),
      .decoder = decoder.take(spec.decoder, spec, recomputes),
      .encoder_output = arena.take(DType::f32, limits.source_tokens, spec.hidden),
      .label_keys = arena.take(DType::i32, limits.target_tokens, 1),
      .residual = arena.take(DType::f32, tokens, spec.hidden),
      .product = arena.take(dtype, tokens, widest),
      .normed = arena.take(DType::f32, std::max(encoder.norms, decoder.norms) * tokens, widest),
      .source_features = arena.take(DType::f32, limits.source_tokens, spec.hidden),
      .source_cache = arena.take(dtype, limits.source_tokens, decoder.source_cache_width),
      .logits = take_logits(),
      .attention_scratch = arena.take(DType::f32, 1, std::max(encoder.attention_scratch, decoder.attention_scratch)),
  };
}

}  // namespace

Tape::Tape(Device& device, const ModelSpec& spec, DType dtype, const BatchLimits& limits, bool recomputes)
    : device_(device), arena_(Arena::fitted(device, [&](Arena& arena) {
        tensors_ = take_tensors(arena, spec, dtype, limits, recomputes);
      })) {}

int64_t Tape::bytes_needed(const ModelSpec& spec, DType dtype, const BatchLimits& limits, bool recomputes) {
  Arena counter;
  take_tensors(counter, spec, dtype, limits, recomputes);
  return counter.used();
}

void Tape::set_dropout_keys(std::span<const uint64_t> streams, std::span<const TokenIds> sources,
                            std::span<const TokenIds> labels) {
  std::vector<int32_t> source_keys;
  std::vector<int32_t> target_keys;
  std::vector<int32_t> label_keys;
  for (size_t row = 0; row < streams.size(); ++row) {
    const auto key = [&](uint64_t stack, size_t position) {
      return static_cast<int32_t>(random_bits(random_bits(streams[row], stack), position));
    };
    for (size_t position = 0; position < sources[row].size(); ++position) source_keys.push_back(key(0, position));
    for (size_t position = 0; position < labels[row].size(); ++position) {
      target_keys.push_back(key(1, position));
      if (labels[row][position] != kIgnoredLabel) label_keys.push_back(target_keys.back());
    }
  }
  device_.write(tensors_.encoder.dropout_keys, source_keys);
  device_.write(tensors_.decoder.dropout_keys, target_keys);
  device_.write(tensors_.label_keys, label_keys);
}

}  // namespace partita
