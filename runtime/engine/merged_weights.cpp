#include "runtime/engine/merged_weights.h"

#include "core/error.h"
#include "io/secrets.h"
#include "kernels/cpu/training_kernels.h"
#include "model/families/saved_form.h"
#include "runtime/job/adapter_modules.h"

namespace partita {

MergedWeights::MergedWeights(ModelWeights adapted, const ModelFolder& folder) : adapted_(std::move(adapted)) {
  const ModelSpec& spec = adapted_.model->spec();
  if (spec.encoder && spec.encoder->embedding != spec.decoder.embedding) {
    throw InputError(
        "the adapter has trained the encoder's and the decoder's embeddings apart, and one model cannot hold both; use "
        "it unmerged");
  }
  std::map<std::string, std::string> names = originals_of(spec, adapted_.base->spec());
  // Training either of a tied embedding and head has untied them.
  if (spec.head != spec.decoder.embedding) {
    const std::string& head = names[spec.head] = "lm_head.weight";
    if (std::string& embedding = names[spec.decoder.embedding]; embedding == head)
      embedding = folder.spec.decoder.embedding;
  }
  const SavedTensors all = tensors_of(adapted_.model->parameters());
  for (const Parameter& parameter : adapted_.model->parameters().parameters) {
    if (parameter.is_low_rank) continue;
    for (const Piece& piece : parameter.pieces) {
      const std::string& name = names.try_emplace(piece.name, piece.name).first->second;
      sources_.emplace(name, piece);
      tensors_.emplace(name, all.at(piece.name));
    }
  }
}

void MergedWeights::read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const {
  const WeightReader& reader = *adapted_.reader;
  reader.read_rows(sources_.at(piece.name), first_row, host);
  const auto& modules = adapted_.model->spec().adapter.value().modules;
  const auto found = modules.find(piece.name.substr(0, piece.name.rfind('.')));
  if (found == modules.end() || !piece.name.ends_with(".weight")) return;

  const AdapterSpec::Module& module = found->second;
  std::vector<float> values(module.rank * (host.cols + host.rows));
  const Tensor a = Tensor::dense(values.data(), DType::f32, module.rank, host.cols);
  const Tensor b = Tensor::dense(a.row<float>(a.rows), DType::f32, host.rows, module.rank);
  reader.read_rows({module.a(), {module.rank, host.cols}}, 0, a);
  reader.read_rows({module.b(), {tensors_.at(piece.name).rows, module.rank}}, first_row, b);
  make_cpu_training_kernels()->matmul(
      {.left = b, .right = a, .output = host, .accumulate = true, .scale = module.scale});
}

ModelToExport MergedWeights::to_export(const ModelFolder& folder) const {
  SavedForm form = saved_form(
      folder.config, [&](const std::string& name) { return tensors_.contains(name); },
      adapted_.model->spec().vocabulary);
  CompanionFiles companions(folder.path, folder.tokenizer_path);
  companions.config() = without_secrets(form.config);
  if (const Json own = folder.adapters_generation_config(); !own.is_null()) companions.set_generation_config(own);
  return {*this, tensors_, std::move(form.copies), std::move(companions)};
}

}  // namespace partita
