#include "runtime/engine/adapted_weights.h"

#include <cmath>
#include <numbers>

#include "comm/agreement.h"
#include "core/error.h"
#include "core/random.h"
#include "io/checkpoint/checkpoint.h"
#include "runtime/engine/weight_digest.h"
#include "runtime/job/adapter_modules.h"

namespace partita {
namespace {

// As PEFT starts an adapter: B is zero, so the model computes what its base does. A value depends only on its place.
class NewAdapter final : public WeightReader {
 public:
  NewAdapter(const ModelWeights& base, const ModelSpec& adapted, uint64_t seed, bool is_gaussian)
      : base_(base.reader), is_gaussian_(is_gaussian) {
    std::map<std::string, Piece> pieces;
    for (const Parameter& parameter : base.model->parameters().parameters) {
      for (const Piece& piece : parameter.pieces) pieces.emplace(piece.name, piece);
    }
    for (const auto& [copy, original] : originals_of(adapted, base.model->spec()))
      originals_[copy] = pieces.at(original);
    for (const auto& entry : adapted.adapter.value().modules) {
      streams_.emplace(entry.second.a(), random_bits(~seed, streams_.size()));
    }
  }

  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    if (const auto found = originals_.find(piece.name); found != originals_.end()) {
      Piece original = piece;
      original.name = found->second.name;
      original.stored_shape = found->second.stored_shape;
      return base_->read_rows(original, first_row, host);
    }
    std::vector<float> values(host.rows * host.cols);
    if (const auto stream = streams_.find(piece.name); stream != streams_.end()) {
      for (int64_t i = 0; i < std::ssize(values); ++i) {
        values[i] =
            static_cast<float>(draw(random_bits(stream->second, first_row * host.cols + i), piece.stored_shape));
      }
    }
    convert(values.data(), DType::f32, host.data, host.dtype, std::ssize(values));
  }
  bool reads_concurrently() const override { return base_->reads_concurrently(); }

 private:
  // `shape` is [rank, inputs].
  double draw(uint64_t bits, const std::vector<int64_t>& shape) const {
    const auto uniform = [&](int shift) { return (static_cast<uint32_t>(bits >> shift) + 0.5) * 0x1p-32; };
    if (!is_gaussian_) return (2 * uniform(0) - 1) / std::sqrt(shape.back());
    return std::sqrt(-2 * std::log(uniform(0))) * std::cos(2 * std::numbers::pi * uniform(32)) /
           static_cast<double>(shape.front());
  }

  std::shared_ptr<const WeightReader> base_;
  bool is_gaussian_;
  std::map<std::string, Piece> originals_;
  std::map<std::string, uint64_t> streams_;  // of the A matrices
};

class BaseAndAdapter final : public WeightReader {
 public:
  BaseAndAdapter(std::shared_ptr<const WeightReader> base, std::shared_ptr<const WeightReader> adapter)
      : base_(std::move(base)), adapter_(std::move(adapter)) {}

  void read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const override {
    (AdapterSpec::owns(piece.name) ? adapter_ : base_)->read_rows(piece, first_row, host);
  }
  bool reads_concurrently() const override { return base_->reads_concurrently() && adapter_->reads_concurrently(); }

 private:
  std::shared_ptr<const WeightReader> base_;
  std::shared_ptr<const WeightReader> adapter_;
};

[[noreturn]] void refuse_other_base(const ModelFolder& folder) {
  throw InputError("{} is not the base model of {}: its weights differ; name the model that the adapter was trained on",
                   folder.path.string(), folder.adapter.value().path.string());
}

}  // namespace

ModelWeights add_adapter(ModelWeights base, const ModelFolder& folder, uint64_t seed,
                         std::unique_ptr<ShardedCheckpoint> resumed) {
  const ModelFolder::Adapter& adapter = folder.adapter.value();
  ModelWeights weights = base;
  const auto build = [&](const HasTensor& is_stored) {
    weights.model =
        std::make_shared<const Model>(with_adapter(base.model->spec(), folder.spec, adapter.config, is_stored));
  };
  const auto build_for = [&](const auto& files) {
    build([&](const std::string& name) { return files.has(name); });
    files.check_against(weights.model->parameters().without_frozen());
  };
  if (!base.reader->has_values()) {
    build({});
    return weights;
  }
  weights.base_checksum = checksum_of_weights(*base.reader, base.model->parameters());
  weights.resumed = resumed.get();
  if (!resumed && !adapter.is_new() && ShardedCheckpoint::exists_in(adapter.path))
    resumed = std::make_unique<ShardedCheckpoint>(adapter.path);

  std::shared_ptr<const WeightReader> own;
  if (resumed) {
    if (resumed->manifest().base_checksum != weights.base_checksum) {
      refuse_other_base(folder);
    }
    weights.base_digest = resumed->manifest().base_digest;
    build_for(*resumed);
    own = std::move(resumed);
  } else if (!adapter.is_new()) {
    const auto files = std::make_shared<const Checkpoint>(adapter.path, Checkpoint::Kind::adapter);
    build_for(*files);
    own = files;
  } else {
    build({});
    own = std::make_shared<const NewAdapter>(base, weights.model->spec(), seed,
                                             adapter.config["init_lora_weights"].values() == "gaussian");
  }
  weights.reader = std::make_shared<const BaseAndAdapter>(base.reader, std::move(own));
  weights.base = std::move(base.model);
  weights.base_reader = std::move(base.reader);
  return weights;
}

void check_base(World& world, const ModelFolder& folder, bool is_saved, ModelWeights& weights) {
  if (!weights.base || (!is_saved && !weights.base_digest)) return;
  const std::string digest = digest_of_weights(world, *weights.base_reader, weights.base->parameters());
  check_together(world, [&] {
    if (weights.base_digest.value_or(digest) != digest) refuse_other_base(folder);
  });
  weights.base_digest = digest;
}

}  // namespace partita
