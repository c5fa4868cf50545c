#include "runtime/engine/model_weights.h"

#include <algorithm>

#include "core/error.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/conversion.h"
#include "model/families/registry.h"
#include "runtime/engine/adapted_weights.h"

namespace partita {
namespace {

bool hold_equal_rows(const WeightReader& reader, const ModelSpec& spec, const std::string& one,
                     const std::string& other) {
  constexpr int64_t kRowsAtOnce = 256;
  for (int64_t first = 0; first < spec.stored_vocabulary; first += kRowsAtOnce) {
    const auto rows_of = [&](const std::string& name) {
      const int64_t rows = std::min(kRowsAtOnce, spec.stored_vocabulary - first);
      std::vector<float> values(rows * spec.embedding_width);
      reader.read_rows({name, {spec.stored_vocabulary, spec.embedding_width}}, first,
                       Tensor::dense(values.data(), DType::f32, rows, spec.embedding_width));
      return values;
    };
    if (rows_of(one) != rows_of(other)) return false;
  }
  return true;
}

// `hidden` is a tensor to do without.
template <typename Files>
std::shared_ptr<const Model> build_model(const Files& files, const ModelFolder& folder,
                                         const std::string& hidden = "") {
  ModelSpec spec =
      describe_model(folder.config, [&](const std::string& name) { return name != hidden && files.has(name); });
  spec.vocabulary = folder.spec.vocabulary;
  auto model = std::make_shared<const Model>(std::move(spec));
  files.check_against(model->parameters());
  return model;
}

// Many files hold a tied head twice. As transformers does, training keeps it tied if the two are equal.
bool repeats_tied_head(const Checkpoint& files, const Settings& config, const ModelSpec& spec) {
  if (spec.head == spec.decoder.embedding) return false;
  const ModelSpec headless =
      describe_model(config, [&](const std::string& name) { return name != spec.head && files.has(name); });
  return headless.head == headless.decoder.embedding && hold_equal_rows(files, spec, spec.head, headless.head);
}

void carry_if_asked(const std::string& name, const std::vector<int64_t>& shape, ModelWeights& weights) {
  Piece whole{name, shape};
  if (!weights.model->parameters().carries(name) || whole.stored_size() == 0 || name.ends_with("position_ids")) return;
  const int64_t cols = shape.empty() ? 1 : whole.stored_size() / shape.front();
  whole.rows = whole.stored_size() / cols;
  weights.carried.push_back({.pieces = {whole}, .rows = whole.rows, .cols = cols, .trains = false});
}

ModelWeights open_sharded(const std::shared_ptr<const ShardedCheckpoint>& files, const ModelFolder& folder) {
  ModelWeights weights{build_model(*files, folder), files, files->export_dtype()};
  for (const auto& [name, tensor] : files->manifest().tensors) carry_if_asked(name, tensor.shape, weights);
  return weights;
}

class BlankWeights final : public WeightReader {
  void read_rows(const Piece& piece, int64_t /*first_row*/, const Tensor& /*host*/) const override {
    throw Error("{} has no values", piece.name);
  }
  bool has_values() const override { return false; }
};

// `path` is a Hugging Face folder or a sharded checkpoint.
ModelWeights open_whole_model(const std::filesystem::path& path, const ModelFolder& folder, bool keeps_ties) {
  if (ShardedCheckpoint::exists_in(path)) return open_sharded(std::make_shared<ShardedCheckpoint>(path), folder);
  const auto files = std::make_shared<const Checkpoint>(folder_of_safetensors(path));
  std::shared_ptr<const Model> model = build_model(*files, folder);
  if (keeps_ties && repeats_tied_head(*files, folder.config, model->spec())) {
    model = build_model(*files, folder, model->spec().head);
  }
  ModelWeights weights{model, files, files->dtype_of(model->spec().decoder.embedding)};
  for (const auto& [name, shape] : files->shapes()) carry_if_asked(name, shape, weights);
  return weights;
}

}  // namespace

ModelWeights open_weights(const ModelFolder& folder, const Job& job, bool trains,
                          std::unique_ptr<ShardedCheckpoint> resumed) {
  if (resumed && !folder.adapter) {
    const ShardedCheckpoint* checkpoint = resumed.get();
    ModelWeights weights = open_sharded(std::move(resumed), folder);
    weights.resumed = checkpoint;
    return weights;
  }
  // A base has the same tensors in training as afterwards, so that its checksum is the same.
  ModelWeights whole = open_whole_model(folder.fetch_weights(job.model), folder, trains || folder.adapter);
  if (!folder.adapter) return whole;
  return add_adapter(std::move(whole), folder, job.general.seed.value(), std::move(resumed));
}

void open_reference(const ModelFolder& folder, const Job& job, const std::optional<ModelFolder::Adapter>& first_adapter,
                    ModelWeights& weights) {
  const TextKey& named = is_dpo(job.method) ? job.dpo.ref_model : job.grpo.ref_model;
  if (folder.adapter) {
    if (named) named.refuse("with an adapter, the reference is the model as training finds it; leave the key out");
    weights.is_reference_the_base = !first_adapter;
    if (weights.resumed == nullptr) return;
    ModelFolder start = folder;
    start.adapter = first_adapter.value_or(ModelFolder::Adapter{folder.adapter->config});
    weights.reference = add_adapter({weights.base, weights.base_reader}, start, job.general.seed.value()).reader;
    return;
  }
  if (!named && weights.resumed == nullptr) return;

  // model_revision is the trained model's.
  const Json stated = job.stated();
  const Settings hub(Json{{"cache_dir", stated.value("cache_dir", Json())}, {"token", stated.value("token", Json())}},
                     "the job");
  const ModelKeys other_keys({&hub, 1});
  const ModelKeys& keys = named ? other_keys : job.model;
  ModelFolder other = named ? open_model_folder(named.value(), keys) : folder;
  if (other.adapter) named.refuse("that is an adapter; fold it into its base with `partita export --merge`");
  other.spec.vocabulary = std::max(other.spec.vocabulary, folder.spec.vocabulary);
  const ModelWeights found = open_whole_model(other.fetch_weights(keys), other, /*keeps_ties=*/true);
  if (function_of(found.model->spec()) != function_of(weights.model->spec())) {
    throw InputError(
        "the reference, {}, has other layers or sizes than the model; name one of the same shape as ref_model",
        other.path.string());
  }
  weights.reference = found.reader;
}

ModelWeights blank_weights(const ModelFolder& folder) {
  ModelWeights base{std::make_shared<const Model>(folder.spec), std::make_shared<const BlankWeights>()};
  return folder.adapter ? add_adapter(std::move(base), folder, /*seed=*/0) : base;
}

}  // namespace partita
