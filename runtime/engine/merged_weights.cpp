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
  const ModelSpec& base = adapted_.base->spec();
  std::map<std::string, std::string> names = originals_of(spec, base);
  // Training either of a tied embedding and head has untied them.
  if (spec.head != spec.decoder.embedding) {
    const std::string& head = names[spec.head] = base.head != base.decoder.embedding ? base.head : "lm_head.weight";
    if (std::string& embedding = names[spec.decoder.embedding]; embedding == head)
      embedding = folder.spec.decoder.embedding;
  }
  ParameterTable table = adapted_.model->parameters();
  table.parameters.insert(table.parameters.end(), adapted_.carried.begin(), adapted_.carried.end());
  const SavedTensors all = tensors_of(table);
  const auto& modules = spec.adapter.value().modules;
  for (const Parameter& parameter : table.parameters) {
    if (parameter.is_low_rank) continue;
    int64_t row = 0;
    for (const Piece& piece : parameter.pieces) {
      const std::string& name = names.try_emplace(piece.name, piece.name).first->second;
      sources_.emplace(name, piece);
      tensors_.emplace(name, all.at(piece.name));
      if (const auto found = modules.find(parameter.stack); found != modules.end())
        stacks_.emplace(name, InStack{&found->second, row, parameter.rows / found->second.experts});
      row += piece.rows;
    }
  }
}

void MergedWeights::read_rows(const Piece& piece, int64_t first_row, const Tensor& host) const {
  const WeightReader& reader = *adapted_.reader;
  reader.read_rows(sources_.at(piece.name), first_row, host);
  if (stacks_.contains(piece.name)) return add_to_experts(stacks_.at(piece.name), first_row, host);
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

void MergedWeights::add_to_experts(const InStack& place, int64_t first_row, const Tensor& host) const {
  const AdapterSpec::Module& module = *place.module;
  const int64_t ranks = module.rank * module.experts;
  if (std::exchange(last_module_, &module) != &module) {
    last_b_.resize(ranks * place.each);
    adapted_.reader->read_rows({module.b(), {place.each, ranks}, 0, ranks, /*transposed=*/true}, 0,
                               Tensor::dense(last_b_.data(), DType::f32, ranks, place.each));
  }
  std::vector<float> values(module.rank * host.cols);
  const Tensor a = Tensor::dense(values.data(), DType::f32, module.rank, host.cols);
  // A row for each rank, with the experts side by side as they lie in the stack.
  const Tensor b = Tensor::dense(last_b_.data(), DType::f32, module.rank, module.experts * place.each);
  for (int64_t done = 0, count = 0; done < host.rows; done += count) {
    const int64_t row = place.first_row + first_row + done;
    count = std::min(host.rows - done, place.each - row % place.each);
    adapted_.reader->read_rows({module.a(), {ranks, host.cols}}, row / place.each * module.rank, a);
    make_cpu_training_kernels()->matmul({b.slice_cols(row, count), /*transposes_left=*/true, a,
                                         host.slice_rows(done, count), /*accumulate=*/true, module.scale});
  }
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
